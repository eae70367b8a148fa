"""Every release opens, serves, starts warm from and resumes the store of each earlier format."""

import json
import shutil
from pathlib import Path

import polars as pl
import pytest
from polars.testing import assert_frame_equal

import seqrec
from seqrec.store.documents import FORMAT


@pytest.fixture(params=range(1, FORMAT + 1))
def expected(request):
    shutil.unpack_archive(Path(__file__).with_name(f"format-{request.param}.zip"))
    return json.loads(Path("expected.json").read_text())


def contents():
    return {path: path.read_bytes() for path in Path("seqrec-store").rglob("*") if path.is_file()}


def test_it_opens_whole_and_gives_the_same_lists_without_being_rewritten(expected, cli):
    before = contents()
    assert cli("store", "verify").code == 0
    assert len(cli("models", "list", "--json").json["models"]) == 3
    assert len(cli("runs", "list", "--json").json["runs"]) == 4
    for reference, rows in expected["lists"].items():
        lists = seqrec.load(reference).recommend_many(k=3).head(len(rows))
        assert_frame_equal(lists, pl.DataFrame(rows), rel_tol=1e-4, abs_tol=1e-4)
    assert contents() == before


def test_the_next_night_starts_warm_and_is_compared_with_its_champion(expected):
    result = seqrec.run(data="next.csv", name="shop", settings=expected["settings"], quiet=True)
    assert result["train"]["start"]["from_version"] == result["champion"]["version"] == 2
    assert (result["version"], result["promoted"]) == (3, True)


def test_its_interrupted_run_resumes(expected, cli):
    assert cli("train", "--run-id", "cut", "--json").json["train"]["resumed_from"] >= 5
    cli("evaluate", "--run-id", "cut")
    assert cli("register", "--run-id", "cut", "--json").json["promoted"]
