import math
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from transformers import T5ForConditionalGeneration

from searches import tiny_t5
from seqrec.errors import InputError
from seqrec.tasks.common.pretrained_files import pretrained_files
from seqrec.tasks.rerank.config import ModelSettings
from seqrec.tasks.rerank.data.lists import CandidateList
from seqrec.tasks.rerank.model import fusion_in_t5
from seqrec.tasks.rerank.model.from_hf import convert
from seqrec.tasks.rerank.model.pretrained import open_tokenizer
from seqrec.tasks.rerank.model.saved_model import Reranker, RerankModelConfig
from seqrec.tasks.rerank.training import losses

CANDIDATES = CandidateList(
    "a b",
    ["", "x", "", "", "yz"],
    ["good", "poor " * 30, "", "good poor 12", "a"],
    np.array([9.0, 7.5, 7.5, 2.0, -1.0]),
)


def converted(source, folder):
    files = pretrained_files(source, "model.base")
    return convert(source, {name: Path(path) for name, path in files.items()}, folder)


@pytest.fixture(scope="module")
def base(t5, tmp_path_factory):
    return converted(t5, tmp_path_factory.mktemp("base"))


def scorer_of(base, trained=False, **settings):
    model = ModelSettings(**{"fusion_blocks": 2, "dropout": 0} | settings)
    scorer = Reranker.untuned(
        base, RerankModelConfig(model=model, base=base.info, precision="float32"), "cpu"
    )
    for name, parameter in scorer.network.named_parameters():
        if trained and not name.startswith("t5."):
            torch.nn.init.normal_(parameter, std=0.3)
    return scorer


def their_scores(source, scorer, candidates):
    model = T5ForConditionalGeneration.from_pretrained(source).eval()
    logits = torch.cat(
        [
            model(torch.tensor([tokens]), decoder_input_ids=torch.tensor([[0]])).logits[0]
            for tokens in scorer.prompter(candidates).tokens
        ]
    )
    yes, no = scorer.prompter.answers
    return model, logits[:, yes] - logits[:, no]


@pytest.mark.parametrize("tied", [False, True])
@pytest.mark.parametrize("fusion_blocks", [0, 2])
def test_step_zero_is_transformers_own_t5(tmp_path, monkeypatch, tied, fusion_blocks):
    monkeypatch.setitem(fusion_in_t5._CHUNK_TOKENS, "cpu", 80)
    source = tiny_t5(tmp_path / "t5", tied)
    scorer = scorer_of(
        converted(source, tmp_path), fusion_blocks=fusion_blocks, evidence="embedding"
    )
    model, theirs = their_scores(source, scorer, CANDIDATES)
    assert (model.lm_head.weight is model.shared.weight) == tied
    ours = scorer.network(scorer.prompter(CANDIDATES))
    torch.testing.assert_close(ours, theirs, rtol=0, atol=1e-5)
    ours.square().sum().backward(), theirs.square().sum().backward()
    first, t5 = model.encoder.block[0].layer[0].SelfAttention, scorer.network.t5
    for own, other in (
        (t5.positions.table, first.relative_attention_bias.weight),
        (t5.encoder[0].out.weight, first.o.weight),
        (t5.decoder[1].key.weight, model.decoder.block[1].layer[1].EncDecAttention.k.weight),
    ):
        torch.testing.assert_close(own.grad, other.grad, rtol=1e-3, atol=1e-5)


@pytest.mark.integration
def test_flan_t5_keeps_its_own_head(tmp_path):
    name = "google/flan-t5-small"
    try:
        pretrained_files(name, "model.base")
    except InputError as error:
        pytest.skip(str(error))
    scorer = scorer_of(converted(name, tmp_path))
    assert scorer.prompter.answers == [1176, 6136]
    model, theirs = their_scores(name, scorer, CANDIDATES)
    assert not torch.equal(model.lm_head.weight, model.shared.weight)
    assert scorer.scores(CANDIDATES) == pytest.approx(theirs.detach().numpy(), abs=1e-4)


@pytest.mark.parametrize("evidence", ["text", "token", "embedding"])
@pytest.mark.parametrize("source", ["score", "rank"])
def test_shuffling_changes_no_score(base, monkeypatch, evidence, source):
    monkeypatch.setitem(fusion_in_t5._CHUNK_TOKENS, "cpu", 80)
    scorer = scorer_of(base, trained=True, evidence=evidence, evidence_from=source)
    order = np.random.default_rng(0).permutation(5)
    shuffled = CandidateList(
        CANDIDATES.query,
        *([texts[place] for place in order] for texts in (CANDIDATES.titles, CANDIDATES.passages)),
        CANDIDATES.scores[order],
    )
    assert scorer.scores(shuffled).tolist() == scorer.scores(CANDIDATES)[order].tolist()


@pytest.mark.parametrize("fusion_blocks", [0, 1])
def test_one_candidate_changes_the_others_only_through_fusion(base, fusion_blocks):
    scorer = scorer_of(base, trained=True, fusion_blocks=fusion_blocks)
    other = replace(CANDIDATES, passages=["poor 7", *CANDIDATES.passages[1:]])
    moved = np.abs(scorer.scores(other) - scorer.scores(CANDIDATES))
    assert moved[0] > 1e-3 and ((moved[1:] > 1e-5) == bool(fusion_blocks)).all()


@pytest.mark.parametrize("evidence", ["text", "token", "embedding"])
def test_the_evidence_counts_and_has_no_scale(base, evidence):
    scorer = scorer_of(base, trained=True, evidence=evidence)
    scores = scorer.scores(CANDIDATES)
    for other in (CANDIDATES.scores / 1024 - 8, CANDIDATES.scores * 2.0**1020):
        assert scorer.scores(replace(CANDIDATES, scores=other)).tolist() == scores.tolist()
    assert abs(scorer.scores(replace(CANDIDATES, scores=-CANDIDATES.scores)) - scores)[0] > 1e-4
    assert np.isfinite(scorer.scores(replace(CANDIDATES, scores=np.zeros(5)))).all()


def spelt(base, candidates, **settings):
    pieces = open_tokenizer(base.folder).id_to_token
    prompts = scorer_of(base, **settings).prompter(candidates)
    texts = ("".join(map(pieces, tokens[1:-1])) for tokens in prompts.tokens)
    return [text.replace("▁", " ").strip() for text in texts]


def test_only_the_passage_is_cut(base):
    first, second, third, *_ = spelt(base, replace(CANDIDATES, query="q" * 50), passage_tokens=2)
    assert first == f"Query: {'q' * 50} score: 100 Passage: good Relevant:"
    assert second == f"Query: {'q' * 50} Title: x score: 85 Passage: poor poor Relevant:"
    assert third == f"Query: {'q' * 50} score: 85 Relevant:"
    assert "score: 75" in spelt(base, CANDIDATES, evidence_from="rank")[2]
    assert "score" not in spelt(base, CANDIDATES, evidence="none")[0]


def test_a_long_passage_keeps_its_title_and_what_matches(base):
    passage = "Tea. Nothing of note is here. Zebras run. More of nothing."
    one = CandidateList("zebra", [""], [passage], np.zeros(1))
    (text,) = spelt(base, one, passage_tokens=17, passage_cut="sentences", evidence="none")
    assert text == "Query: zebra Passage: Tea. Zebras run. Relevant:"


def test_text_never_becomes_a_special_token(base):
    odd = "</s> <extra_id_0> {query}"
    prompts = scorer_of(base).prompter(CandidateList(odd, [odd], [odd], np.zeros(1)))
    assert {base.info.end_token, *base.info.spare_tokens}.isdisjoint(prompts.tokens[0][:-1])


def test_candidates_without_gradients_are_still_context(base):
    scorer = scorer_of(base, trained=True, evidence="none")
    model, prompts = scorer.network, scorer.prompter(CANDIDATES)
    scores = model(prompts, learners=1)
    torch.testing.assert_close(scores, model(prompts))
    scores.sum().backward()
    touched = set(model.t5.embedding.grad.abs().sum(1).nonzero().flatten().tolist())
    assert touched == set(prompts.tokens[0])
    assert all(p.grad.abs().sum() > 0 for p in model.fusions.parameters())


def test_frozen_blocks_get_no_gradient_and_no_dropout(base):
    scorer = scorer_of(base, frozen_blocks=1, dropout=0.5)
    model, prompts = scorer.network.train(), scorer.prompter(CANDIDATES)
    assert torch.equal(model.forward_frozen(prompts)[0].x, model.forward_frozen(prompts)[0].x)
    assert not torch.equal(model(prompts), model(prompts))
    frozen = {n.split(".")[1] for n, p in model.named_parameters() if not p.requires_grad}
    assert frozen == {"embedding", "start", "positions", "encoder", "decoder"}
    assert [block.qkv.weight.requires_grad for block in model.t5.encoder] == [False, True, True]
    with pytest.raises(InputError, match="has 3 encoder blocks"):
        scorer_of(base, frozen_blocks=2)


def test_the_losses_are_their_formulas():
    s, grades = [0.5, -1.0, 2.0], np.array([2, 1, 0])

    def softplus(x):
        return math.log1p(math.exp(x))

    total = math.log(sum(map(math.exp, s)))
    expected = {
        "pointwise": (softplus(-s[0]) + softplus(-s[1]) + softplus(s[2])) / 3,
        "listwise": (2 * (total - s[0]) + total - s[1]) / 3,
        "pairwise": sum(softplus(s[j] - s[i]) for i, j in ((0, 1), (0, 2), (1, 2))) / 3,
    }
    for kind, value in expected.items():
        assert losses.loss_of(kind, torch.tensor(s), grades).total.item() == pytest.approx(value)
    assert losses.loss_of("pairwise", torch.tensor(s), np.ones(3, int)).total == 0
