"""The long trials of the published methods: hours each, on one core.

Settings and epochs are chosen on validation, and each arm then runs with several seeds. The same
command takes a stopped trial up again. After a change to seqrec, delete its folder.
"""

import argparse
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from statistics import mean

from harness import ROOT, ml1m, public_data, verdict
from paired_runs import Arm, Outcome, Trial, span, spread, student_span
from seqrec.contracts import Goal
from seqrec.tasks.rating import metrics as rating_metrics
from seqrec.tasks.translate.config import DataSettings
from seqrec.tasks.translate.metrics import TranslationScorer
from synthetic import write_ratings

NDCG = Goal("ndcg@10")
LEAVE_ONE_OUT = ("data.split=leave_one_out",)
LARGE_RATINGS = 10_000_000
# COKD's authors give it less dropout than plain training, so each arm chooses its own.
DROPOUTS = [(f"model.dropout={rate}",) for rate in (0.1, 0.2, 0.3)]
TAUGHT = [(*rate, f"train.distill.alpha={alpha}") for rate in DROPOUTS[:2] for alpha in (0.5, 0.95)]


def print_target(trial: Trial, runs: Sequence[Outcome], target: float) -> None:
    metric = trial.goal.metric
    found = mean(run.metric("test", metric) for run in runs)
    met = trial.goal.gain({metric: found}, over={metric: target}) >= 0
    print(f"{metric} is {found:.4f}, against a target of {target}: {verdict(met)}\n")


def hstu_large(trial: Trial) -> None:
    runs = trial.run_seeds(Arm("hstu-large-paper", ml1m()))
    trial.compare({"hstu-large-paper": runs})
    print_target(trial, runs, 0.2164)


def sasrec(trial: Trial) -> None:
    trial.compare({"sasrec": trial.run_seeds(Arm("sasrec", ml1m(), LEAVE_ONE_OUT))})


def mixture(trial: Trial) -> None:
    """A mixture's epoch takes ten times as long, so both arms have a short, steep schedule."""
    short = "train.epochs=12", "train.validate_every=12", "train.batch_size=32"
    rate = "train.learning_rate=0.006", "train.schedule=linear", "train.warmup_updates=100"
    plain = Arm("hstu-paper", ml1m(), (*short, *rate))
    mixed = plain.plus("model.head=mixture")
    trial.compare({"dot product": trial.run_seeds(plain), "mixture": trial.run_seeds(mixed)})


def fusion(trial: Trial) -> None:
    """On SciFact, and then the same models on TREC DL19, of which they have seen nothing.

    Six runs of the whole recipe would take five hours, so these have shorter lists and one epoch.
    """
    shorter = "model.depth=10", "loss.candidates=6", "train.epochs=1", "train.batch_size=2"
    recipe = Arm("fit5-scifact", public_data("scifact"), shorter)
    fused = trial.run_seeds(recipe.plus("model.fusion_blocks=3"))
    plain = trial.run_seeds(recipe.plus("model.fusion_blocks=0"))
    arms = {"without fusion": plain, "with fusion": fused}
    trial.compare(arms)
    kept = [run.training.fit.epochs[run.training.fit.kept_epoch - 1].valid or {} for run in fused]
    for name in ("fusion_shift", "score_spread", "fusion_changes_first"):
        print(f"{name}: {spread([figures[name] for figures in kept])}")
    best = max(arms, key=lambda arm: mean(run.metric("valid", NDCG.metric) for run in arms[arm]))
    print(f"\nValidation chooses the model {best}.\n")
    print("| TREC DL19, nDCG@10 | With fusion | Without | Gain, paired over queries |")
    print("|---" * 4 + "|")
    for seed, pair in enumerate(zip(fused, plain, strict=True)):
        models = [f"{run.name}@1" for run in pair]
        found = trial.seqrec(
            "models", "compare", *models, "--data", public_data("trec-dl19")
        ).result
        cells = " | ".join(f"{found['metrics'][model][NDCG.metric]:.4f}" for model in models)
        print(f"| Seed {seed} | {cells} | {found['gain']:+.4f} ({span(found['gain_interval'])}) |")


def gcmc(trial: Trial) -> None:
    trial = replace(trial, goal=rating_metrics.GOAL)
    recipe = Arm("gcmc-ml1m", public_data("ml-1m"))
    shorter = "train.epochs=400", "train.plateau_patience=2", "train.patience=5"
    runs = trial.run_seeds(trial.choose(recipe, [(), shorter]))
    trial.compare({"gcmc-ml1m": runs}, rating_metrics.summarize)
    print_target(trial, runs, 0.832)


def gcmc_large(trial: Trial) -> None:
    """The sizes that `auto` gives many ratings. Time and memory are those of the last attempt."""
    path = trial.folder / f"ratings-{LARGE_RATINGS}.parquet"
    if not path.exists():
        write_ratings(path.with_suffix(".part"), LARGE_RATINGS)
        path.with_suffix(".part").rename(path)
    run = trial.run(Arm("gcmc", path), 0)
    done = run.measured
    print(
        f"{LARGE_RATINGS:,} ratings: {done.cpu_seconds / 60:.1f} minutes of CPU and "
        f"{done.peak_gb:.1f} GB, for an RMSE of {run.metric('test', 'rmse'):.4f} "
        f"({span(done.result['intervals']['test']['rmse'])}), where the biases have "
        f"{done.result['baselines']['biases']['rmse']:.4f}"
    )


def compare_translations(trial: Trial, arms: dict[str, list[Outcome]]) -> None:
    """A run keeps its translations, and BLEU needs their counts."""
    scorer = TranslationScorer(DataSettings(moses_language="de"))

    def counted(run: Outcome) -> Outcome:
        texts = run.test_rows
        return replace(run, test_rows=scorer.text_rows(texts["translation"], texts["target"]))

    trial.compare({arm: list(map(counted, runs)) for arm, runs in arms.items()}, scorer.summarize)


def multi30k(trial: Trial) -> None:
    trial = replace(trial, goal=Goal("bleu_tokenized"))
    runs = trial.run_seeds(Arm("transformer-multi30k", public_data("multi30k")))
    compare_translations(trial, {"transformer-multi30k": runs})
    print_target(trial, runs, 41.02)


def cokd(trial: Trial, recipe: Arm, compare: Callable[[dict[str, list[Outcome]]], None]) -> None:
    """Equal time is measured on the first seed's runs, so keep the machine's load even.

    The recipe's rate must not fall to zero, which would itself hide the imbalance.
    """
    recipe = recipe.plus("train.distill.imbalance_parts=10")
    tuned = trial.choose(recipe, DROPOUTS)
    plain = trial.run_seeds(tuned)
    taught = trial.run_seeds(trial.choose(recipe.plus("train.distill.teachers=1"), TAUGHT))
    slower = taught[0].fit_seconds / plain[0].fit_seconds
    epochs = max(1, round(slower * len(plain[0].training.fit.epochs)))
    longer = replace(trial, overrides=(*trial.overrides, f"train.epochs={epochs}"))
    # More epochs overfit more, so they have no use for less dropout.
    no_lower = DROPOUTS[DROPOUTS.index(tuned.settings[-1:]) :]
    arms = {
        "plain, equal updates": plain,
        "COKD": taught,
        "plain, equal time": longer.run_seeds(longer.choose(recipe, no_lower)),
    }
    print("An arm has converged if its kept epochs are well before its last.")
    compare(arms)
    compare({arm: arms[arm] for arm in ("plain, equal time", "COKD")})
    print("| | The loss on each part of the last epoch | First less last | Over seeds |")
    print("|---" * 4 + "|")
    for arm, runs in arms.items():
        losses = [run.training.last_epoch_losses for run in runs]
        parts = " ".join(f"{mean(part):.3f}" for part in zip(*losses, strict=False))
        gaps = [each[0] - each[-1] for each in losses]
        print(f"| {arm} | {parts} | {mean(gaps):+.4f} | {student_span(gaps)} |")


def cokd_multi30k(trial: Trial) -> None:
    """So few pairs, and so small a model, that a run converges in minutes."""
    trial = replace(trial, goal=Goal("bleu"))
    small = (
        *("train.max_examples=2000", "data.vocabulary=2000", "data.moses_language="),
        *("model.layers=2", "model.width=64", "model.feed_forward=128"),
        *("train.epochs=150", "train.batch_tokens=1024", "train.validate_every=10"),
        *("train.learning_rate=0.008", "train.schedule=inverse_sqrt", "train.warmup_updates=200"),
        "train.average_last=1",
    )
    recipe = Arm("transformer-multi30k", public_data("multi30k"), small)
    cokd(trial, recipe, partial(compare_translations, trial))


def cokd_ml100k(trial: Trial) -> None:
    settings = "data.header=user,item,rating,time", "train.batch_size=32"
    cokd(trial, Arm("hstu-paper", public_data("ml-100k/u.data"), settings), trial.compare)


TRIALS = {
    each.__name__.replace("_", "-"): each
    for each in (
        *(hstu_large, sasrec, mixture, fusion, gcmc, gcmc_large),
        *(multi30k, cokd_multi30k, cokd_ml100k),
    )
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("trial", choices=TRIALS)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--folder", type=Path, default=ROOT / "build" / "trials")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    arguments = parser.parse_args()
    arguments.folder.mkdir(parents=True, exist_ok=True)
    trial = Trial(arguments.folder.resolve(), arguments.seeds, tuple(arguments.set), NDCG)
    TRIALS[arguments.trial](trial)


if __name__ == "__main__":
    main()
