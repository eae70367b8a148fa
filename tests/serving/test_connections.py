"""The limits on connections, on a real socket on loopback."""

import http.client
import socket
import threading
import time
from contextlib import ExitStack, suppress
from types import SimpleNamespace

import pytest
from fastapi import FastAPI, Response

from seqrec.serving.http.connection import HEADER_BYTES, ConnectionLimits
from seqrec.serving.http.middleware import AuthMiddleware, BodyLimitMiddleware
from seqrec.serving.http.server import DrainingServer
from services import wait_for

SECONDS = 0.5
GET = b"GET /healthz HTTP/1.1\r\nHost: a\r\n\r\n"
POST = b"POST /v1/predict HTTP/1.1\r\nHost: a\r\nAuthorization: Bearer sesame\r\n"


@pytest.fixture
def listen():
    """Starts a server in a thread. Its /slow answers once `release` is set."""
    release = threading.Event()
    app = FastAPI()
    app.get("/healthz")(lambda: "ok")
    app.post("/v1/predict")(lambda: "ok")
    app.get("/large")(lambda: Response(b"x" * 2**25))
    app.get("/slow")(lambda: release.wait(30))
    app.add_middleware(BodyLimitMiddleware, 2**20)
    app.add_middleware(AuthMiddleware, "sesame")

    def start(connections=100, seconds=SECONDS):
        server = DrainingServer(app, ConnectionLimits(connections, seconds), drain_seconds=0)
        listener = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        stack.callback(thread.join)
        stack.callback(server.handle_exit, 0, None)
        stack.callback(release.set)
        wait_for(lambda: server.started, "the server", 30)

        def connect(sent=b""):
            client = stack.enter_context(socket.create_connection(listener.getsockname(), 10))
            client.sendall(sent)
            return client

        return SimpleNamespace(connect=connect, release=release, state=server.server_state)

    with ExitStack() as stack:
        yield start


def status_of(client):
    response = http.client.HTTPResponse(client)
    response.begin()
    response.read()
    return response.status


def read_until_closed(client):
    """Fails with a timeout if the server leaves the connection open."""
    received = b""
    with suppress(ConnectionError):
        while piece := client.recv(2**16):
            received += piece
    return received


@pytest.mark.parametrize("sent", [b"", GET, GET + b"\r\n", GET + b"GET /hea"])
def test_an_idle_client_is_closed(listen, sent):
    received = read_until_closed(listen().connect(sent))
    assert received.count(b"200 OK") == sent.count(GET)


@pytest.mark.parametrize(
    "start",
    [
        b"GET /healthz HTTP/1.1\r\nX: ",
        GET + b"GET /healthz HTTP/1.1\r\nX: ",
        POST + b"Content-Length: 9999\r\n\r\n",
        POST + b"Content-Length: 9999999\r\n\r\n",
        POST + b"Transfer-Encoding: chunked\r\n\r\nffff\r\n",
        b"POST /v1/predict HTTP/1.1\r\nContent-Length: 9999\r\n\r\n",
    ],
    ids=["headers", "second headers", "body", "body past 413", "chunk", "body past 401"],
)
def test_a_client_that_trickles_is_closed(listen, start):
    client = listen().connect(start)
    with pytest.raises(ConnectionError):
        for _ in range(500):
            client.sendall(b"a")
            time.sleep(0.02)


@pytest.mark.parametrize("requests", [1, 3])
def test_a_client_that_never_reads_is_closed(listen, requests):
    server = listen()
    client = server.connect(b"GET /large HTTP/1.1\r\n\r\n" * requests)
    client.recv(1, socket.MSG_PEEK)
    wait_for(lambda: not server.state.connections, "the server to give up", 10)
    assert len(read_until_closed(client)) < 2**25


def test_neither_steady_use_nor_the_servers_own_work_counts_against_a_client(listen):
    server = listen(seconds=1)
    patient = server.connect(b"GET /slow HTTP/1.1\r\n\r\n")
    steady = server.connect()
    for _ in range(25):
        steady.sendall(GET)
        assert status_of(steady) == 200
        time.sleep(0.05)
    server.release.set()
    assert status_of(patient) == 200


@pytest.mark.parametrize("excess, status", [(0, 200), (1, 431)])
def test_the_headers_have_an_exact_limit(listen, excess, status):
    head = b"GET /healthz HTTP/1.1\r\nX: ".ljust(HEADER_BYTES - 4 + excess, b"a") + b"\r\n\r\n"
    assert status_of(listen(seconds=30).connect(head)) == status


@pytest.mark.parametrize(
    "start, repeated",
    [
        (b"GET /", b"a"),
        (b"GET / HTTP/1.1\r\n", b"X: a\r\n"),
        (POST + b"Transfer-Encoding: chunked\r\n\r\n0\r\n", b"X: a\r\n"),
    ],
    ids=["path", "headers", "trailers"],
)
def test_nothing_but_a_body_may_go_on_past_that_limit(listen, start, repeated):
    server = listen(seconds=30)
    assert status_of(server.connect(start + repeated * (2 * HEADER_BYTES // len(repeated)))) == 431
    assert status_of(server.connect(POST + b"Content-Length: 99999\r\n\r\n" + b"a" * 99999)) == 200


def test_a_client_that_asks_before_it_sends_a_body_is_told_to_go_on(listen):
    client = listen(seconds=30).connect(POST + b"Expect: 100-continue\r\nContent-Length: 2\r\n\r\n")
    assert client.recv(100) == b"HTTP/1.1 100 Continue\r\n\r\n"
    client.sendall(b"{}")
    assert status_of(client) == 200


def test_a_last_answer_arrives_whole_before_the_connection_closes(listen):
    client = listen(seconds=30).connect(POST + b"Connection: close\r\n\r\n")
    assert read_until_closed(client).endswith(b'\r\n\r\n"ok"')


def test_pipelining_is_bounded(listen):
    server = listen(seconds=30)
    last = b"GET /healthz HTTP/1.1\r\nConnection: close\r\n\r\n"
    assert read_until_closed(server.connect(GET * 16 + last)).count(b"200 OK") == 17
    assert read_until_closed(server.connect(GET * 400)).count(b"200 OK") <= 1


def test_idle_connections_make_way_for_new_ones_and_busy_ones_stay(listen):
    server = listen(connections=4, seconds=30)
    busy = server.connect(b"GET /slow HTTP/1.1\r\n\r\n")
    wait_for(lambda: server.state.tasks, "the slow request", 10)
    idle = [server.connect() for _ in range(10)]
    assert status_of(server.connect(GET)) == 200
    assert len(server.state.connections) == 4
    assert [read_until_closed(client) for client in idle[:8]] == [b""] * 8
    server.release.set()
    assert status_of(busy) == 200
