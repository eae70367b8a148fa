"""Test RMSE of GCMC on MovieLens. Name benchmarks to run only those."""

import resource
import sys
import tempfile
from dataclasses import dataclass
from statistics import mean

from harness import measure, public_data, verdict

FEATURES = (
    "data.user_table={data}/u.user",
    "data.item_table={data}/u.item",
    "model.share_weights=false",
)
MINI_BATCHES = (
    "train.batch_size=20000",
    "model.neighbours=100",
    "train.epochs=150",
    "train.validate_every=10",
)


@dataclass(frozen=True)
class Benchmark:
    recipe: str
    data: str
    most: float | None = None
    """The highest RMSE that meets the target."""
    lead: float = 0.0
    """Without that, how far the bias model has to be beaten."""
    settings: tuple[str, ...] = ()
    seeds: int = 1


BENCHMARKS = {
    "ml-100k": Benchmark("gcmc-ml100k", "ml-100k", 0.910, seeds=3),
    "features": Benchmark("gcmc-ml100k", "ml-100k", 0.905, settings=FEATURES, seeds=3),
    "mini-batches": Benchmark("gcmc-ml100k", "ml-100k", 0.925, settings=MINI_BATCHES),
    "default-100k": Benchmark("gcmc", "ml-100k", lead=0.02),
    "default-small": Benchmark("gcmc", "ml-latest-small"),
}


def cpu_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def run(name: str, benchmark: Benchmark, seed: int) -> tuple[float, float]:
    """In a new store. Prints a row, and returns the model's and the biases' RMSE."""
    flags = [f"--set={each}" for each in (*benchmark.settings, f"train.seed={seed}")]
    began = cpu_seconds()
    with tempfile.TemporaryDirectory() as store:
        where = ["--data", public_data(benchmark.data), "--store", store, "--json"]
        done = measure(sys.executable, "-m", "seqrec", "run", benchmark.recipe, *where, *flags)
    result = done.result
    rmse, biases = result["metrics"]["test"]["rmse"], result["baselines"]["biases"]["rmse"]
    alone = result["variants"].get("network_alone", result["metrics"]["test"])["rmse"]
    print(
        f"| {name} | {seed} | {result['metrics']['valid']['rmse']:.4f} | {rmse:.4f} | {alone:.4f} "
        f"| {biases:.4f} | {cpu_seconds() - began:.0f} s | {done.seconds:.0f} s "
        f"| {done.peak_gb:.1f} GB |",
        flush=True,
    )
    return rmse, biases


def main() -> None:
    if unknown := set(sys.argv[1:]) - set(BENCHMARKS):
        sys.exit(f"There is no benchmark {unknown.pop()}. There are: {', '.join(BENCHMARKS)}.")
    print("| Benchmark | Seed | Validation | Test | Network alone | Biases | CPU | Wall | Memory |")
    print("|---" * 9 + "|")
    verdicts = []
    for name in sys.argv[1:] or BENCHMARKS:
        benchmark = BENCHMARKS[name]
        runs = [run(name, benchmark, seed) for seed in range(benchmark.seeds)]
        rmse, biases = map(mean, zip(*runs, strict=True))
        most = benchmark.most or biases - benchmark.lead
        verdicts.append(f"{name}: {rmse:.4f} against at most {most:.4f}: {verdict(rmse <= most)}")
    print("", *verdicts, sep="\n")


if __name__ == "__main__":
    main()
