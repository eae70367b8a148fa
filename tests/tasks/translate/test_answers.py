import math
from dataclasses import replace
from itertools import chain
from pathlib import Path

import polars as pl
import pytest
import sacrebleu
import torch
from fastapi.testclient import TestClient
from torch.nn import functional as F

import seqrec
from phrases import pairs
from seqrec.serving.http.app import make_app
from seqrec.serving.http.metrics import ServerMetrics
from seqrec.serving.http.schemas import Limits
from seqrec.store.locations import local_path
from seqrec.tasks.translate.config import DataSettings, DecodeSettings
from seqrec.tasks.translate.data.vocabulary import END
from seqrec.tasks.translate.metrics import TranslationScorer
from seqrec.tasks.translate.model.translator import segments
from tiny_networks import batch_of


@pytest.fixture
def model(counting):
    return seqrec.load("m", counting["store"])


@pytest.fixture
def translator(model):
    return model._loaded.predictor._translator


@pytest.fixture
def predict(cli, counting):
    def call(text, *flags):
        Path("in.txt").write_bytes(text.encode())
        return cli("predict", "m", "--input=in.txt", "--store", counting["store"], *flags)

    return call


def by_sacrebleu(texts, references):
    return {
        "bleu": sacrebleu.corpus_bleu(texts, [references]).score,
        "bleu_lowercase": sacrebleu.corpus_bleu(texts, [references], lowercase=True).score,
        "chrf": sacrebleu.corpus_chrf(texts, [references]).score,
    }


def test_any_choice_of_rows_is_scored_as_sacrebleu_scores_it():
    texts = pl.Series(["The cat sat on a mat.", "", "ein Hund läuft über das Gras", "a b c d e"])
    references = pl.Series(["the cat sat on the mat.", "Ja", "Ein Hund läuft über das Feld.", "a"])
    scorer = TranslationScorer(DataSettings())
    for ids in ([0, 1, 2, 3], [2, 2, 0], [1]):
        expected = by_sacrebleu(texts[ids].to_list(), references[ids].to_list())
        assert scorer.summarize(scorer.text_rows(texts, references)[ids]) == pytest.approx(expected)


def test_the_test_figures_are_those_of_what_predict_writes(counting, predict):
    result, (sources, targets) = counting["result"], map(list, counting["test"])
    expected = by_sacrebleu(predict("\n".join(sources)).out.splitlines(), targets)
    assert {name: result["metrics"]["test"][name] for name in expected} == pytest.approx(expected)
    assert result["baselines"] == {"copy_source": pytest.approx(by_sacrebleu(sources, targets))}
    assert expected["bleu"] > 60 and result["promoted"]
    signature = f"nrefs:1|case:lc|eff:no|tok:13a|smooth:exp|version:{sacrebleu.__version__}"
    assert signature in local_path(result["report"]).read_text()


@torch.no_grad()
def test_perplexity_and_accuracy_are_by_token_and_without_smoothing(counting, translator):
    network, logits, tokens = translator.network, [], []
    for source, target in map(translator.vocabulary.pieces, counting["test"].rows()):
        (decoded,) = network.teacher_forced(batch_of([source], [target]))
        logits.append(decoded.states @ network.keys.T), tokens.extend([*target, END])
    logits, tokens, test = (
        torch.cat(logits),
        torch.tensor(tokens),
        counting["result"]["metrics"]["test"],
    )
    assert test["perplexity"] == pytest.approx(math.exp(F.cross_entropy(logits, tokens)), rel=1e-5)
    assert test["accuracy"] == pytest.approx((logits.argmax(1) == tokens).float().mean().item())


def test_predict_writes_a_line_for_each_line_in_order(predict, model):
    first, second = pairs()["source"][:2]
    odd = "🐕\u2028\x0c\r<unk>"
    outcome = predict(f"\n{first}\r\n \t\n{odd}\n{second}\n\n", "--output=out.de")
    assert outcome.code == 0 and "Wrote 6 rows" in outcome.out
    written = Path("out.de").read_bytes().decode()
    alone = [model.predict([{"source": each}])["translation"][0] for each in (first, odd, second)]
    assert written == "\n{}\n\n{}\n{}\n\n".format(*alone) and all(alone) and alone[0] != alone[2]
    assert predict("").out == "" and predict("\n").out == "\n"
    for suffix in ("parquet", "csv", "tsv"):
        predict("one\n", f"--output=out.{suffix}").refused("plain text")


def test_a_long_line_is_translated_in_parts_and_that_is_said(predict, translator):
    text = pairs().filter(pl.col("source").str.count_matches(" ") == 5)[:40]
    outcome = predict(" ".join(text["source"]))
    parts = translator.translate(text["source"])["translation"]
    assert outcome.out == " ".join(parts) + "\n" and "1 line(s) are longer" in outcome.err


@pytest.mark.parametrize("line", ["x" * 100, "one two. three four! " * 9, "seven " * 13 + "🐕" * 9])
def test_no_part_of_a_long_line_is_lost(translator, line):
    vocabulary, line = translator.vocabulary, line.strip()
    cut = segments(line, vocabulary, 6)
    assert [*chain(*cut)] == vocabulary.pieces([line])[0] and all(
        0 < len(each) <= 6 for each in cut
    )
    if "!" in line:
        assert vocabulary.decode(cut).to_list() == ["one two.", "three four!"] * 9


def test_a_translation_that_meets_its_limit_is_flagged(translator):
    line = pairs()["source"][:1]
    assert translator.translate(line)["cut_off"].to_list() == [False]
    # With nothing to score END by, it is never the best piece.
    translator.network.output = torch.nn.Parameter(translator.network.embeddings.clone())
    translator.network.output.data[END] = 0
    endless = replace(translator, decode=DecodeSettings(beam=1))
    assert endless.translate(line)["cut_off"].to_list() == [True]


def test_the_command_python_and_the_server_agree(predict, model, cli, counting):
    inputs = [{"source": text} for text in ("one two three four", "", "007")]
    outputs = model.predict(inputs)
    assert predict("one two three four\n\n007", "--json").json["outputs"] == outputs.to_dicts()
    limits = Limits(2**20, 100, 100, 8, inputs=20)
    client = TestClient(make_app(lambda: model._loaded, bool, limits, None, ServerMetrics("m")))
    reply = client.post("/v1/predict", json={"inputs": inputs}).json()
    assert reply == {"outputs": outputs.drop("model_version").to_dicts(), "model_version": 1}
    assert client.post("/v1/predict", json={"inputs": []}).json()["outputs"] == []
    refused = client.post("/v1/predict", json={"inputs": [{"text": "one"}]})
    assert refused.status_code == 422 and "Input 1 has no source" in refused.text
    cli("recommend", "m", "--user=1", "--store", counting["store"]).refused("seqrec predict")
