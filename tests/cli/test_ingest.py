import threading
from pathlib import Path

import polars as pl
import pytest

from pickling import in_partitions
from processes import SEQREC
from seqrec.stages.ingest import open_parts
from seqrec.stages.run.context import Request, open_run
from seqrec.store.locations import local_path
from seqrec.tables.parsing.times import format_time

EVENT = "user,item,time\nann,x,1700000000\n"


def write(files):
    for name, text in files.items():
        Path("data", name).parent.mkdir(parents=True, exist_ok=True)
        Path("data", name).write_text(text)


@pytest.fixture
def ingest(cli):
    def call(*flags, data="data", **settings):
        pairs = [f"--set=data.{key}={value}" for key, value in settings.items()]
        return cli("ingest", "--data", data, "--json", *flags, *pairs)

    return call


def days_of(result):
    run = open_run(Request(run_id=result["run_id"]), may_start=False)
    events = run.reader.events([part.folder for part in open_parts(run)], run.recipe)
    return [format_time(time)[:10] for time in events.collect()["time"]]


def dated(day):
    return f"user,item,date\nann,x,{day}\n"


def test_only_new_files_are_parsed_whatever_is_selected(ingest):
    write({"1.csv": dated("2026-01-01"), "2.csv": dated("2026-01-02")})
    assert ingest().json["parts"] == {"parsed": 2, "reused": 0}
    write({"3.csv": dated("2026-01-03")})
    outcome = ingest("--run-id=night", until="2026-01-02")
    assert outcome.json["parts"] == {"parsed": 1, "reused": 2}
    assert "1 parsed, 2 reused" in outcome.err
    assert outcome.json["rows"] == {"read": 3, "kept": 2, "dropped": {"after data.until": 1}}
    assert outcome.json["data"] == {"events": 2, "users": 1, "items": 1}
    ingest("--run-id=night", until="2026-01-03").refused("data.until was 2026-01-02")


def test_files_are_parsed_elsewhere_and_errors_still_name_them(ingest):
    write({"a.csv": dated("03/04/2026"), "b.csv": dated("13/04/2026") + ",y,13/04/2026\n"})
    with in_partitions(3):
        result = ingest().json
        write({"c.csv": "user,what\nann,x\n"})
        ingest().refused(f"No item or time column was found in {Path('data/c.csv').absolute()}.")
    assert result["rows"] == {"read": 3, "kept": 2, "dropped": {"no user": 1}}
    assert days_of(result) == ["2026-04-03", "2026-04-13"]


@pytest.mark.parametrize("recipe", ["gcmc", "fit5"])
def test_other_tasks_files_are_parsed_elsewhere_too(cli, recipe):
    with in_partitions(3):
        cut = cli("ingest", recipe, "--json").json
    assert cut["data"] == cli("ingest", recipe, "--json", "--store=other").json["data"]


def test_one_file_settles_the_date_order_of_all(ingest):
    write({"a.csv": dated("03/04/2026")})
    ingest().refused("a.csv", "data.date_order")
    write({"b.csv": dated("13/04/2026")})
    assert days_of(ingest().json) == ["2026-04-03", "2026-04-13"]
    assert ingest().json["parts"] == {"parsed": 0, "reused": 2}
    write({"b.csv": dated("04/13/2026")})
    assert days_of(ingest().json) == ["2026-03-04", "2026-04-13"]
    write({"c.csv": dated("14/04/2026")})
    ingest().refused("c.csv have the day first", "b.csv the month")


def test_partitions_are_columns_even_of_files_with_equal_bytes(ingest):
    same = "user,item\nann,x\n"
    write(
        {
            "date=2026-01-01/event=view/part-00000": same,
            "date=2026-01-02/event=add%20to%20cart/000000_0": same,
            "date=2026-01-03/event=view/PART-1.CSV": same,
            "date=2026-01-03/event=view/part-00002": "",
        }
    )
    assert days_of(ingest(where="event = view").json) == ["2026-01-01", "2026-01-03"]
    assert days_of(ingest(where="event = add to cart").json) == ["2026-01-02"]
    assert days_of(ingest(data="data/date=2026-01-02").json) == ["2026-01-02"]


def left_out_of(result):
    return {Path(each["path"]).name: each["reason"] for each in result["left_out"]}


def test_a_copy_counts_once_and_all_that_is_left_out_is_named(ingest):
    header = "user,item,time\n"
    write({"a.csv": EVENT, "a (1).csv": EVENT, "license_sales.csv": dated("2026-01-01")})
    write({"quiet-1.csv": header, "quiet-2.csv": header, "user=secret/notes.pdf": ""})
    for _ in range(2):
        outcome = ingest("--run-id=r")
        assert outcome.json["rows"] == {"read": 2, "kept": 2, "dropped": {}}
        assert left_out_of(outcome.json) == {
            "notes.pdf": "no table's extension",
            "a (1).csv": "a copy",
            "quiet-2.csv": "it has no rows",
        }
        assert all(name in outcome.err for name in left_out_of(outcome.json))
        assert f"the same bytes as {Path('data/a.csv').absolute()}" in outcome.err
    stored = b"".join(path.read_bytes() for path in Path("seqrec-store/runs").rglob("*.*"))
    assert "secret" not in outcome.out + outcome.err and b"secret" not in stored


def test_a_file_beside_the_partitions_is_a_copy_of_one_inside(ingest):
    write({"event=view/a.csv": EVENT, "event=buy/a.csv": EVENT, "a.csv": EVENT})
    result = ingest().json
    assert result["rows"]["read"] == 2
    assert [each["path"] for each in result["left_out"]] == [str(Path("data/a.csv").absolute())]


def copies_in(outcome):
    paths = (each["path"] for each in outcome.json["left_out"] if "copy_of" in each)
    return [str(Path(path).relative_to(Path("data").absolute())) for path in paths]


def test_equal_files_in_different_roles_are_no_copies_to_a_reranker(cli):
    queries = "q1\tred shoes\n"
    write({"queries.train.tsv": queries, "queries.train copy.tsv": queries})
    write({"docs.tsv": queries, "docs-2.tsv": "d2\tblue hat\n", "qrels.txt": "q1 0 d2 1\n"})
    write({"run.txt": "q1 Q0 q1 1 2.0 bm25\nq1 Q0 d2 2 1.0 bm25\n"})
    outcome = cli("ingest", "--data", "data", "--set", "task=rerank", "--json")
    assert copies_in(outcome) == ["queries.train copy.tsv"]


def test_a_languages_lines_are_a_copy_only_with_their_translations(cli):
    write({f"{stem}.en": "a cat\n" for stem in ("train", "old/train", "more", "test")})
    write({f"{stem}.de": "eine Katze\n" for stem in ("train", "old/train", "test")})
    write({"more.de": "ein Kater\n"})
    outcome = cli("ingest", "--data", "data", "--set", "task=translate", "--json")
    assert copies_in(outcome) == ["old/train.de", "old/train.en"]


def test_a_file_of_a_lakehouse_table_is_refused_as_a_side_input(cli, log):
    write({"items/_delta_log/0.json": "{}", "items/part-0.parquet": ""})
    outcome = cli("run", "--data", log, "--set", "data.item_table=data/items/part-0.parquet")
    outcome.refused("items is a Delta Lake table")


def test_bad_rows_are_listed_without_their_users(ingest):
    write({"a.csv": EVENT + "secret,x,soon\n", "user=secret/b.csv": "item,time\nx,5\n,6\n"})
    ingest().refused("line 3", "data.max_bad_share")
    outcome = ingest(max_bad_share=0.5)
    listed = local_path(outcome.json["dropped_rows"])
    assert pl.read_csv(listed).drop("sheet").rows() == [
        (str(Path("data/a.csv").absolute()), 3, "unreadable time"),
        (str(Path("data/user=*/b.csv").absolute()), 3, "no item"),
    ]
    assert outcome.json["dropped_rows"] in outcome.err and "secret" not in outcome.err


@pytest.mark.parametrize("data", ["data", "data/a.csv", "data/*.csv"])
def test_ingest_waits_for_the_marker_until_it_has_finished(ingest, data):
    flags = {"data": data, "ready": "_SUCCESS"}
    ingest(**flags, ready_timeout_seconds=0.01).refused("data/_SUCCESS did not appear")
    threading.Timer(0.1, write, [{"a.csv": EVENT, "_SUCCESS": ""}]).start()
    assert ingest("--run-id=r", **flags, ready_timeout_seconds=20).json["rows"]["kept"] == 1
    Path("data/_SUCCESS").unlink()
    assert ingest("--run-id=r", **flags, ready_timeout_seconds=0).json["rows"]["kept"] == 1


def test_a_marker_is_no_data(ingest):
    write({"a.csv": EVENT, "done.txt": "ok"})
    assert len(ingest(ready=Path("data/done.txt").absolute()).json["files"]) == 1


def test_sigterm_ends_the_wait(start):
    process = start(*SEQREC, "ingest", "--data", "data", "--set", "data.ready=_SUCCESS")
    process.until_said("waiting up to 3600 s")
    process.popen.terminate()
    assert process.wait(5) == 1 and "told to stop" in process.err


@pytest.mark.integration
def test_a_marker_and_partitions_in_s3(ingest, s3, bucket):
    flags = {"data": f"s3://{bucket}/log.parquet", "ready": "_SUCCESS", "ready_timeout_seconds": 0}
    key = "log.parquet/date=2026-01-01/000000_0"
    s3.put_object(Bucket=bucket, Key=key, Body=b"user,item\nann,x\n")
    ingest(**flags).refused(f"s3://{bucket}/log.parquet/_SUCCESS did not appear")
    s3.put_object(Bucket=bucket, Key="log.parquet/_SUCCESS", Body=b"")
    assert days_of(ingest(**flags).json) == ["2026-01-01"]
