import re
import runpy
import shlex
from pathlib import Path

import polars as pl

from helpers import ROOT, save, walks


def blocks(page, language):
    return re.findall(f"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


def test_the_table_of_keys_is_current():
    script = runpy.run_path(str(ROOT / "docs" / "recipe_keys.py"))
    assert script["PAGE"].read_text() == script["current_page"](), "Run docs/recipe_keys.py"


def test_the_examples_of_runs_and_models_work(cli):
    events = walks().with_columns(
        pl.col("user").replace("person-1", "17850"),
        pl.col("item").replace({"i1": "85123A", "i2": "71053"}),
    )
    save(events, Path("events.csv"))
    Path("users.csv").write_text("user\n17850\n")
    _, stages, *rest = blocks("docs/running.md", "sh")
    Path("exports").mkdir(), Path("exports/_SUCCESS").touch()
    save(events, Path("exports/day.csv"))
    nightly, *moves = blocks("docs/nightly.md", "sh")
    nightly = f"{nightly.strip()} --set train.epochs=1\n"
    Path("items.csv").write_text("item,stock\n" + "".join(f"i{n},1\n" for n in range(60)))
    Path("banned.csv").write_text("item\ni3\n")
    rules, publish = blocks("docs/serving.md", "sh")
    publish = f"{publish.strip()} --set train.epochs=1\n"
    for line in "".join([stages, nightly, *moves, *rest, rules, publish]).splitlines():
        outcome = cli(*shlex.split(line, comments=True)[1:])
        assert outcome.code == 0 and "Note:" not in outcome.err, (line, outcome.err)
    exec(*blocks("docs/running.md", "python"), {})
    assert len(pl.read_parquet("lists.parquet")) == 120 * 10
