"""A real Postgres, lakehouse tables in a real S3, and one log from every kind of source."""

import json
import re
import shlex
import subprocess
from pathlib import Path
from urllib.parse import quote

import polars as pl
import pytest
import yaml
from deltalake import write_deltalake

import seqrec
from cloud_mocks import cloud_mock
from helpers import QUICK, QUICK_FLAGS, ROOT, save, walks
from lakehouses import catalogue, events_of
from seqrec.store.locations import local_path
from seqrec.tables.files.opening import open_table
from services import KEY_ID, SECRET, free_port

COLUMNS = '"user" text, item text, "time" bigint'


@pytest.fixture
def ingest(cli):
    return lambda data, *flags: cli("ingest", "--data", data, "--json", *flags)


def test_one_log_gives_the_same_events_and_model_from_every_source(postgres, monkeypatch):
    # Some of a user's events share a time, and are in no order but the log's own.
    log = walks().sample(fraction=1, shuffle=True, seed=0)
    log = log.with_columns(
        pl.col("user").str.strip_prefix("person-").cast(pl.Int64),
        pl.from_epoch(pl.col("time") // 100_000 * 100_000).dt.replace_time_zone("UTC")
        + pl.duration(microseconds=123_456),
    )
    assert log.select("user", "time").is_duplicated().sum() > 100
    postgres.load("events", '"user" numeric(20), item varchar, "time" timestamptz', log)
    iceberg = catalogue(monkeypatch).create_table("shop.events", log.to_arrow().schema)
    for day in log.iter_slices(600):
        write_deltalake("delta", day, mode="append")
        iceberg.append(day.to_arrow())
    sources = {
        "csv": save(log, Path("log.csv")),
        "polars": log,
        "pandas": log.to_pandas(),
        "delta": "delta",
        "iceberg": "iceberg://lake/shop.events",
        "postgres": f"{postgres.url}?table=events",
    }
    outcomes = {}
    for name, data in sources.items():
        store = f"store-{name}"
        settings = QUICK | {"data.baskets": False}
        result = seqrec.run("hstu", data, store=store, name="shop", settings=settings, quiet=True)
        weights = Path(store, "models/shop/model").rglob("*.safetensors")
        outcomes[name] = {
            "events": events_of(result, store),
            "weights": sorted((path.name, path.read_bytes()) for path in weights),
            "metrics": result["metrics"],
            "lists": pl.read_parquet(local_path(result["examples"])).rows(),
        }
        assert [key for key in outcomes[name] if outcomes[name][key] != outcomes["csv"][key]] == []
    assert len(outcomes["csv"]["events"]) == len(log) and outcomes["csv"]["weights"]


def test_values_come_out_exactly(postgres):
    values = {
        f"{10**41 + 1}::numeric": str(10**41 + 1),
        "0.123456789012345678::numeric": "0.123456789012345678",
        "9223372036854775807": 2**63 - 1,
        "'A0EEBC99-9C0B-4EF8-BB6D-6BB9BD380A11'::uuid": "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11",
        "'007'::char(5)": "007",
        "4.1::real": "4.1",
        "'infinity'::timestamptz": None,
        "'90 s'::interval": "00:01:30",
        "point(1, 2)": "(1,2)",
        "ARRAY['a', 'b']": ["a", "b"],
    }
    times = "'2026-03-29 02:30:00.123456+02'::timestamptz, '2026-03-29 02:30'::timestamp"
    query = f"SELECT {', '.join(values)}, {times} -- all of them"
    with open_table(f"{postgres.url}?query={query}") as path:
        *cells, zoned, plain = pl.read_parquet(path).row(0)
    assert cells == list(values.values())
    assert zoned.isoformat() == "2026-03-29T00:30:00.123456+00:00"
    assert plain.isoformat() == "2026-03-29T02:30:00"


def test_the_cache_key_is_the_rows_and_a_query_keeps_its_order(postgres, ingest):
    log = walks(users=5)
    postgres.load('"My Events"', COLUMNS, log)
    table = f"{postgres.url}?table=public.My Events"
    assert events_of(ingest(table, "--run-id=first").json) == log.rows()
    postgres.sql('UPDATE "My Events" SET item = item WHERE "user" = \'person-0\'')
    assert "nothing has changed" in ingest(table).err
    postgres.sql('DELETE FROM "My Events" WHERE "user" = \'person-1\'')
    assert ingest(table).json["data"]["users"] == 4
    assert ingest(table, "--run-id=first").json["data"]["users"] == 5

    ordered = ingest(f'{postgres.url}?query=SELECT * FROM "My Events" ORDER BY "time" DESC;')
    rest = log.filter(pl.col("user") != "person-1")
    assert events_of(ordered.json) == rest.sort("time", descending=True).rows()


def test_a_filter_is_never_sql(postgres, ingest):
    odd = "x'; DROP TABLE events; --"
    postgres.load("events", COLUMNS, walks(users=2).with_columns(item=pl.lit(odd)))
    outcome = ingest(f"{postgres.url}?table=events", f'--set=data.where=item == "{odd}"')
    assert outcome.json["rows"]["kept"] == 28
    ingest(f"{postgres.url}?query=DELETE FROM events RETURNING *").refused("syntax error")
    assert ingest(f"{postgres.url}?table=events").json["rows"]["kept"] == 28


def test_a_password_is_shown_and_stored_nowhere(postgres, cli, monkeypatch):
    def start(command, **how):
        started.append(f"{command} {how['env']}")
        return popen(command, **how)

    postgres.load("events", COLUMNS, walks())
    postgres.sql("CREATE TABLE items AS SELECT DISTINCT item, length(item) AS size FROM events")
    postgres.sql("CREATE TABLE banned AS SELECT 'i1' AS item")
    monkeypatch.delenv("SEQREC_DATABASE_PASSWORD")
    started = []
    popen = subprocess.Popen
    url = postgres.url.replace("shop@", f"shop:{quote(postgres.PASSWORD, safe='')}@")
    flags = [
        f"--set=data.item_table={url}?table=items",
        "--publish=lists.csv",
        f"--publish-option=deny={url}?table=banned",
    ]
    outcomes = [cli("run", "--data", f"{url}?table=events", *flags, *QUICK_FLAGS, "--json")]
    assert outcomes[0].json["table"] == {"format": "postgresql", "version": None}
    assert "i1" not in pl.read_csv("lists.csv")["item"]

    monkeypatch.setattr("seqrec.tables.connectors.database.subprocess.Popen", start)
    outcomes += [
        cli("ingest", "--data", f"{url}?table=missing"),
        cli("ingest", "--data", f"{url}?query=SELECT '{postgres.PASSWORD[:3]}'::text::int"),
        cli("ingest", "--data", f"{url}?table=events".replace("t0p", "wrong")),
        cli(
            "ingest", "--data", f"{url}?table=events".replace(str(postgres.port), str(free_port()))
        ),
    ]
    assert [each.code for each in outcomes] == [0, 2, 2, 2, 1] and len(started) == 4
    outcomes[1].refused('relation "missing" does not exist')
    outcomes[3].refused("password authentication failed", "SEQREC_DATABASE_PASSWORD")
    assert "s3cret" not in f"{outcomes} {started}"
    for path in filter(Path.is_file, Path("seqrec-store").rglob("*")):
        assert b"s3cret" not in path.read_bytes(), path


def test_a_failure_after_many_rows_is_no_short_log(postgres, ingest):
    query = "SELECT n AS user_id, 1 / (60000 - n) AS item FROM generate_series(1, 70000) AS n"
    ingest(f"{postgres.url}?query={query}").refused("division by zero")


def test_lakehouse_tables_in_s3(s3, bucket, ingest, monkeypatch):
    log = walks(users=5)
    write_deltalake("delta", log, partition_by="user")
    for path in filter(Path.is_file, Path("delta").rglob("*")):
        s3.upload_file(str(path), bucket, str(path))
    assert sorted(events_of(ingest(f"s3://{bucket}/delta").json)) == sorted(log.rows())

    # Here the catalogue has the keys, as one that hands them out does.
    lake = catalogue(monkeypatch)
    settings = {
        "s3.endpoint": s3.meta.endpoint_url,
        "s3.region": "us-east-1",
        "s3.access-key-id": KEY_ID,
        "s3.secret-access-key": SECRET,
    }
    lake.properties |= settings
    table = lake.create_table("shop.events", log.to_arrow().schema, f"s3://{bucket}/iceberg")
    table.append(log.to_arrow())
    assert events_of(ingest(table.metadata_location).json) == log.rows()
    Path(".pyiceberg.yaml").write_text(yaml.safe_dump({"catalog": {"lake": settings}}))
    monkeypatch.setenv("PYICEBERG_HOME", ".")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "wrong")
    outcome = ingest("iceberg://lake/shop.events", "--store=other")
    assert events_of(outcome.json, "other") == log.rows()


def test_the_guides_commands(postgres, cli, monkeypatch):
    log = walks(users=5)
    postgres.load(
        "events",
        "user_id text, item_id text, created_at timestamptz",
        log.with_columns(pl.from_epoch("time")),
    )
    for _ in range(13):
        write_deltalake("lake/events", log.head(20), mode="append")
    catalogue(monkeypatch).create_table("shop.events", log.to_arrow().schema).append(log.to_arrow())
    text = (ROOT / "docs/reference/data/connectors.md").read_text()
    lines = re.findall(r"^seqrec (?:run|doctor) .*", text, re.MULTILINE)
    assert len(lines) > 5
    with cloud_mock() as cloud:
        for name, value in cloud.environment().items():
            monkeypatch.setenv(name, value)
        cloud.objects["events/day.csv"] = log.write_csv().encode()
        for line in lines:
            line = line.replace("postgresql://shop@db.example/shop", postgres.url)
            # Other tests train on each kind of source, and publish.
            line = re.sub(r" --publish \S+", "", line.replace("seqrec run", "seqrec ingest"))
            outcome = cli(*shlex.split(line, comments=True)[1:], "--json")
            if "doctor" in line:
                checks = {each["check"]: each for each in json.loads(outcome.out)["checks"]}
                assert "'created_at'" in checks["data"]["detail"]
            else:
                assert outcome.json["rows"]["kept"] > 0, line
