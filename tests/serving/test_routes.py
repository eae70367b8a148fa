"""The HTTP routes: what they refuse, the token and batching."""

import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest
from fastapi.exceptions import RequestValidationError

from helpers import DAY, START
from seqrec.contracts import Answer, Ask, LiveEvent
from seqrec.tables.parsing.times import parse_time


@pytest.mark.parametrize(
    "body, status, words",
    [
        ({}, 422, "a user, a session or a history"),
        ({"user": "a", "k": 0}, 422, "k:"),
        ({"user": "a", "k": 201}, 422, "up to 200"),
        ({"user": "a", "top": 3}, 422, "top:"),
        ({"history": ["a"] * 21}, 422, "up to 20"),
        ({"history": "a,b"}, 422, "history:"),
        ({"user": "a", "as_of": "soon"}, 422, "not a clear time"),
        ({"user": "a", "where": "colour = red"}, 422, "no column 'colour'"),
        ({"user": "a", "where": "__import__('os')"}, 422, "no condition"),
        ({"user": "a", "where": " or ".join(["stock > 2020-01-01"] * 5)}, 422, "up to 4 times"),
        (
            {"user": "a", "boosts": [{"where": "stock > 2020-01-01", "factor": 2}] * 5},
            422,
            "4 times",
        ),
        ({"user": "a", "boosts": [{"where": "stock > 0", "factor": 0}]}, 422, "boosts[0]: factor:"),
        ({"context": {"device": "phone"}}, 422, "context"),
        ({"user": "a", "pins": {"i1": 0}}, 422, "pins: i1:"),
        ({"user": "a", "deny": ["a"] * 2000}, 413, "5,000 bytes"),
        (b'{"user": "\\ud800"}', 422, "user:"),
        (b'{"user": "a", "as_of": NaN}', 422, "not a clear time"),
        (b'{"user": ', 400, "JSON"),
        (b"[" * 4000, 400, ""),
        (iter([b" " * 3000] * 2), 413, "5,000 bytes"),
    ],
)
def test_a_bad_request_is_refused_with_its_cause(http, body, status, words):
    sent = {"json" if isinstance(body, dict) else "content": body}
    reply = http.post("/v1/recommend", **sent, headers={"Content-Type": "application/json"})
    assert reply.status_code == status and words in reply.json()["detail"]


def test_a_score_that_is_not_finite_is_an_error_and_no_list(http, monkeypatch):
    broken = [Answer(["i1"], [float("nan")])]
    monkeypatch.setattr("seqrec.serving.loaded_model.LoadedModel.answer", lambda *_: broken)
    assert http.post("/v1/recommend", json={"user": "a"}).status_code == 500


LONG = "x" * 500_000
MANY = 200_000


@pytest.mark.parametrize(
    "route, body",
    [
        *(
            ("recommend", {"user": "a", key: [wrong] * MANY})
            for key, wrong in (("candidates", []), ("allow", 0.5), ("deny", {}), ("history", []))
        ),
        ("recommend", {"user": "a", "candidates": [1] * MANY}),
        ("recommend", dict.fromkeys(map(str, range(90_000)), 0)),
        ("recommend", {"user": "a", LONG: 1}),
        ("recommend", {"user": LONG}),
        ("recommend", {"user": "a", "where": "x" * 1000}),
        ("recommend", [[]] * MANY),
        ("similar", {"item": "i1", "candidates": [[]] * MANY}),
        ("similar", dict.fromkeys(map(str, range(90_000)), 0)),
        ("similar", {"item": "x" * 1024}),
        ("events", {"events": [1] * MANY}),
        ("events", {"events": [{}] * MANY}),
        ("events", {"events": [{"user": []}] * 50_000}),
        ("events", {"events": [dict.fromkeys(map(str, range(90_000)), 0)]}),
        ("events", {"events": [{"context": {str(n): [] for n in range(80_000)}}]}),
        ("predict", {"inputs": [1] * MANY}),
        ("predict", {"inputs": [{}] * MANY}),
    ],
)
def test_a_large_bad_request_stops_at_its_first_mistake_and_gets_a_short_answer(
    client_of, route, body
):
    client = client_of(body_bytes=2**20)
    error_counts = []
    refuse = client.app.exception_handlers[RequestValidationError]

    async def counting(request, error):
        error_counts.append(len(error.errors()))
        return await refuse(request, error)

    client.app.add_exception_handler(RequestValidationError, counting)
    reply = client.post(f"/v1/{route}", json=body)
    assert reply.status_code == 422 and len(reply.content) < 500
    # One for each of an id's two types.
    assert sum(error_counts) <= 2


@pytest.mark.parametrize(
    "body",
    [
        {"user": "person-1", "k": 3, "explain": True, "deny": ["i1"]},
        {"history": ["i1", "é"], "candidates": ["i2", "ü"], "as_of": 1.7e9},
        {"user": "person-1", "k": 201},
        {"user": "person-1", "where": "colour = red"},
    ],
)
def test_the_shortcut_answers_as_the_route_does(http, body):
    def post(content_type):
        reply = http.post("/v1/recommend", json=body, headers={"Content-Type": content_type})
        return reply.status_code, reply.headers["content-type"], reply.json() | {"list_id": None}

    assert post("application/json") == post("application/ld+json")
    assert post("text/plain")[0] == 400


def test_a_batch_of_all_kinds_of_requests_gives_each_its_own_list(model):
    asks = [
        Ask(history=["i1", "nope", "i2"]),
        Ask("person-2"),
        Ask("person-3", history=["i5"]),
        Ask("nobody"),
        Ask("person-4", as_of=START + 30 * DAY),
        Ask("person-5", live=[LiveEvent("person-5", "i7", START + 99 * DAY)]),
        Ask("person-1", as_of=0),
        Ask(),
    ]
    predictor = model._loaded.predictor
    for ask, together in zip(asks, predictor.answer(asks), strict=True):
        (alone,) = predictor.answer([ask])
        assert together == replace(alone, scores=pytest.approx(alone.scores, abs=1e-4))


def test_the_other_routes(http):
    refused = http.post("/v1/predict", json={"inputs": []})
    assert refused.status_code == 422 and "/v1/recommend" in refused.text
    assert http.post("/v1/similar", json={"item": "nope"}).status_code == 422
    assert http.get("/healthz").is_success and http.get("/readyz").json()["model_version"] == 2
    assert "/v1/recommend" in http.get("/openapi.json").json()["paths"]
    assert 'route="/v1/predict",status="422"} 1.0' in http.get("/metrics").text


def test_a_token_guards_the_lists_and_not_the_probes(client_of):
    client = client_of(token="sesame")
    for header, status in (
        ("", 401),
        ("Bearer wrong", 401),
        ("sesame", 401),
        ("bearer sesame", 200),
    ):
        reply = client.post("/v1/recommend", json={"user": "a"}, headers={"Authorization": header})
        assert reply.status_code == status
    assert client.get("/readyz").is_success


def test_waiting_requests_share_a_batch_and_too_many_get_503(model, http, monkeypatch):
    predictor, sizes, release = model._loaded.predictor, [], threading.Event()
    answer = predictor.answer

    def held_up(asks):
        sizes.append(len(asks))
        assert release.wait(30)
        return answer(asks)

    def post(number):
        body = {"user": f"person-{number}", "k": number + 1, "new_only": number % 2 == 0}
        reply = http.post("/v1/recommend", json=body | ({"where": "?"} if number == 3 else {}))
        if reply.status_code == 503:
            release.set()
        return body, reply

    with monkeypatch.context() as patch, ThreadPoolExecutor(20) as pool:
        patch.setattr(predictor, "answer", held_up)
        replies = list(pool.map(post, range(20)))
    assert max(sizes) >= 7 and any(r.status_code == 503 for _, r in replies)
    for body, reply in replies:
        if reply.status_code != 503 and body["user"] != "person-3":
            assert [each["item"] for each in reply.json()["items"]] == model.recommend(**body).items


@pytest.mark.parametrize("text", ["1700000000", "1700000000.25", "2024-03-04T12:00:00.5+02:00"])
def test_the_quick_way_to_a_time_agrees_with_the_general_one(text):
    assert parse_time(text) == parse_time(f" {text}")
