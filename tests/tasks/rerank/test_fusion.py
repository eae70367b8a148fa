"""Whether the attention between candidates starts, moves and learns."""

import json

import numpy as np
import pytest
import torch

from regression import fit
from seqrec.nn.jagged import Jagged
from seqrec.nn.t5 import T5, BatchBias, EncoderBlock, T5Config
from seqrec.tasks.common.trainable import BaseTrainable
from seqrec.tasks.rerank import metrics
from seqrec.tasks.rerank.config import ModelSettings
from seqrec.tasks.rerank.model.fusion_in_t5 import FusionInT5, GlobalAttention
from seqrec.tasks.rerank.model.prompts import Prompts
from seqrec.tasks.rerank.training.losses import loss_of

SHAPE = T5Config(9, 16, 2, 8, 16, 2, 1, "relu", False, 8, 20, 1e-6)


def odd_one_out(odd, size):
    """Prompts of a summary token and one of two words. Only the first has the word `odd`."""
    return Prompts([[0, 1 + odd]] + [[0, 2 - odd]] * (size - 1), np.zeros(size, np.int64))


class OddOneOut(BaseTrainable):
    """The relevant candidate is the one that differs from the rest, whichever word it has."""

    goal = metrics.GOAL
    costs = np.ones(2, np.int64)

    def __init__(self, **settings):
        self.settings = ModelSettings(dropout=0, evidence="none", **settings)
        self.training = self

    def build(self):
        t5 = T5(SHAPE, outputs=2)
        torch.nn.init.normal_(t5.embedding), torch.nn.init.normal_(t5.start)
        weights = {f"t5.{name}": tensor for name, tensor in t5.state_dict().items()}
        model = FusionInT5(self.settings, SHAPE).load(weights)
        model.start_fusions(weights)
        return model

    def collate(self, ids, rng):
        return [odd_one_out(odd, rng.integers(4, 7)) for odd in ids.tolist()]

    def losses(self, model, batch, step):
        for prompts in batch:
            grades = (np.arange(len(prompts.tokens)) == 0).astype(np.int64)
            yield loss_of("listwise", model(prompts), grades)

    def score(self, model, batch):
        raise NotImplementedError

    summarize = staticmethod(metrics.summarize)


@pytest.mark.parametrize("fusion_blocks", [0, 2])
def test_only_the_fusion_learns_what_depends_on_the_other_candidates(fusion_blocks):
    task = OddOneOut(fusion_blocks=fusion_blocks, fusion_start=0.1, fusion_rate_scale=4)
    model = fit(task, epochs=80, learning_rate=0.003).model
    # Longer lists than any that it trained on.
    scores = [model(odd_one_out(odd, 7)) for odd in (0, 1)]
    solved = sum(bool(each[0] > each[1:].max() + 1) for each in scores)
    assert solved == 2 if fusion_blocks else solved < 2


def test_a_run_chooses_the_start_and_the_rate_and_measures_the_fusion(library):
    recipe = library["result"]["recipe"]
    assert (recipe["model.fusion_start"], recipe["model.fusion_rate_scale"]) == (1, 2)
    history = json.loads(next(library["store"].rglob("training.json")).read_text())
    for epoch in history["fit"]["epochs"]:
        valid = epoch["valid"]
        assert 0 < valid["fusion_shift"] < valid["score_spread"]
        assert 0 <= valid["fusion_changes_first"] <= 1


def test_a_new_fusion_starts_as_a_share_of_its_blocks_attention():
    block, fusion = EncoderBlock(SHAPE, 0), GlobalAttention(SHAPE, 0)
    block.feed_forward = torch.nn.Identity()
    torch.nn.init.normal_(block.norm.weight)
    fusion.start_as(block, 0.25)
    x, jagged = torch.randn(5, 16), Jagged(torch.tensor([5]))
    added = block(x, jagged, BatchBias(torch.zeros(2, 9), jagged)) - x
    torch.testing.assert_close(fusion(x), added / 4)


def test_a_trained_fusion_is_kept_and_all_new_weights_have_their_own_rate():
    settings = ModelSettings(
        fusion_blocks=2, fusion_start=0.5, fusion_rate_scale=7, evidence="embedding"
    )
    model = FusionInT5(settings, SHAPE)
    given = {n: torch.randn(t.shape) for n, t in model.state_dict().items() if "ons.0" not in n}
    model.load({name: tensor.clone() for name, tensor in given.items()}).start_fusions(given)
    found = model.state_dict()
    assert torch.equal(found["fusions.0.out.weight"], given["t5.encoder.0.out.weight"] / 2)
    assert torch.equal(found["fusions.1.out.weight"], given["fusions.1.out.weight"])
    assert model.rate_scales() == {n: 7 for n in found if n.startswith(("fusions.", "evidence"))}
