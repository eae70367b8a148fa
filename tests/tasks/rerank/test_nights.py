import shutil
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import numpy as np
import pytest
import torch

import seqrec
from searches import lists, tiny_t5, write_lists
from seqrec.errors import InputError
from seqrec.stages.run.context import Request, open_run
from seqrec.tasks.rerank.config import LossSettings

BRIEF = {"train.epochs": 1}


def weights(name):
    return seqrec.load(f"{name}@latest")._loaded.predictor._reranker.network.state_dict()


def test_a_saved_model_is_still_transformers_t5_and_needs_no_base(train, t5):
    from transformers import AutoTokenizer, T5ForConditionalGeneration

    base = shutil.copytree(t5, "copy")
    unchanged = {"train.learning_rate": 1e-30, "model.fusion_blocks": 0, "model.mix": False}
    train(write_lists(lists(12), "a.jsonl"), **{"model.base": "copy"} | unchanged | BRIEF)
    shutil.rmtree(base)
    asked = {"qid": 1, "query": "ab", "candidates": [{"did": 1, "doc": "good 5", "score": 3}]}
    ((ranked,),) = seqrec.load("m@latest").predict([asked])["candidates"]
    tokenizer = AutoTokenizer.from_pretrained(t5)
    tokens = tokenizer("<pad> Query: ab score: 100 Passage: good 5 Relevant:").input_ids
    model = T5ForConditionalGeneration.from_pretrained(t5).eval()
    logits = model(torch.tensor([tokens]), decoder_input_ids=torch.tensor([[0]])).logits[0, 0]
    yes, no = logits[tokenizer.convert_tokens_to_ids(["▁true", "▁false"])].tolist()
    assert ranked["score"] == pytest.approx(yes - no, abs=1e-5)


def test_the_baselines_need_no_other_call_before_them(library):
    shutil.copytree(library["store"], "seqrec-store")
    run = open_run(Request(run_id=library["result"]["run_id"]), may_start=False)
    evaluation = run.task.evaluation(run.artifact("preprocess").folder, run.recipe)
    assert list(evaluation.baselines()) == ["first_stage"]
    (untuned,) = evaluation.pretrained_baselines(run.artifact("train").folder, "cpu").values()
    assert len(evaluation.rows(untuned, "valid", np.arange(1))) == 1


def test_keeping_the_frozen_blocks_outputs_changes_no_bit(train):
    data = write_lists(lists(16), "a.jsonl")
    settings = {"model.frozen_blocks": 2, "loss.gradient_candidates": 2, "loss.kind": "pairwise"}
    train(data, "kept", **settings)
    kept = weights("kept")
    shutil.rmtree("seqrec-store")
    train(data, "not", **settings, **{"model.frozen_cache_gb": 0})
    torch.testing.assert_close(kept, weights("not"), rtol=0, atol=0)


def test_a_training_list_is_cut_to_the_relevant_and_the_highest_ranked(library):
    shutil.copytree(library["store"], "seqrec-store")
    run = open_run(Request(run_id=library["result"]["run_id"]), may_start=False)
    training = run.task.training(run.artifact("preprocess").folder, run.recipe)
    recipe = run.recipe.choose(training.sizes())
    short = recipe.model_copy(update={"loss": LossSettings(candidates=3)})
    whole, cut = training.fit(recipe), training.fit(short)

    def prompts(dataset):
        examples = dataset.collate(np.arange(len(dataset.costs)), np.random.default_rng(0))
        return [(each.prompts.tokens, each.grades.tolist()) for each in examples]

    assert prompts(cut.training) == [(t[:3], [1, 0, 0]) for t, _ in prompts(whole.training)]
    assert prompts(cut.validation) == prompts(whole.validation)
    assert (cut.training.costs < whole.training.costs).all()


@pytest.mark.parametrize(
    "settings",
    [
        {"train.precision": "bfloat16", "loss.kind": "pointwise", "model.evidence": "token"},
        {"train.precision": "float16", "loss.kind": "pairwise", "model.evidence": "embedding"},
        {"loss.candidates": 3, "loss.kind": "listwise"},
        {"train.optimizer": "adafactor", "train.activation_checkpointing": True},
        {"train.distill.teachers": 1, "train.distill.alpha": 0.5, "model.frozen_blocks": 1},
    ],
    ids=str,
)
def test_it_learns_under(train, settings):
    result = train(write_lists(lists(40), "a.jsonl"), **settings)
    assert result["metrics"]["valid"]["ndcg@10"] > 0.9


def test_the_gate_holds_what_is_no_better_than_its_first_stage(train):
    perfect = lists(30)
    for each in (candidate for query in perfect for candidate in query["candidates"]):
        each |= {"score": each["label"], "doc": "poor"}
    result = train(
        write_lists(perfect, "a.jsonl"), **{"model.mix": False, "model.evidence": "none"}
    )
    assert not result["promoted"] and "not clearly better than first_stage" in result["reason"]


def test_a_second_phase_goes_on_from_a_registered_model(train, tmp_path):
    data = write_lists(lists(), "a.jsonl")
    train(data, "first", **{"model.evidence": "none", "model.fusion_blocks": 0})
    still = {"train.start_from": "first", "train.learning_rate": 1e-30} | BRIEF
    result = train(data, "second", **still, **{"model.evidence": "embedding"})
    assert result["recipe"]["train.start_from"] == "first@1"
    first, second = weights("first"), weights("second")
    torch.testing.assert_close({name: second[name] for name in first}, first)
    assert "evidence" in second and result["metrics"]["valid"]["ndcg@10"] > 0.95
    for change, message in (
        ({"data.split_seed": 1}, "may have trained on queries that this run holds out"),
        ({"model.base": tiny_t5(tmp_path / "other", seed=1)}, "had other files"),
        ({"train.start_from": "first@9"}, "has no version or alias '9'"),
    ):
        with pytest.raises(InputError, match=message):
            train(data, "third", **still | change)


def test_the_next_night_starts_warm_and_meets_the_champion(train, cli):
    write_lists(lists(), "data/train.1.jsonl")
    write_lists(lists(25, prefix="t") + lists(2), "data/test.jsonl")
    first = train("data", **{"train.warm_start": True})
    assert first["promoted"] and first["split"]["train"]["left_out_as_held_out_too"] == 2
    write_lists(lists(8, seed=1), "data/train.2.jsonl")
    second = train("data", **{"train.warm_start": True})
    assert second["promoted"] and second["train"]["start"]["from_version"] == 1
    assert second["champion"]["examples"] == 27
    assert "gate.require_new_events" in train("data", **BRIEF)["reason"]
    write_lists(lists(5, seed=2) + lists(8, seed=1), "new.jsonl")
    assert (
        cli("models", "compare", "m@1", "m@2", "--data=new.jsonl", "--json").json["examples"] == 5
    )


@pytest.mark.parametrize(
    "spoil, message",
    [
        (lambda folder: shutil.rmtree(folder), "which is no folder"),
        (lambda folder: (folder / "model.safetensors").unlink(), "has no weights"),
        (lambda folder: (folder / "model.safetensors").write_text("?"), "cannot be loaded as a T5"),
        (lambda folder: (folder / "config.json").write_text('{"model_type": "bert"}'), "is a bert"),
    ],
)
def test_a_base_that_cannot_be_used_is_explained(train, t5, tmp_path, spoil, message):
    spoil(Path(shutil.copytree(t5, "copy")))
    with pytest.raises(InputError, match=message):
        train(write_lists(lists(12), "a.jsonl"), **{"model.base": str(tmp_path / "copy")})


def test_a_model_that_the_hub_does_not_have_is_explained(train, monkeypatch):
    class Hub(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_error(404)

    with HTTPServer(("127.0.0.1", 0), Hub) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        monkeypatch.setattr(
            "huggingface_hub.constants.ENDPOINT", f"http://127.0.0.1:{server.server_port}"
        )
        try:
            with pytest.raises(InputError, match=r"nobody/t5 .* cannot be fetched .*404"):
                train(write_lists(lists(12), "a.jsonl"), **{"model.base": "nobody/t5"})
        finally:
            server.shutdown()


@pytest.mark.integration
def test_the_data_and_the_base_may_be_in_s3(train, t5, s3, bucket):
    for path in (*Path(t5).iterdir(), write_lists(lists(12), "train.jsonl")):
        s3.upload_file(
            str(path), bucket, f"{'data' if path.suffix == '.jsonl' else 't5'}/{path.name}"
        )
    remote = train(f"s3://{bucket}/data", "a", **{"model.base": f"s3://{bucket}/t5"} | BRIEF)
    assert remote["metrics"] == train("train.jsonl", "b", **BRIEF)["metrics"]
    torch.testing.assert_close(weights("a"), weights("b"), rtol=0, atol=0)
