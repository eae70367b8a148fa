"""Fusion-in-T5 on SciFact. Name `speed` or `quality` to run only that."""

import sys
import tempfile
import time
from statistics import median

import numpy as np
import torch
from torch.nn.utils.rnn import pad_sequence
from transformers import T5ForConditionalGeneration

from harness import measure, public_data, run_seqrec, verdict
from seqrec.nn.devices import has_bfloat16
from seqrec.stages.run.context import Request, open_run
from seqrec.tasks.rerank.config import ModelSettings
from seqrec.tasks.rerank.model.saved_model import Reranker, RerankModelConfig
from seqrec.tasks.rerank.preprocess import PreparedQueries

RECIPE, LEAST_NDCG, LEAST_SPEED_UP = "fit5-scifact", 0.74, 2
QUERIES_TIMED = 10


def quality() -> None:
    run = run_seqrec(RECIPE, data=public_data("scifact"))
    result, ndcg = run.result, run.result["metrics"]["test"]["ndcg@10"]
    print("| | nDCG@10 | MRR@10 | MAP | Recall@10 |\n|---|---|---|---|---|")
    for name, metrics in (
        {"model": result["metrics"]["test"]} | result["variants"] | result["baselines"]
    ).items():
        cells = (f"{metrics[key]:.4f}" for key in ("ndcg@10", "mrr@10", "map", "recall@10"))
        print(f"| {name} | {' | '.join(cells)} |")
    print(
        f"\n{result['verdict']['detail']} Validation {result['metrics']['valid']['ndcg@10']:.4f}. "
        f"{run.seconds:.0f} s, {run.peak_gb:.1f} GB: {verdict(ndcg >= LEAST_NDCG)}\n"
    )


@torch.no_grad()
def side_by_side(prepared: PreparedQueries, settings: ModelSettings, precision: str) -> None:
    """The two take turns. Only ours is timed with the making of its tokens."""
    base, queries = prepared.base, prepared.split("test")
    described = RerankModelConfig(model=settings, base=base.info, precision=precision)
    scorer = Reranker.untuned(base, described, "cpu")
    yes, no = scorer.prompter.answers
    peer = T5ForConditionalGeneration.from_pretrained(settings.base, dtype=precision).eval()
    seconds, tokens, apart = [], 0, 0.0
    for index in range(1 + QUERIES_TIMED):
        candidates = queries.candidates(index, settings.depth)
        rows = list(map(torch.tensor, scorer.prompter(candidates).tokens))
        ids, mask = (
            pad_sequence(r, batch_first=True) for r in (rows, list(map(torch.ones_like, rows)))
        )
        began = time.monotonic()
        ours = scorer.scores(candidates)
        between = time.monotonic()
        logits = peer(ids, mask, torch.zeros_like(ids[:, :1]), use_cache=False).logits[:, 0].float()
        seconds.append((between - began, time.monotonic() - between))
        apart = max(apart, np.abs(ours - (logits[:, yes] - logits[:, no]).numpy()).max())
        tokens += int(mask.sum()) * (index > 0)
    own, theirs = np.sum(seconds[1:], 0)
    ratio = median(b / a for a, b in seconds[1:])
    print(
        f"| {settings.passage_tokens} | {precision} | {tokens / own:,.0f} | {tokens / theirs:,.0f} "
        f"| {ratio:.2f}: {verdict(ratio >= LEAST_SPEED_UP)} | {apart:.1g} |",
        flush=True,
    )


def speed() -> None:
    with tempfile.TemporaryDirectory() as store:
        for stage in ("ingest", "preprocess"):
            where = ["--data", public_data("scifact"), "--store", store, "--run-id=bench", "--json"]
            measure(sys.executable, "-m", "seqrec", stage, RECIPE, *where)
        run = open_run(Request(store=store, run_id="bench"), may_start=False)
        prepared, own = (
            PreparedQueries(run.artifact("preprocess").folder, run.recipe.data),
            run.recipe.model,
        )
        print("| Passage tokens | Precision | Tokens a second | transformers | Ratio | Apart |")
        print("|---" * 6 + "|")
        for settings in (
            own,
            own.model_copy(update={"passage_tokens": 450, "passage_cut": "start"}),
        ):
            for precision in ["float32", "bfloat16"][: 1 + has_bfloat16(torch.device("cpu"))]:
                side_by_side(prepared, settings, precision)


if __name__ == "__main__":
    parts = {part.__name__: part for part in (speed, quality)}
    for name in sys.argv[1:] or parts:
        parts[name]()
