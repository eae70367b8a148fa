"""The gate's check of the baselines, where only live counts can predict anything."""

from types import SimpleNamespace

import numpy as np
import polars as pl
import pytest

from seqrec.contracts import Goal
from seqrec.settings import GateSettings
from seqrec.stages.evaluation.gate import Gate
from seqrec.stages.evaluation.paired_bootstrap import PairedBootstrap


@pytest.mark.parametrize(
    ("frozen", "popular", "live", "live_count", "passed", "needs_live"),
    [
        (0, 0, 0.5, 0.5, True, True),
        (0.3, 0.1, 0.5, 0.5, True, False),
        (0, 0.1, 0.5, 0.5, False, False),
        (0, 0, 0.2, 0.5, False, False),
        (0.3, 0.3, 0.4, 0.4, False, False),
        (0, 0, 0, 0, False, False),
    ],
)
def test_live_counts_pass_a_model_only_if_no_way_of_serving_it_is_worse(
    frozen, popular, live, live_count, passed, needs_live
):
    values = {"model": frozen, "popular": popular, "live": live, "count": live_count}
    rows = {name: pl.DataFrame({"x": np.arange(500) < 500 * each}) for name, each in values.items()}
    bootstrap = PairedBootstrap(rows, lambda rows: {"x": rows["x"].mean()}, Goal("x"), 50)
    evaluation = SimpleNamespace(floors=["popular"], live_model="live", live_baseline="count")
    gate = Gate(evaluation, SimpleNamespace(gate=GateSettings()), None, bootstrap)
    check = gate._check_baselines()
    assert (check.passed, "--live" in check.detail) == (passed, needs_live)
