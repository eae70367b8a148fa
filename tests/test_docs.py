"""The manual's commands, as they stand but for small data and short training."""

import re
import runpy
import shlex
from pathlib import Path

import polars as pl
import pytest

import phrases
import searches
import stars
from clicks import clicks_and_purchases, sessions
from helpers import ROOT, save, walks

SHORT = {"train.epochs": 1, "model.ranker": "linear", "evaluate.resamples": 50}


def blocks(page, language):
    text = (ROOT / page).read_text()
    return re.findall(f"```{language}\n(.*?)```", text, re.DOTALL)


def commands(page):
    lines = "".join(blocks(page, "sh")).splitlines()
    # A synopsis has brackets, and the server runs until it is stopped.
    return [line for line in lines if re.match(r"seqrec (?!serve|.*\[)", line)]


@pytest.fixture
def follow(cli):
    def call(lines, settings=SHORT):
        assert lines
        for line in lines:
            words = shlex.split(line, comments=True)[1:]
            *words, _, output = words if ">" in words else (*words, None, None)
            if words[0] in ("run", "tune", "backtest"):
                words += [f"--set={key}={value}" for key, value in settings.items()]
                words += [] if "--data" in words else ["--data=events.csv"]
            outcome = cli(*words, *(["--trials=2"] if words[0] == "tune" else []))
            assert outcome.code == 0 and "Note:" not in outcome.err, (line, outcome.err)
            if output:
                Path(output).write_text(outcome.out)

    return call


@pytest.fixture
def events():
    frame = walks().with_columns(
        pl.col("user").replace("person-1", "17850"),
        pl.col("item").replace({"i1": "85123A", "i2": "71053"}),
    )
    save(frame, Path("events.csv"))
    Path("exports").mkdir(), Path("exports/_SUCCESS").touch()
    save(frame, Path("exports/day.csv"))
    return frame


def test_the_table_of_keys_is_current():
    script = runpy.run_path(str(ROOT / "docs" / "recipe_keys.py"))
    assert script["PAGE"].read_text() == script["current_page"](), "Run docs/recipe_keys.py"


@pytest.mark.parametrize(
    "page", [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))], ids=lambda p: p.name
)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            headings = re.findall("^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w-]", "", h.lower().replace(" ", "-")) for h in headings]


def test_the_readme(follow, events):
    follow(commands("README.md"))
    assert len(pl.read_parquet("lists.parquet")) == 120 * 10


def test_a_models_life(follow, events):
    Path("users.csv").write_text("user\n17850\n"), Path("erased.csv").write_text("user\nperson-5\n")
    Path("items.csv").write_text("item,stock\n" + "".join(f"i{n},1\n" for n in range(60)))
    Path("banned.csv").write_text("item\ni3\n")
    running = commands("docs/reference/runs.md")
    follow(
        running[:5]
        + commands("docs/reference/operations/nightly.md")
        + running[5:]
        + commands("docs/reference/serving/server.md")
    )
    exec(*blocks("docs/reference/runs.md", "python"), {})
    assert len(pl.read_parquet("lists.parquet")) == 120 * 10
    follow(commands("docs/reference/operations/housekeeping.md"))
    follow(
        [
            "seqrec ingest --data events.csv --run-id tuesday",
            *commands("docs/reference/operations/monitoring.md"),
        ]
    )


def test_own_data(follow, events):
    events.rename({"user": "buyer"}).write_csv("exports/2026-01.csv.gz", compression="gzip")
    follow([line for line in commands("docs/reference/data/events.md") if "s3://" not in line])


def test_sessions(follow, events):
    clicks = sessions().with_columns(pl.col("item").replace({"i1": "85123A", "i2": "71053"}))
    save(clicks, Path("clicks.csv"))
    save(clicks_and_purchases(), Path("events.csv"))
    follow(commands("docs/reference/recommender/sessions.md"))


def test_features(follow, events):
    save(events.with_columns(action=pl.lit("view"), quantity=2), Path("events.csv"))
    rows = "".join(f"i{n},{n / 4},a mug of size {n % 3}\n" for n in range(60))
    Path("products.csv").write_text(f"item,price,title\n{rows}")
    follow(commands("docs/reference/data/features.md"))


def test_recipes(follow, events):
    Path("hstu-ml1m.gin").write_text('train_fn.main_module = "HSTU"\ntrain_fn.num_negatives = 8\n')
    ratings = events.select("user", "item", pl.lit(4), "time").rows()
    Path("ratings.dat").write_text("".join("::".join(map(str, row)) + "\n" for row in ratings))
    follow(commands("docs/reference/recipes.md"))
    assert "negatives: 8" in Path("mine.yaml").read_text()


@pytest.mark.parametrize(
    "page",
    [
        "docs/reference/training/tuning.md",
        "docs/reference/training/distillation.md",
        "docs/reference/training/kernels.md",
    ],
)
def test_ways_to_train(follow, events, page):
    follow(commands(page))


def test_the_ranker(follow, events):
    follow(commands("docs/reference/recommender/ranker.md"), SHORT | {"model.ranker": "auto"})


def test_backtests(follow, events):
    follow(
        commands("docs/reference/recommender/backtests.md"),
        SHORT | {"model.width": 16, "model.blend": False},
    )


def test_ratings(follow):
    ratings = stars.ratings().with_columns(pl.col("user").replace("person-1", "42"))
    save(ratings, Path("ratings.csv")), save(ratings.select("user", "item"), Path("pairs.csv"))
    follow(commands("docs/reference/tasks/ratings.md"), stars.SETTINGS)
    assert len(pl.read_csv("out.csv")) == len(ratings)


def test_reranking(follow, tmp_path):
    for path in ("scifact/train.jsonl", "marco/train.jsonl", "candidates.jsonl"):
        searches.write_lists(searches.lists(20), path)
    base = {"model.base": searches.tiny_t5(tmp_path / "t5"), "model.frozen_blocks": 0}
    follow(
        commands("docs/reference/tasks/reranking.md"),
        searches.SETTINGS | base | {"model.words": "true, false"},
    )
    assert len(Path("reranked.trec").read_text().splitlines()) == 20 * 6


def test_translation(follow):
    Path("corpus").mkdir()
    for ending, lines in zip(("en", "de"), phrases.pairs(), strict=True):
        Path(f"corpus/train.{ending}").write_text("\n".join(lines))
    Path("news.en").write_text("one two four six\n\n")
    follow(commands("docs/reference/tasks/translation.md"), phrases.SETTINGS)
    assert len(Path("news.de").read_text().splitlines()) == 2
