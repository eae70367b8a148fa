"""Ingest and preprocess on 10 and 100 million made-up events, in one process.

With `ray`, the smaller log on two local Ray nodes, for the share that stays with the caller.
"""

import json
import resource
import sys
import tempfile
import time
from pathlib import Path

from harness import ROOT, Measured, measure, synthetic_log, verdict

EVENTS = 10_000_000, 100_000_000
ITEMS = 1_000_000
MOST_GB = 4
MOST_FOR_TEN_TIMES_THE_EVENTS = 12
STAGES = "ingest", "preprocess"


def both_stages(data: str, ray: str | None = None) -> None:
    """What the measured process runs."""
    from seqrec.stages.run.context import Request
    from seqrec.stages.run.resources import Resources
    from seqrec.stages.runner import run_stages
    from seqrec.telemetry.console import messages

    result = {}
    with tempfile.TemporaryDirectory() as store, messages(quiet=False):
        for stage in STAGES:
            began = time.monotonic()
            run_stages(Request(data=data, store=store, run_id="bench"), Resources(ray=ray), stage)
            result[stage] = time.monotonic() - began
        result["stored_gb"] = sum(path.stat().st_size for path in Path(store).rglob("*")) / 1e9
    usage = resource.getrusage(resource.RUSAGE_SELF)
    print(json.dumps(result | {"cpu_seconds": usage.ru_utime + usage.ru_stime}))


def command(data: Path, *more: str) -> list[object]:
    return [sys.executable, __file__, "measured", data, *more]


def describe(run: Measured) -> str:
    result = run.result
    stages = ", ".join(f"{stage} {result[stage]:.0f} s" for stage in STAGES)
    return (
        f"{run.seconds:.0f} s ({stages}), {result['cpu_seconds']:.0f} s of its own CPU, "
        f"{run.peak_gb:.2f} GB at the peak, {result['stored_gb']:.2f} GB stored"
    )


def in_one_process() -> None:
    logs = [synthetic_log(events, ITEMS) for events in EVENTS]
    small, large = (measure(*command(log)) for log in logs)
    for events, run in zip(EVENTS, (small, large), strict=True):
        print(f"{events:,} events: {describe(run)}")
    ratio = large.seconds / small.seconds
    print(f"Within {MOST_GB} GB: {verdict(large.peak_gb <= MOST_GB)}")
    print(f"{ratio:.1f} times as long: {verdict(ratio <= MOST_FOR_TEN_TIMES_THE_EVENTS)}")


def on_ray() -> None:
    sys.path.append(str(ROOT / "tests" / "support"))
    from ray_nodes import ADDRESS, ray_nodes

    log = synthetic_log(EVENTS[0], ITEMS)
    print(f"One process: {describe(measure(*command(log)))}")
    with ray_nodes() as nodes:
        run = measure(*nodes.inside(*command(log, ADDRESS)), **nodes.environment)
    print(f"Two nodes: {describe(run)}")


if __name__ == "__main__":
    if sys.argv[1:2] == ["measured"]:
        both_stages(*sys.argv[2:])
    elif sys.argv[1:] == ["ray"]:
        on_ray()
    else:
        in_one_process()
