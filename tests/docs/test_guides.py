"""Each guide's commands, as they stand but for short training."""

import re
import runpy
import shlex
import shutil
from pathlib import Path

import polars as pl
import pytest

import seqrec
import stars
from helpers import ROOT
from pages import SHORT, TRAIN_THE_SHOP, blocks, commands, flags, follow, run_in_shell

# What each guide tells its reader to look for.
PLAIN = {
    "shop": ["birch-"],
    "sessions": ["protocol: next_event", "session_knn", "sequential_rules"],
    "news": ["protocol: next_event", "model_with_live_counts", "live_fading_count"],
    "purchases": ["target_favourites", "buyers@1. It passed"],
    "held-night": ["shop@2. The gate holds it", "shop@3. It passed"],
    "features": ["informed@1. It passed"],
    "rules": ["cedar-beans"],
    "connectors": ["lake@1. It passed"],
    "housekeeping": ["shop"],
    "kubeflow": ["store"],
}
WITH_A_SERVER = {
    "going-live": ['"accepted":1', '"known_user":true', "shop@2. It passed"],
    "experiment": ['"accepted":1', "100.00%", "too early to tell"],
}


@pytest.fixture(scope="module")
def trained_shop(tmp_path_factory):
    folder = tmp_path_factory.mktemp("shop")
    run_in_shell(TRAIN_THE_SHOP.splitlines()[0], folder)
    settings = SHORT | {"data.holdout": "7d"}
    store = folder / "seqrec-store"
    seqrec.run(data=folder / "data/orders", store=store, name="shop", settings=settings, quiet=True)
    return folder


@pytest.fixture
def script(request):
    """A guide's commands. The shop that several start with is trained only once."""

    def call(guide):
        text = "".join(blocks(f"docs/guides/{guide}.md", "sh"))
        if text.startswith(TRAIN_THE_SHOP):
            shutil.copytree(request.getfixturevalue("trained_shop"), ".", dirs_exist_ok=True)
        return text.removeprefix(TRAIN_THE_SHOP)

    return call


def test_every_guide_is_followed_here_and_starts_with_a_command():
    others = re.findall(r"docs/guides/([\w-]+)\.md", Path(__file__).read_text())
    guides = list(ROOT.glob("docs/guides/*.md"))
    assert {guide.stem for guide in guides} == {*PLAIN, *WITH_A_SERVER, *others}
    for guide in guides:
        assert "```sh\n" in guide.read_text().partition("\n## ")[0], guide.name


@pytest.mark.parametrize("guide", PLAIN)
def test_a_guide(cli, script, guide):
    printed = follow(cli, script(guide).splitlines())
    assert not [words for words in PLAIN[guide] if words not in printed], printed


@pytest.mark.integration
@pytest.mark.lengthy
@pytest.mark.parametrize("guide", WITH_A_SERVER)
def test_a_guide_with_a_server(script, guide, tmp_path):
    shortened = re.sub("(?m)^seqrec run .*", rf"\g<0> {shlex.join(flags(SHORT))}", script(guide))
    (printed,) = runpy.run_path(str(ROOT / "docs/tools/tutorial.py"))["follow"](
        [shortened], tmp_path
    )
    assert not [words for words in WITH_A_SERVER[guide] if words not in printed], printed


def test_own_data(cli):
    page = "docs/guides/own-data.md"
    Path("shop.yaml").write_text(*blocks(page, "yaml"))
    assert "filtered@1. It passed" in follow(cli, commands(page))


def test_notebooks(cli):
    page = "docs/guides/notebooks.md"
    make_data, export = commands(page)
    run_in_shell(make_data)
    (code,) = blocks(page, "python")
    names = {}
    exec(code.replace("settings={", f"settings={SHORT} | {{"), names)
    assert names["lists"]["rank"].max() == 3 and "birch-kibble" not in names["lists"]["item"]
    follow(cli, [export])
    assert len(pl.read_parquet("data/vectors.parquet")) == 192


def test_tuning(cli):
    lines = [line.replace("--trials 4", "--trials 2") for line in commands("docs/guides/tuning.md")]
    assert "tuned@1" in follow(cli, lines, SHORT | {"model.width": 16, "model.blend": False})


def test_a_large_catalogue(cli):
    lines = commands("docs/guides/large-catalogue.md")
    assert "large@1" in follow(cli, [line.replace("300000 120000", "3000 120") for line in lines])


def test_other_tasks(cli):
    settings = stars.SETTINGS | {"train.epochs": 2}
    assert "demo-rating@1" in follow(cli, commands("docs/guides/other-tasks.md"), settings)
