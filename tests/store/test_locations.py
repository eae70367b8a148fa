"""The files and folders that a user names."""

from pathlib import Path

import pytest

from seqrec.errors import InputError
from seqrec.store.locations import locate


def test_a_file_appears_whole_or_not_at_all_and_its_version_follows_it(store):
    file = locate(store) / "new/list.csv"
    versions = set()
    for text in ("one", "two"):
        with file.writing() as draft:
            draft.write_text(text)
        versions.add(file.version())
    with pytest.raises(RuntimeError), file.writing() as draft:
        draft.write_text("half")
        raise RuntimeError
    assert len(versions) == 2 and file.version() in versions
    assert file.parent.children() == ([file], [])
    assert file.is_file() and file.parent.is_folder()
    assert not (file.is_folder() or file.parent.is_file() or (file.parent / "list").is_file())
    with pytest.raises(InputError) as error, locate(file.uri).reading(cached=False) as path:
        assert (path.name, path.read_text()) == ("list.csv", "two")
        raise InputError(f"{path} is wrong.")
    assert str(error.value) == f"{file} is wrong."
    assert path.exists() != file.is_remote


def test_a_local_location_covers_what_lies_in_it_however_that_is_spelt(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    for name in ("my data/day/a.csv", "far/b.csv", "far/c.csv", "farther/d.csv", "out/e.csv"):
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).touch()
    Path("link").symlink_to("my data/day")
    Path("my data/b.csv").symlink_to("../far/b.csv")
    Path("my data/more").symlink_to("../farther")
    Path("my data/loop").symlink_to(".")
    Path("hard.csv").hardlink_to("my data/day/a.csv")
    escaped = (tmp_path / "my data").as_uri()
    covered = {
        "my data": ["my data/", "./my data/new/x.csv", "out/../my data/x", "link/../x", "hard.csv"],
        "~/my data": ["far/b.csv", "farther/new.csv", f"{escaped}/x.csv"],
        escaped: ["~/link/x.csv", "my data/b.csv"],
        "link/a.csv": ["my data/day/a.csv", "hard.csv"],
        "my data/*.csv": ["my data/new.csv", "far/b.csv"],
        "my data/*/*.csv": ["link/new.csv", "farther/new.csv", "my data/new/x.csv", "hard.csv"],
        f"{escaped}/da?": ["link/deep/x.parquet"],
        "my data/**/*.csv": ["my data/x.csv", "my data/1/2/3.csv"],
        "absent/runs": ["link/../../absent/runs/x.csv"],
    }
    apart = {
        "my data": ["my data 2/x.csv", ".", "far/c.csv", "my data/../x", "s3://b/my data/x"],
        "my data/day/a.csv": ["my data/day/a.csv.gz", "my data/day"],
        "my data/*.csv": ["my data/x.parquet", "my data/day/a.csv", "out/e.csv"],
        "my data/**/*.csv": ["my data/day/x.parquet"],
    }
    for cases, expected in ((covered, True), (apart, False)):
        for outer, others in cases.items():
            for other in others:
                assert locate(outer).covers(locate(other)) == expected, (outer, other)


@pytest.mark.parametrize(
    "outer, other, expected",
    [
        ("b/data/", "b/data", True),
        ("b//data", "b/data///day/x.csv", True),
        ("b/data", "b/out/../data/x.csv", True),
        ("b", "b/x.csv", True),
        ("b/day-*", "b/day-1/x.csv", True),
        ("b/**/*.csv", "b/1/2.csv", True),
        ("b/*.csv", "b/1/2.csv", False),
        ("b/data", "b/data-2/x.csv", False),
        ("b/data", "c/data/x.csv", False),
        ("b/a%20b", "b/a b", False),
    ],
)
def test_a_prefix_covers_its_keys_without_a_request(outer, other, expected, monkeypatch):
    monkeypatch.setattr("seqrec.store.locations.buckets._connect", pytest.fail)
    assert locate(f"s3://{outer}").covers(locate(f"s3://{other}")) == expected


def test_a_file_uri_is_read_whole_or_refused():
    assert str(locate("file://localhost/a%20b/c#1.csv")) == "/a b/c#1.csv"
    with pytest.raises(InputError, match="is not absolute"):
        locate("file://data/log.csv")
