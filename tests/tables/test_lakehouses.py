import json
import shutil
import uuid
from datetime import UTC, datetime
from pathlib import Path

import polars as pl
import pyarrow as pa
import pytest
from deltalake import DeltaTable, write_deltalake
from pyiceberg.manifest import DataFileContent

import seqrec
from helpers import QUICK, walks
from lakehouses import add_delete_file, add_deletion_vector, catalogue, events_of
from seqrec.store.locations import locate
from seqrec.tables.files.opening import open_table, table_version

LOG = walks(users=12, length=5)
DAYS = list(LOG.iter_slices(20))
ICEBERG = "iceberg://lake/shop.events"
VECTORS = {"delta.enableDeletionVectors": "true"}


@pytest.fixture
def ingest(cli):
    def call(data, *flags, **keys):
        settings = [f"--set=data.{key}={value}" for key, value in keys.items()]
        return cli("ingest", "--data", data, "--json", *flags, *settings)

    return call


class Delta:
    uri = "events"

    def __init__(self, monkeypatch):
        pass

    def append(self, rows):
        write_deltalake(self.uri, rows, mode="append")

    def delete(self, user):
        DeltaTable(self.uri).delete(f"\"user\" = '{user}'")

    def compact(self):
        assert DeltaTable(self.uri).optimize.compact()["numFilesRemoved"] > 1

    def version(self):
        return str(DeltaTable(self.uri).version())


class Iceberg:
    uri = ICEBERG

    def __init__(self, monkeypatch):
        self.table = catalogue(monkeypatch).create_table("shop.events", LOG.to_arrow().schema)

    def append(self, rows):
        self.table.append(rows.to_arrow())

    def delete(self, user):
        self.table.delete(f"user = '{user}'")

    def compact(self):
        self.table.overwrite(self.table.scan().to_arrow())

    def version(self):
        return str(self.table.current_snapshot().snapshot_id)


@pytest.fixture(params=[Delta, Iceberg])
def table(request, monkeypatch):
    return request.param(monkeypatch)


def rows_of(uri):
    with open_table(uri) as path:
        return pl.read_parquet(path)


def test_nights_parse_what_changed_and_give_only_the_live_rows(table, ingest):
    table.append(DAYS[0])
    table.append(DAYS[1])
    first = ingest(table.uri).json
    assert first["parts"] == {"parsed": 2, "reused": 0}
    assert first["table"] == {"format": type(table).__name__.lower(), "version": table.version()}
    table.append(DAYS[2])
    second = ingest(table.uri).json
    assert second["parts"] == {"parsed": 1, "reused": 2} and events_of(second) == LOG.rows()

    live = sorted(LOG.filter(pl.col("user") != "person-5").rows())
    table.delete("person-5")
    third = ingest(table.uri).json
    assert third["parts"] == {"parsed": 1, "reused": 2} and sorted(events_of(third)) == live
    table.compact()
    assert sorted(events_of(ingest(table.uri).json)) == live

    named = ingest(table.uri, version=first["table"]["version"]).json
    assert events_of(named) == LOG.head(40).rows() and named["table"] == first["table"]
    ingest(table.uri, version=99).refused("99", "data.version")


def test_a_run_keeps_the_version_that_it_read(table, ingest):
    table.append(DAYS[0])
    first = ingest(table.uri, "--run-id=r").json
    table.append(DAYS[1])
    again = ingest(table.uri, "--run-id=r").json
    assert (again["table"], again["rows"]) == (first["table"], first["rows"])
    ingest(table.uri, "--run-id=r", version=table.version()).refused("data.version", "--run-id")


def test_an_emptied_table_is_a_list_of_nothing_and_no_log(table, ingest):
    table.append(LOG.filter(user="person-1"))
    before = table_version(locate(table.uri))
    table.delete("person-1")
    assert table_version(locate(table.uri)) != before
    assert rows_of(table.uri).equals(LOG.clear())
    ingest(table.uri).refused("holds no events")


def test_the_version_is_in_the_lineage_and_the_cache_key_and_tables_are_side_inputs(cli):
    write_deltalake("events", walks())
    items = pl.DataFrame({"item": [f"i{n}" for n in range(60)], "aisle": ["a", "b"] * 30})
    write_deltalake("items", items)
    write_deltalake("deny", items.filter(aisle="a"))
    settings = QUICK | {"data.item_table": "items"}
    how = {"publish": "lists.csv", "publish_options": {"deny": "deny"}, "quiet": True}
    seqrec.run(data="events", name="shop", settings=settings, **how)
    lineage = cli("models", "show", "shop@1", "--json").json["lineage"]
    assert lineage["table"] == {"format": "delta", "version": "0"}
    assert set(pl.read_csv("lists.csv")["item"]) <= set(items.filter(aisle="b")["item"])

    DeltaTable("events").alter.set_table_properties({"delta.appendOnly": "true"})
    outcome = cli("ingest", "--data", "events", "--json")
    assert outcome.json["parts"]["parsed"] == 0 and "nothing has changed" not in outcome.err


def test_deletion_vectors_and_partitions(ingest):
    rows = LOG.with_columns(shop=pl.Series(["a b/%", None, "c"] * 20))
    write_deltalake("my events", rows, partition_by="shop", configuration=VECTORS)
    assert ingest("my events").json["parts"]["parsed"] == 3
    for file_index, deleted in [(0, [0, 3]), (0, [0, 3, 19]), (1, [5]), (2, range(20))]:
        file = add_deletion_vector("my events", file_index, deleted)
        rows = rows.join(pl.read_parquet(file)[list(deleted)], on=LOG.columns, how="anti")
        result = ingest("my events").json
        assert result["parts"]["parsed"] == 1
        assert sorted(events_of(result)) == sorted(rows.drop("shop").rows())
    assert len(rows) == 36 and rows_of("my events").sort("time").equals(rows.sort("time"))


def test_a_partition_named_after_a_user_is_stored_nowhere_and_forget_reaches_the_rows(ingest, cli):
    write_deltalake("events", LOG.head(15), partition_by="user")
    assert ingest("events").json["data"]["users"] == 3
    Path("gone.csv").write_text("user\nperson-1\n")
    assert cli("forget", "--users", "gone.csv", "--force", "--json").json["found"] == 1
    assert ingest("events").json["rows"]["dropped"] == {"forgotten user": 5}
    for path in filter(Path.is_file, Path("seqrec-store").rglob("*")):
        text = pl.read_parquet(path).write_csv() if path.suffix == ".parquet" else path.read_text()
        assert "person-1" not in text, path


def test_delta_columns_that_are_mapped_nested_or_newer_than_a_file():
    rows = pl.DataFrame(
        {
            "day": [datetime(2026, 1, 1, tzinfo=UTC)],
            "who": [{"user_id": 7}],
            "items": [[{"item_id": "a"}, {"item_id": "b"}]],
        }
    )
    mapping = {"delta.columnMapping.mode": "name"}
    write_deltalake("mapped", rows, partition_by="day", configuration=mapping)
    assert rows_of("mapped").equals(rows)
    write_deltalake("grown", rows)
    write_deltalake("grown", rows.with_columns(new=1), mode="append", schema_mode="merge")
    assert rows_of("grown")["new"].to_list() == [None, 1]


def test_a_delta_table_that_cannot_be_read_exactly_is_refused(ingest):
    write_deltalake("events", DAYS[0])
    write_deltalake("events", DAYS[1], mode="overwrite")
    DeltaTable("events").vacuum(0, dry_run=False, enforce_retention_duration=False)
    ingest("events", version=0).refused("is gone", "vacuum")
    version = DeltaTable("events").version() + 1
    protocol = {"minReaderVersion": 3, "minWriterVersion": 7}
    protocol |= {"readerFeatures": ["novelty"], "writerFeatures": ["novelty"]}
    Path(f"events/_delta_log/{version:020}.json").write_text(json.dumps({"protocol": protocol}))
    ingest("events").refused("novelty")


def test_iceberg_by_its_metadata_file_a_hint_or_a_tag(monkeypatch, ingest):
    lake = Iceberg(monkeypatch)
    lake.append(DAYS[0])
    old = lake.table.metadata_location
    lake.table.manage_snapshots().create_tag(int(lake.version()), "monday").commit()
    lake.append(DAYS[1])
    assert events_of(ingest(old).json) == DAYS[0].rows()
    assert events_of(ingest(ICEBERG, version="monday").json) == DAYS[0].rows()

    folder = Path("warehouse/shop/events")
    ingest(folder).refused("iceberg://CATALOGUE", "*.metadata.json")
    shutil.copy(locate(lake.table.metadata_location).path, folder / "metadata/v7.metadata.json")
    (folder / "metadata/version-hint.text").write_text("7")
    assert events_of(ingest(folder).json) == LOG.head(40).rows()

    ingest("iceberg://lake/shop.other").refused("no table shop.other")
    ingest("iceberg://pond/shop.events").refused("PYICEBERG_CATALOG__POND__URI")
    ingest("iceberg://shop.events").refused("iceberg://CATALOGUE/NAMESPACE.TABLE")


def test_iceberg_delete_files(monkeypatch, ingest):
    lake = Iceberg(monkeypatch)
    lake.append(LOG)
    assert ingest(ICEBERG).json["rows"]["read"] == 60
    add_delete_file(lake.table, [0, 1, 59])
    assert events_of(ingest(ICEBERG).json) == LOG[2:59].rows()
    add_delete_file(lake.table, [2], DataFileContent.EQUALITY_DELETES)
    ingest(ICEBERG).refused("equality deletes")


def test_iceberg_uuids_partitions_and_renamed_columns(monkeypatch, ingest):
    user = uuid.UUID(int=2**100 + 17)
    rows = pa.table({"who": pa.array([user.bytes], pa.uuid()), "item": ["a"], "time": [5]})
    table = catalogue(monkeypatch).create_table("shop.events", rows.schema)
    table.update_spec().add_identity("item").commit()
    table.append(rows)
    table.update_schema().rename_column("who", "user_id").commit()
    assert events_of(ingest(ICEBERG).json) == [(str(user), "a", 5)]


def test_only_a_lakehouse_table_has_versions(ingest, log):
    ingest(log, version=1).refused("data.version", "no Delta or Iceberg table")


@pytest.mark.parametrize(
    "uri, extra",
    [
        ("events", "delta"),
        (ICEBERG, "iceberg"),
        ("postgresql://shop@127.0.0.1:1/shop?table=events", "databases"),
    ],
)
def test_a_missing_extra_gets_its_line(uri, extra, ingest, monkeypatch):
    Path("events/_delta_log").mkdir(parents=True)
    monkeypatch.setattr("seqrec.errors.find_spec", lambda name: None)
    ingest(uri).refused(f"seqrec[{extra}]")


def test_the_doctor_reads_a_table(table, cli):
    table.append(LOG)
    checks = json.loads(cli("doctor", "--data", table.uri, "--json").out)["checks"]
    (data,) = (each for each in checks if each["check"] == "data")
    assert data["result"] == "ok" and f"version {table.version()}" in data["detail"]
