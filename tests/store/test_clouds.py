from pathlib import Path

import polars as pl
import pytest
from deltalake import write_deltalake
from pyiceberg.io.pyarrow import PyArrowFileIO

import seqrec
from cloud_mocks import BUCKET, cloud_mock
from helpers import QUICK, walks
from lakehouses import add_deletion_vector, catalogue, events_of
from seqrec.errors import InputError
from seqrec.store.locations import locate

LOG = walks(users=8, length=5)
GOOGLE = f"gs://{BUCKET}"
AZURE = f"az://{BUCKET}"


@pytest.fixture
def mock(monkeypatch):
    with cloud_mock() as server:
        for name, value in server.environment().items():
            monkeypatch.setenv(name, value)
        yield server


@pytest.fixture(params=[GOOGLE, AZURE, f"abfss://{BUCKET}@account.dfs.core.windows.net"])
def root(request, mock):
    return request.param


def test_a_file_a_folder_and_a_glob_are_read_and_downloaded_once(root, mock, cli):
    mock.objects |= {
        "in/": b"",
        "in/_SUCCESS": b"",
        "in/day 1+%20.csv": LOG.head(20).write_csv().encode(),
        "in/later/": b"",
        "in/later/day-2.csv": LOG.tail(20).write_csv().encode(),
        "in.csv": b"another file",
    }
    for data, count in [("in", 40), ("in/", 40), ("in/**/*.csv", 40), ("in/day 1+%20.csv", 20)]:
        result = cli("ingest", "--data", f"{root}/{data}", "--set=data.ready=_SUCCESS", "--json")
        assert events_of(result.json) == LOG.head(count).rows()
    assert len(mock.downloads) == 2
    mock.objects["in/later/day-2.csv"] = LOG.tail(5).write_csv().encode()
    changed = cli("ingest", "--data", f"{root}/in", "--json").json
    assert changed["parts"] == {"parsed": 1, "reused": 1} and changed["rows"]["read"] == 25


def test_side_tables_rules_and_published_lists(mock, cli):
    items = pl.DataFrame({"item": [f"i{n}" for n in range(60)], "aisle": ["a", "b"] * 30})
    files = {"log": walks(), "items": items, "deny": items.filter(aisle="a")}
    mock.objects |= {f"{name}.csv": rows.write_csv().encode() for name, rows in files.items()}
    seqrec.run(
        data=f"{GOOGLE}/log.csv",
        name="shop",
        settings=QUICK | {"data.item_table": f"{AZURE}/items.csv"},
        publish=f"{AZURE}/out/lists.csv",
        publish_options={"deny": f"{GOOGLE}/deny.csv"},
        quiet=True,
    )
    flags = ["--all", "--deny", f"{AZURE}/deny.csv", "--output", f"{GOOGLE}/out/again.parquet"]
    assert cli("recommend", "shop@1", *flags).code == 0
    lists = pl.read_csv(mock.objects["out/lists.csv"])
    assert lists["user"].n_unique() == 120
    assert set(lists["item"]) <= set(items.filter(aisle="b")["item"])
    assert pl.read_parquet(mock.objects["out/again.parquet"])["item"].equals(lists["item"])


def test_a_delta_table_downloads_only_its_changed_files(root, mock, cli):
    def ingest():
        mock.put_folder(Path("events"), "lake/my events #1")
        result = cli("ingest", "--data", f"{root}/lake/my events #1", "--json").json
        return events_of(result), sum(key.endswith(".parquet") for key in mock.downloads)

    how = {"partition_by": "day", "configuration": {"delta.enableDeletionVectors": "true"}}
    for night, rows in enumerate(LOG.with_columns(day=pl.lit("a b")).iter_slices(20), 1):
        write_deltalake("events", rows, mode="append", **how)
        assert ingest() == (LOG.head(20 * night).rows(), night)
    add_deletion_vector("events", 0, [0, 1])
    assert ingest() == (LOG[2:].rows(), 3)


def test_an_iceberg_table_in_a_bucket(root, mock, cli, monkeypatch):
    # PyIceberg writes to a folder, as if that were the bucket.
    def here(io, location):
        return opened(io, location.replace(root, str(Path("bucket").absolute())))

    opened = PyArrowFileIO.new_input
    lake = catalogue(monkeypatch)
    with monkeypatch.context() as patch:
        patch.setattr("pyiceberg.io._infer_file_io_from_scheme", lambda *_: PyArrowFileIO())
        for method in ("new_input", "new_output"):
            patch.setattr(PyArrowFileIO, method, here)
        table = lake.create_table("shop.events", LOG.to_arrow().schema, f"{root}/lake")
        table.append(LOG.to_arrow())
    mock.put_folder(Path("bucket/lake"), "lake")
    for data in ("iceberg://lake/shop.events", table.metadata_location):
        assert events_of(cli("ingest", "--data", data, "--json").json) == LOG.rows()


def test_mistakes_get_one_message(root, mock, cli):
    mock.objects["log.csv"] = LOG.write_csv().encode()
    cli("ingest", "--data", f"{root}/logs.csv").refused("does not exist", f"{root}/log.csv")
    cli("ingest", "--data", f"{root.replace(BUCKET, 'other')}/a").refused("does not exist")
    cli("ingest", "--store", f"{root}/store").refused("The store cannot be at", "s3://")
    flags = ["--data", f"{root}/in", "--publish", f"{root}/in/lists.csv"]
    cli("run", *flags).refused("lies on or inside")
    mock.refuses = True
    cli("ingest", "--data", f"{root}/log.csv").refused("with these keys")


def test_a_signature_is_never_shown(mock, cli, monkeypatch):
    monkeypatch.delenv("AZURE_STORAGE_ACCOUNT_KEY")
    monkeypatch.setenv("AZURE_STORAGE_SAS_TOKEN", "sv=1&sig=secret")
    mock.objects["t/_delta_log/00000000000000000000.json"] = b"damaged"
    for data in (f"{AZURE}/t", f"{AZURE}/none.csv", f"{AZURE}/log.csv?sv=1&sig=secret"):
        outcome = cli("ingest", "--data", data)
        assert outcome.code == 2 and "secret" not in outcome.err


@pytest.mark.parametrize("root, extra", [(GOOGLE, "gcs"), (AZURE, "azure")])
def test_a_missing_extra_gets_its_line(root, extra, mock, monkeypatch):
    monkeypatch.setattr("seqrec.errors.find_spec", lambda name: None)
    with pytest.raises(InputError, match=rf"seqrec\[{extra}\]"):
        locate(f"{root}/log.csv").is_file()
