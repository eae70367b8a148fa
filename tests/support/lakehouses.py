"""Making Delta and Iceberg tables, and seeing which events a run has read from one."""

import json
import string
import struct
import uuid
import zlib
from pathlib import Path
from urllib.parse import unquote

import polars as pl
from deltalake import DeltaTable
from pyiceberg.catalog.sql import SqlCatalog
from pyiceberg.manifest import DataFile, DataFileContent, FileFormat, ManifestContent
from pyiceberg.manifest import ManifestWriterV2 as ManifestWriter
from pyiceberg.typedef import Record
from pyroaring import BitMap

from seqrec.stages.ingest import open_parts
from seqrec.stages.run.context import Request, open_run


def events_of(result, store=None):
    """The user, item and time of each event of a run, in the order in which they were read."""
    run = open_run(Request(store=store, run_id=result["run_id"]), may_start=False)
    parts = [pl.read_parquet(part.folder / "events.parquet") for part in open_parts(run)]
    return pl.concat(part.select("user", "item", "time") for part in parts).rows()


def catalogue(monkeypatch):
    """The Iceberg catalogue `lake`, with the namespace `shop`, in the working directory."""
    uri = f"sqlite:///{Path('catalogue.db').absolute()}"
    monkeypatch.setenv("PYICEBERG_CATALOG__LAKE__URI", uri)
    lake = SqlCatalog("lake", uri=uri, warehouse=Path("warehouse").absolute().as_uri())
    lake.create_namespace("shop")
    return lake


def add_deletion_vector(folder, file_index, rows):
    """Commit a deletion vector for one file, by Delta's protocol. deltalake writes none."""
    log = Path(folder, "_delta_log")
    actions = [json.loads(line) for f in sorted(log.glob("*.json")) for line in f.open()]
    paths = list(dict.fromkeys(each["add"]["path"] for each in actions if "add" in each))
    add = [each["add"] for each in actions if each.get("add", {}).get("path") == paths[file_index]][
        -1
    ]
    bitmap = struct.pack("<IQI", 1681511377, 1, 0) + BitMap(rows).serialize()
    name = uuid.uuid4()
    file = Path(folder, f"deletion_vector_{name}.bin")
    size, checksum = (struct.pack(">I", n) for n in (len(bitmap), zlib.crc32(bitmap)))
    file.write_bytes(b"\x01" + size + bitmap + checksum)
    vector = {"storageType": "u", "pathOrInlineDv": _z85(name.bytes), "offset": 1}
    vector |= {"sizeInBytes": len(bitmap), "cardinality": len(rows)}
    remove = {key: add[key] for key in ("path", "deletionVector") if add.get(key)}
    commit = [
        {"remove": remove | {"dataChange": True, "deletionTimestamp": 1}},
        {"add": add | {"deletionVector": vector}},
    ]
    version = DeltaTable(folder).version() + 1
    (log / f"{version:020}.json").write_text("\n".join(map(json.dumps, commit)))
    return Path(folder, unquote(add["path"]))


def _z85(data):
    letters = string.digits + string.ascii_letters + ".-:+=^!/*?&<>()[]{}@%$#"
    words = struct.unpack(f">{len(data) // 4}I", data)
    return "".join(letters[word // 85**place % 85] for word in words for place in (4, 3, 2, 1, 0))


class _DeleteManifestWriter(ManifestWriter):
    def content(self):
        return ManifestContent.DELETES

    @property
    def _meta(self):
        return super()._meta | {"content": "deletes"}


def add_delete_file(table, rows, content=DataFileContent.POSITION_DELETES):
    """Commit a delete file for a table's one data file, as Spark does. PyIceberg writes none."""
    (task,) = table.scan().plan_files()
    path = Path(f"deletes-{uuid.uuid4()}.parquet").absolute()
    pl.DataFrame({"file_path": task.file.file_path, "pos": rows}).write_parquet(path)
    file = DataFile.from_args(
        content=content,
        file_path=str(path),
        file_format=FileFormat.PARQUET,
        partition=Record(),
        record_count=len(rows),
        file_size_in_bytes=path.stat().st_size,
    )
    file.spec_id = 0
    with table.transaction() as change, change.update_snapshot().fast_append() as append:
        append.new_manifest_writer = lambda spec: _DeleteManifestWriter(
            spec, table.schema(), append.new_manifest_output(), append.snapshot_id, "null"
        )
        append.append_data_file(file)
