"""A permutation test of whether each day's items belong to the rows that they are in.

The past predicts an event if its user has had the item before, or if the item has followed the
user's last one on an earlier day. That needs no model, so every past day gets the same test.
"""

import polars as pl

from seqrec.tables.partitioned import ROW, PartitionedFrame

_NAME = "testing predictability"


def count_predicted(rows: PartitionedFrame) -> pl.DataFrame:
    """Each day's `ordinary` and `predicted` of `DayCounts`. The rows are by user and then time."""
    rows = rows.select("user", "day", "item").numbered()
    others = rows.select(ROW, "day", "item").shuffled("day").map(_NAME, _permuted)
    steps = rows.joined(others).apply(_NAME, _steps).shuffled("step")
    return pl.concat(steps.map(_NAME, _gains)).group_by("day").sum()


def _permuted(rows: pl.DataFrame) -> pl.DataFrame:
    """For each row, the item of some other on its day."""
    return rows.select(ROW, other=pl.col("item").shuffle(seed=0).over("day"))


def _steps(rows: pl.DataFrame) -> pl.DataFrame:
    """Counts by the day and the step, which is a hash of an item and the one before it.

    A real event counts 1 and a permuted one -1: in `by_user` if its user has had the item, and
    else in `by_step`, which counts if anybody took that step on an earlier day.
    """

    def keys(item: pl.Expr) -> pl.LazyFrame:
        last = pl.when(pl.col("user") == pl.col("user").shift()).then(item.shift())
        return rows.select(
            "day",
            pair=pl.struct("user", item=item).hash(),
            step=pl.when(last.is_not_null()).then(pl.struct(last=last, item=item).hash()),
        ).lazy()

    real = keys(pl.col("item"))
    first_days = real.group_by("pair").agg(first_day=pl.min("day")).collect().lazy()
    again = ~(pl.col("pair") ^ pl.col("day").hash()).is_first_distinct()
    has_had = (again | (pl.col("first_day") < pl.col("day"))).fill_null(False).cast(pl.Int32)
    counted = (
        events.join(first_days, on="pair", how="left", maintain_order="left")
        .with_columns(has_had=has_had)
        .select(
            "step",
            "day",
            real=pl.lit(sign > 0, pl.Int32),
            by_user=sign * pl.col("has_had"),
            by_step=sign * (1 - pl.col("has_had")),
        )
        for events, sign in ((real, 1), (keys(pl.col("other")), -1))
    )
    return pl.concat(counted).group_by("step", "day").sum().collect()


def _gains(counts: pl.DataFrame) -> pl.DataFrame:
    steps = counts.lazy()
    first_days = steps.filter(pl.col("real") > 0).group_by("step").agg(first_day=pl.min("day"))
    is_known = (pl.col("first_day") < pl.col("day")).fill_null(False)
    gain = pl.col("by_user") + pl.col("by_step") * is_known
    days = steps.join(first_days, on="step", how="left").group_by("day")
    return days.agg(ordinary=pl.sum("real"), predicted=gain.sum()).collect()
