"""The reference is current, and its commands work on small data with short training."""

import re
import runpy
from pathlib import Path

import polars as pl
import pytest

import phrases
import searches
import stars
from helpers import ROOT, save, walks
from pages import commands, follow


@pytest.fixture
def events():
    return save(walks(), Path("events.csv"))


def test_the_generated_pages_are_current():
    pages = runpy.run_path(str(ROOT / "docs/tools/reference.py"))["pages"]()
    stale = [page.name for page, text in pages.items() if page.read_text() != text]
    assert not stale, "Run python docs/tools/reference.py"


def test_every_promised_metric_is_described():
    promised = re.findall("(?m)^metric (.*)", (ROOT / "tests/public_surface.txt").read_text())
    names = {re.sub("_(bucket|count|sum|total)$", "", name) for name in promised}
    page = (ROOT / "docs/reference/operations/monitoring.md").read_text()
    assert names and not [name for name in names if f"`{name}" not in page]


def test_one_stage_at_a_time(cli, events):
    assert "shop@1" in follow(cli, commands("docs/reference/runs.md"))


def test_gin_files(cli):
    Path("hstu-ml1m.gin").write_text('train_fn.main_module = "HSTU"\ntrain_fn.num_negatives = 8\n')
    ratings = walks().select("user", "item", pl.lit(4), "time").rows()
    Path("ratings.dat").write_text("".join("::".join(map(str, row)) + "\n" for row in ratings))
    assert "negatives: 8" in follow(cli, commands("docs/reference/recipes.md"))


def test_distillation(cli, events):
    assert "hstu@1" in follow(cli, commands("docs/reference/training/distillation.md"))


def test_ratings(cli):
    ratings = stars.ratings().with_columns(pl.col("user").replace("person-1", "42"))
    save(ratings, Path("ratings.csv"))
    save(ratings.select("user", "item"), Path("pairs.csv"))
    follow(cli, commands("docs/reference/tasks/ratings.md"), stars.SETTINGS)
    assert len(pl.read_csv("out.csv")) == len(ratings)


def test_reranking(cli, tmp_path):
    for path in ("scifact/train.jsonl", "marco/train.jsonl", "candidates.jsonl"):
        searches.write_lists(searches.lists(20), path)
    tiny = {
        "model.base": searches.tiny_t5(tmp_path / "t5"),
        "model.frozen_blocks": 0,
        "model.words": "true, false",
    }
    follow(cli, commands("docs/reference/tasks/reranking.md"), searches.SETTINGS | tiny)
    assert len(Path("reranked.trec").read_text().splitlines()) == 20 * 6


def test_translation(cli):
    Path("corpus").mkdir()
    for ending, lines in zip(("en", "de"), phrases.pairs(), strict=True):
        Path(f"corpus/train.{ending}").write_text("\n".join(lines))
    Path("news.en").write_text("one two four six\n\n")
    follow(cli, commands("docs/reference/tasks/translation.md"), phrases.SETTINGS)
    assert len(Path("news.de").read_text().splitlines()) == 2
