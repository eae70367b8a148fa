"""What text is worth for new items on Online Retail, whose items have a short description each.

A tenth of the items are hidden: the model sees none of their events. Its lists at a cutoff are then
compared with what was bought in the next 14 days.
"""

import argparse
import tempfile
from collections.abc import Mapping
from datetime import datetime, timedelta
from pathlib import Path

import numpy as np
import polars as pl

import seqrec
from harness import public_data, run_shop
from seqrec.serving.model import Model

HIDDEN_SHARE = 0.1
LOG_DAYS = 120
TEST_DAYS = 14
FEWEST_INVOICES = 20
K = 10

Lists = Mapping[str, list[str]]


def read_purchases() -> pl.DataFrame:
    files = sorted(public_data("online-retail").glob("*.csv.gz"))
    rows = pl.concat(pl.read_csv(file, infer_schema=False) for file in files)
    rows = rows.select(
        user="CustomerID",
        item="StockCode",
        time=pl.col("InvoiceDate").str.to_datetime(),
        Quantity=pl.col("Quantity").cast(int),
        invoice="InvoiceNo",
        description="Description",
    )
    return (
        rows.drop_nulls()
        .filter(pl.col("Quantity") > 0)
        .with_columns(pl.col("user").str.strip_suffix(".0"))
    )


def by(frame: pl.DataFrame, key: str, value: str = "item") -> Lists:
    return dict(frame.group_by(key).agg(pl.col(value).unique(maintain_order=True)).sort(key).rows())


def bought_together(purchases: pl.DataFrame, hidden: list[str]) -> Lists:
    """For each hidden item that sold enough, the ten with the highest cosine over invoices."""
    lines = purchases.select("invoice", "item").unique().with_columns(count=pl.len().over("item"))
    own = lines.filter(pl.col("item").is_in(hidden), pl.col("count") >= FEWEST_INVOICES)
    pairs = own.join(lines, on="invoice").filter(pl.col("item") != pl.col("item_right"))
    shared = pairs.group_by("item", "item_right").agg(
        cosine=pl.len() / pl.first("count_right").sqrt()
    )
    best_first = shared.sort("cosine", "item_right", descending=True)
    return {item: others[:K] for item, others in by(best_first, "item", "item_right").items()}


def ndcg(lists: Lists, targets: Lists) -> np.ndarray:
    discounts = 1 / np.log2(np.arange(K) + 2)
    return np.array(
        [
            discounts[np.flatnonzero(np.isin(lists[key], wanted))].sum()
            / discounts[: len(wanted)].sum()
            for key, wanted in targets.items()
        ]
    )


def results_of(
    model: Model, future: pl.DataFrame, hidden: list[str], together: Lists
) -> dict[str, np.ndarray]:
    of_hidden = by(future.filter(pl.col("item").is_in(hidden)), "user")
    of_others = by(future.filter(~pl.col("item").is_in(hidden)), "user")
    among_hidden = by(model.recommend_many(list(of_hidden), k=K, allow=hidden), "user")
    among_all = by(model.recommend_many(list(of_others), k=K), "user")
    return {
        "Hidden items, ranked among themselves": ndcg(among_hidden, of_hidden),
        "`similar` to a hidden item": ndcg(
            {item: model.similar(item, k=K).items for item in together}, together
        ),
        "The other items": ndcg(among_all, of_others),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("settings", nargs="*", metavar="KEY=VALUE")
    parser.add_argument("--cutoff", type=datetime.fromisoformat, default="2011-11-25")
    parser.add_argument("--text-model", default="sentence-transformers/all-MiniLM-L6-v2")
    parser.add_argument("--keep", type=Path, help="A folder in which to keep the data and stores.")
    flags = parser.parse_args()
    purchases = read_purchases()
    days = (pl.col("time") - flags.cutoff) / timedelta(days=1)
    past = purchases.filter(days.is_between(-LOG_DAYS, 0, closed="left"))
    table = past.select("item", "description").unique("item", keep="last").sort("item")
    hidden = table["item"].sample(fraction=HIDDEN_SHARE, seed=0).to_list()
    log = past.filter(~pl.col("item").is_in(hidden)).drop("invoice", "description")
    future = purchases.filter(days.is_between(0, TEST_DAYS)).join(log, on="user", how="semi")
    together = bought_together(past, hidden)

    results = []
    with tempfile.TemporaryDirectory() as scratch:
        folder = flags.keep or Path(scratch)
        log.write_parquet(folder / "log.parquet")
        table.write_parquet(folder / "items.parquet")
        words = [f"data.item_table={folder / 'items.parquet'}", *flags.settings]
        for name, settings in (
            ("words", words),
            ("text", [*words, f"data.text_model={flags.text_model}"]),
        ):
            run_shop(folder / "log.parquet", folder / name, *settings)
            model = seqrec.load("shop@latest", store=folder / name)
            results.append(results_of(model, future, hidden, together))

    print("| NDCG@10 | Cases | Words | Words and the text model | Difference, 95% interval |")
    print("|---|---|---|---|---|")
    for name, without in results[0].items():
        gains = results[1][name] - without
        error = 1.96 * gains.std() / np.sqrt(len(gains))
        means = f"{without.mean():.4f} | {results[1][name].mean():.4f}"
        print(f"| {name} | {len(gains)} | {means} | {gains.mean():+.4f} ± {error:.4f} |")
    of_hidden = by(future.filter(pl.col("item").is_in(hidden)), "user")
    rng = np.random.default_rng(0)
    at_random = [
        ndcg({user: list(rng.choice(hidden, K, False)) for user in of_hidden}, of_hidden)
        for _ in range(20)
    ]
    print(f"\n{len(hidden)} hidden items in a random order: {np.mean(at_random):.4f}")


if __name__ == "__main__":
    main()
