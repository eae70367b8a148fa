"""Which files a folder or a glob stands for, on this machine and in S3."""

from pathlib import Path

import pytest

from seqrec.errors import InputError
from seqrec.store.locations import locate
from seqrec.tables.files.discovery import discover_files
from seqrec.tables.files.opening import open_table

DATA = [
    ".2026.csv",
    "_2026.csv",
    "_old/1.csv",
    "a/1.csv",
    "a/b/2.parquet",
    "day-2.CSV",
    "day-10.csv.gz",
    "license_sales.csv",
    "part-00000",
    "readme_clicks.csv",
]
NO_DATA = [
    "_SUCCESS",
    "_committed_81",
    "_metadata",
    "_manifest.json",
    ".day-2.CSV.crc",
    "._day-2.CSV",
    ".DS_Store",
    "~$book.xlsx",
    "README.txt",
    "a/LICENSE.txt",
    "notes.pdf",
    "part-00001._COPYING_",
]
TOOL_FOLDERS = ["_temporary", "a/.ipynb_checkpoints", "__MACOSX"]
LAKEHOUSES = {
    "Delta": "_delta_log/00000000000000000000.json",
    "Iceberg": "metadata/00001-7f3a.metadata.json",
    "Hudi": ".hoodie/hoodie.properties",
}


@pytest.fixture
def root(store):
    return locate(store).parent / "in"


def create(root, *names):
    for name in names:
        with (root / name).writing() as draft:
            draft.write_text(name)


def found(root, pattern="", store=None):
    def relative(location):
        return str(location).removeprefix(str(root)).strip("/")

    result = discover_files(f"{root}{pattern}", store)
    left_out = {relative(each.location): each.reason for each in result.left_out}
    return list(map(relative, result.files)), left_out


def test_each_name_is_read_in_natural_order_or_listed(root):
    create(root, *DATA, *NO_DATA, *(f"{folder}/0.csv" for folder in TOOL_FOLDERS))
    create(root.parent, "in-other/5.csv")
    for pattern in ("", "/"):
        files, left_out = found(root, pattern)
        assert files == DATA
        assert left_out.keys() == {*NO_DATA, *TOOL_FOLDERS}
    assert left_out["README.txt"] == "documentation"
    for pattern in ("/*", "/**"):
        files, left_out = found(root, pattern)
        assert set(files) == {*DATA, "notes.pdf"}
        assert left_out.keys() == {*NO_DATA, *TOOL_FOLDERS} - {"notes.pdf"}
    matches = {
        "/day-*": ["day-2.CSV", "day-10.csv.gz"],
        "/day-?.CSV": ["day-2.CSV"],
        "/[_lr]*.csv": ["_2026.csv", "license_sales.csv", "readme_clicks.csv"],
        "/**/[01].csv": ["_old/1.csv", "a/1.csv"],
        "/*/b": ["a/b/2.parquet"],
        "/a/[bc]/*": ["a/b/2.parquet"],
        "/README.txt": ["README.txt"],
        "/_temporary": ["_temporary/0.csv"],
        "/*/.ipynb_checkpoints/*": ["a/.ipynb_checkpoints/0.csv"],
    }
    assert {pattern: found(root, pattern)[0] for pattern in matches} == matches
    with pytest.raises(InputError, match=r"No data files.*README\.txt is left out"):
        found(root, "/README*")
    with pytest.raises(InputError, match=r"does not exist\. Did you mean .*day-2\.CSV"):
        found(root, "/dya-2.CSV")


def test_a_name_with_brackets_is_itself(root):
    create(root, "more [1]/a.csv")
    assert found(root, "/more [1]")[0] == found(root, "/more [1]/*")[0] == ["more [1]/a.csv"]


def test_of_a_movielens_set_the_other_tables_are_listed(root):
    create(root, "ratings.dat", "movies.dat")
    files, left_out = found(root)
    assert files == ["ratings.dat"] and "MovieLens" in left_out["movies.dat"]


def test_only_the_stores_own_files_are_left_out_of_its_folders(root):
    mine = ["artifacts/1.csv", "models/2.csv", "runs/3.csv", "runs/r/4.csv"]
    stored = [
        "runs/r/run.json",
        "runs/r/dropped.csv",
        "models/m/index.json",
        f"artifacts/part/{'0' * 24}/{'a' * 12}/events.parquet",
    ]
    create(root, *mine, *stored)
    for pattern in ("", "/**/*"):
        assert found(root, pattern, root.uri) == (mine, {"": "the store's own files"})


def test_a_stores_folder_may_be_a_link(tmp_path):
    root = locate(tmp_path / "in")
    create(root, "a.csv", "../disk/r/dropped.csv")
    Path("in/runs").symlink_to("../disk")
    assert found(root, store="in")[0] == ["a.csv"]


def test_a_link_back_is_not_followed(tmp_path):
    root = locate(tmp_path / "in")
    create(root, "a/1.csv")
    Path("in/a/up").symlink_to("..")
    for pattern in ("", "/**/*.csv"):
        assert found(root, pattern) == (["a/1.csv"], {"a/up": "a link back to a folder above it"})


@pytest.mark.parametrize("kind", LAKEHOUSES)
def test_a_lakehouse_table_is_never_read_as_loose_files(root, kind):
    create(root, f"lake/t/{LAKEHOUSES[kind]}", "lake/t/day=1/a.parquet", "lake/loose.csv")
    message = f"lake/t is an? {kind}"
    inside = ["/lake/t", "/lake/t/", "/lake/t/day=1", "/lake/t/day=1/a.parquet"]
    globs = ["/lake/*", "/lake/t/*.csv", "/lake/t/*/*.parquet", "/**/*.parquet"]
    for pattern in ("", "/lake", *inside, *globs):
        with pytest.raises(InputError, match=message):
            found(root, pattern)
    for name in inside if kind == "Hudi" else inside[2:]:
        with pytest.raises(InputError, match=message), open_table(f"{root}{name}"):
            pass
    assert found(root, "/**/*.csv")[0] == ["lake/loose.csv"]


def test_a_link_into_a_lakehouse_table_is_refused(tmp_path):
    create(locate(tmp_path), f"t/{LAKEHOUSES['Delta']}", "t/a.parquet", "in/b.csv")
    Path("in/a.parquet").symlink_to("../t/a.parquet")
    with pytest.raises(InputError, match="Delta"):
        discover_files("in")


def test_any_folder_may_be_called_metadata(root):
    create(root, "data/a.parquet", "metadata/items.metadata.json")
    assert found(root, "/data")[0] == ["data/a.parquet"]
