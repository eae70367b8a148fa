"""What OpenNMT's trainer reports, and the options that came from it."""

import math
import re
from pathlib import Path

import polars as pl
import pytest
import sacrebleu
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from helpers import save
from phrases import SETTINGS, pairs
from processes import SEQREC
from regression import Recorder, fit
from seqrec.nn.cross_entropy import smoothed_cross_entropy
from seqrec.tasks.translate.config import DataSettings, Recipe
from seqrec.tasks.translate.data.vocabulary import Vocabulary
from seqrec.tasks.translate.metrics import TranslationScorer, moses_tokenizer
from seqrec.tasks.translate.training.trainable import TranslationTrainable
from seqrec.telemetry.prometheus import TrainingMetrics

FIGURES = ("accuracy", "cross_entropy", "perplexity")
RATES = ("source_tokens_per_second", "target_tokens_per_second")


@pytest.fixture
def trainable(counting):
    vocabulary = Vocabulary.open(next(counting["store"].rglob("served.safetensors")).parent)

    def make(architecture="transformer", loss=None, **model):
        model |= {"architecture": architecture, "width": 16, "layers": 1, "feed_forward": 16}
        recipe = Recipe(model=model | {"dropout": 0}, loss=loss or {})
        text = pairs(60).with_columns(source=pl.col("source") + " one")
        return TranslationTrainable(recipe, vocabulary, text, None, None, 20)

    return make


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_correct_targets_are_counted_across_chunks(dtype):
    states, table = (torch.randn(n, 8, dtype=dtype, requires_grad=True) for n in (1100, 30))
    targets = (states @ table.T).argmax(1)
    targets[::3] = (targets[::3] + 1) % 30
    assert smoothed_cross_entropy(states, table, targets, 0.2).correct == 1100 - 367


@pytest.mark.parametrize("architecture, loss", [("transformer", {}), ("lstm", {"truncate": 2})])
def test_an_interval_has_the_figures_of_all_its_tokens(trainable, architecture, loss):
    task, seen = trainable(architecture, loss), Recorder()
    metrics = TrainingMetrics("m", report_every=100)
    # With no rate to speak of, the last weights are those that every update saw.
    model = fit(task, [seen, metrics], epochs=1, learning_rate=1e-12).model
    pairs = task.training
    batch = pairs.collate(list(range(len(pairs.costs))))
    (decoded,) = model.teacher_forced(batch, for_loss=False)
    logits = decoded.states @ model.keys.T
    entropy = torch.nn.functional.cross_entropy(logits, decoded.targets).item()
    seconds = sum(update.seconds for update in seen.updates)
    expected = {
        "accuracy": (logits.argmax(1) == decoded.targets).double().mean().item(),
        "cross_entropy": entropy,
        "perplexity": math.exp(entropy),
        "source_tokens_per_second": len(pairs.source.tokens) / seconds,
        "target_tokens_per_second": len(pairs.target.tokens) / seconds,
    }
    sample = metrics._registry.get_sample_value
    found = {n: sample("seqrec_train_statistic", {"model": "m", "name": n}) for n in expected}
    assert len(seen.updates) > 1 and found == pytest.approx(expected, rel=1e-4)


def test_the_log_and_the_curves_have_each_interval_summed_over_the_workers(cli, start):
    data = save(pairs(200).with_columns(source=pl.col("source") + " one"), Path("p.csv"))
    given = SETTINGS | {"train.max_updates": 7, "train.report_every": 3, "train.microbatches": 2}
    given |= {"train.distill.imbalance_parts": 2, "data.moses_language": "de", "data.ter": True}
    curves = []
    for workers in (2, 1):
        command = ["run", "transformer", "--data", data, "--store", f"s{workers}", "--json"]
        command += ["--workers", workers, *(f"--set={k}={v}" for k, v in given.items())]
        done = cli(*command) if workers == 1 else start(*SEQREC, *command).result()
        (folder,) = Path(f"s{workers}").glob("runs/*/tensorboard/fit")
        events = EventAccumulator(str(folder)).Reload()
        curve = {n: events.Scalars(f"train/{n}") for n in FIGURES + RATES}
        assert all([point.step for point in points] == [3, 6, 7] for points in curve.values())
        curves.append({n: [point.value for point in points] for n, points in curve.items()})
    two, one = curves
    for name in FIGURES + RATES:
        logged = [float(value) for value in re.findall(rf"(?:train|,) {name} ([\d.]+)", done.err)]
        assert logged == pytest.approx(one[name], rel=1e-5, abs=0.6 if name in RATES else 1e-4)
    for name in FIGURES:
        assert two[name] == pytest.approx(one[name], rel=1e-3)
    ratios = [[s / t for s, t in zip(*map(each.get, RATES), strict=True)] for each in curves]
    assert ratios[0] == pytest.approx(ratios[1], rel=1e-5) and min(ratios[0]) > 1
    assert {"bleu_tokenized", "ter"} <= done.json["metrics"]["test"].keys()
    assert len(done.json["train"]["last_epoch_losses"]) == 2


def test_tokenized_bleu_and_ter_are_sacrebleus_on_any_rows():
    texts = pl.Series(["Ein T-Shirt, mit „Hund“.", "Die Nummer 10.", "Mann & Frau's Hut ist rot"])
    references = pl.Series(['Ein T-Shirt, mit "Hund"!', "die Nummer 10.", "Mann & Frau's Hut"])
    found = ["ein t-shirt , mit &quot; hund &quot; .", "die nummer 10."]
    wanted = ["ein t-shirt , mit &quot; hund &quot; !", "die nummer 10."]
    assert list(map(moses_tokenizer("de"), texts[:2])) == found
    scorer = TranslationScorer(DataSettings(moses_language="de", ter=True))
    metrics = scorer.summarize(scorer.text_rows(texts, references)[:2])
    bleu = sacrebleu.corpus_bleu(found, [wanted], tokenize="none", force=True)
    ter = sacrebleu.corpus_ter(list(texts[:2]), [list(references[:2])])
    assert (metrics["bleu_tokenized"], metrics["ter"]) == pytest.approx((bleu.score, ter.score))
    assert {goal.metric for goal in scorer.criteria if not goal.higher_is_better} == {
        "ter",
        "perplexity",
    }


@pytest.mark.parametrize(
    "architecture, part, still",
    [
        ("transformer", "encoder", {"encoder", "encoder_norm"}),
        ("transformer", "decoder", {"decoder", "norm"}),
        ("lstm", "encoder", {"encoder"}),
        ("decoder_only", "embeddings", {"embeddings"}),
    ],
)
def test_a_frozen_part_keeps_its_weights_and_the_rest_learns(trainable, architecture, part, still):
    task = trainable(architecture, frozen=part)
    task._start = before = task.build().state_dict()
    after = fit(task, epochs=1, weight_decay=0.1).model.state_dict()
    for name, weights in before.items():
        assert torch.equal(weights, after[name]) == (name.partition(".")[0] in still), name


def test_a_uniform_start_reaches_every_weight(trainable):
    for weights in trainable("lstm", uniform_start=0.01).build().parameters():
        assert 0.005 < weights.abs().max() <= 0.01
