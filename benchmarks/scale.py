"""Made-up logs of growing size. Name `events` or `items` to run only that."""

import sys

from harness import Measured, run_seqrec, synthetic_log, verdict

MOST_FOR_TEN_TIMES_THE_EVENTS = 12
MOST_FOR_TEN_TIMES_THE_ITEMS = 1.5
SAME_MODEL = (
    "model.width=64",
    "model.window=100",
    "model.members=1",
    "model.sparse_items=true",
    "train.batch_size=128",
    "train.epochs=1",
)


def run(events: int, items: int, *settings: str, stages: tuple[str, ...] = ("run",)) -> Measured:
    data = synthetic_log(events, items)
    return run_seqrec("hstu", *settings, data=data, stages=stages, flags=["--profile"])


def stage_seconds(run: Measured) -> str:
    return ", ".join(f"{name} {s:.0f} s" for name, s in run.result["profile"]["stages"].items())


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
    parts = {part.__name__: part for part in (events, items)}
    for name in sys.argv[1:] or parts:
        parts[name]()
