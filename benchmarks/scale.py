"""Made-up logs of growing size. Name any of `memory`, `events` and `items` to run only those."""

import sys
import tempfile
from pathlib import Path

from harness import Measured, run_seqrec, verdict
from synthetic import write_log

MOST_GB, MOST_FOR_TEN_TIMES_THE_EVENTS, MOST_FOR_TEN_TIMES_THE_ITEMS = 8, 12, 1.5
SAME_MODEL = (
    "model.width=64",
    "model.window=100",
    "model.members=1",
    "model.sparse_items=true",
    "train.batch_size=128",
    "train.epochs=1",
)


def run(events: int, items: int, *settings: str, stages: tuple[str, ...] = ("run",)) -> Measured:
    with tempfile.TemporaryDirectory() as folder:
        write_log(data := Path(folder) / "log.csv", events, items)
        return run_seqrec("hstu", *settings, data=data, stages=stages, flags=["--profile"])


def stage_seconds(run: Measured) -> str:
    return ", ".join(f"{name} {s:.0f} s" for name, s in run.result["profile"]["stages"].items())


def memory() -> None:
    large = run(20_000_000, 1_000_000, "train.epochs=1")
    result = large.result
    best = max(metrics["ndcg@10"] for metrics in result["baselines"].values())
    print(
        f"{result['data']['events']:,} events over {result['data']['items']:,} items: "
        f"{large.peak_gb:.2f} GB: {verdict(large.peak_gb < MOST_GB)}\n"
        f"{large.seconds:.0f} s ({stage_seconds(large)}); the fit's epoch "
        f"{result['train']['epoch_seconds'][0]:.0f} s; test NDCG@10 "
        f"{result['metrics']['test']['ndcg@10']:.4f}, and the best baseline's {best:.4f}"
    )


def events() -> None:
    small, large = (run(count, 50_000, *SAME_MODEL) for count in (300_000, 3_000_000))
    whole = large.seconds / small.seconds
    epochs = [each.result["train"]["epoch_seconds"][0] for each in (small, large)]
    for each, epoch in zip((small, large), epochs, strict=True):
        print(
            f"{each.result['data']['events']:,} events: {each.seconds:.0f} s "
            f"({stage_seconds(each)}); the epoch {epoch:.1f} s"
        )
    met = max(whole, epochs[1] / epochs[0]) <= MOST_FOR_TEN_TIMES_THE_EVENTS
    print(f"{whole:.1f} times the run, {epochs[1] / epochs[0]:.1f} times the epoch: {verdict(met)}")


def items() -> None:
    """Only the fit, on logs of one size, so that their updates are alike."""
    settings = (
        *SAME_MODEL,
        "train.refit_epochs=0",
        "model.blend=false",
        "train.validation_sample=64",
    )
    steps = []
    for count in (100_000, 1_000_000):
        train = run(2_000_000, count, *settings, stages=("ingest", "preprocess", "train")).result[
            "train"
        ]
        steps.append(train["epoch_seconds"][0] / train["updates"])
        print(
            f"{count:,} items, {train['parameters']:,} parameters: {steps[-1] * 1000:.0f} ms a step"
        )
    ratio = steps[1] / steps[0]
    print(f"{ratio:.2f} times the step: {verdict(ratio <= MOST_FOR_TEN_TIMES_THE_ITEMS)}")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (events, items, memory)}
    for name in sys.argv[1:] or parts:
        parts[name]()
