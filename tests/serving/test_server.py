"""`seqrec serve` as a process."""

import re
import shutil
import signal
import socket
import subprocess
import sys
import threading
from contextlib import contextmanager
from pathlib import Path

import pytest

from seqrec.store.backends.storage import open_storage
from seqrec.store.registry import Registry
from services import wait_for


def ask(client):
    reply = client.post("/v1/recommend", json={"user": "person-1"})
    assert reply.status_code == 200, reply.text
    return reply.json()["model_version"], [each["item"] for each in reply.json()["items"]]


def is_failing(client, what):
    return bool(re.search(f'reload_failing{{.*"{what}"}} 1', client.get("/metrics").text))


@contextmanager
def under_load(client):
    """No request may fail while the block runs."""
    ended, outcomes = threading.Event(), []

    def keep_asking():
        while not ended.wait(0.005):
            try:
                outcomes.append(client.post("/v1/recommend", json={"user": "person-2"}).status_code)
            except Exception as error:
                outcomes.append(error)

    threads = [threading.Thread(target=keep_asking) for _ in range(3)]
    for thread in threads:
        thread.start()
    try:
        yield
    finally:
        ended.set()
        for thread in threads:
            thread.join()
    assert set(outcomes) == {200}


def test_it_follows_what_is_sound_keeps_the_old_otherwise_and_drains(own_store, serve, cli):
    deny = Path("deny.csv")
    deny.write_text("item\n")
    process, client = serve("m", "--deny", deny, "--drain-seconds=1", "--client-seconds=3")
    assert client.base_url.host == "127.0.0.1"
    idle = socket.create_connection((client.base_url.host, client.base_url.port), 10)
    with under_load(client):
        cli("models", "rollback", "m")
        wait_for(lambda: ask(client)[0] == 1, "the rollback", 30)
        best = ask(client)[1][0]
        deny.write_text(f"item\n{best}\n")
        wait_for(lambda: best not in ask(client)[1], "the deny list", 30)
        deny.write_text("")
        wait_for(lambda: is_failing(client, "rules"), "a sign of the empty file", 30)
        assert best not in ask(client)[1] and len(ask(client)[1]) == 10

        second = Registry(open_storage(None)).index("m").versions[2].model
        next((own_store / second).glob("*/served.safetensors")).write_bytes(b"rubbish")
        cli("models", "promote", "m@2")
        wait_for(lambda: is_failing(client, "model"), "a sign of the damage", 30)
        cli("models", "promote", "m@1")
        wait_for(lambda: not is_failing(client, "model"), "recovery", 30)
        shutil.rmtree(own_store)
        wait_for(lambda: is_failing(client, "model"), "a sign of the lost store", 30)
        assert ask(client)[0] == 1 and client.get("/readyz").is_success

        with idle:
            assert idle.recv(1) == b""
        process.popen.send_signal(signal.SIGTERM)
        wait_for(lambda: client.get("/readyz").status_code == 503, "the drain", 30)
        assert ask(client)[0] == 1
    assert process.wait(30) == 0
    assert (
        "damaged" in process.err and "Traceback" not in process.err and "person-" not in process.err
    )


def test_a_signal_is_taken_from_the_moment_that_it_listens(own_store, serve_here, monkeypatch):
    handlers = []
    monkeypatch.setattr(
        "uvicorn.Server.run",
        lambda server, _: handlers.extend([signal.getsignal(signal.SIGTERM), server.handle_exit]),
    )
    assert serve_here("m", "--port=0", "--check-seconds=3600").code == 0
    installed, own = handlers
    assert installed == own


@pytest.mark.integration
@pytest.mark.lengthy
def test_it_serves_through_an_outage_of_s3(grocer, serve, s3, bucket, minio, cli):
    for path in filter(Path.is_file, (grocer["store"] / "models").rglob("*")):
        s3.upload_file(path, bucket, path.relative_to(grocer["store"]).as_posix())
    s3.put_object(Bucket=bucket, Key="allow.csv", Body=b"item\ni1\n")
    _, client = serve("m", "--store", f"s3://{bucket}", "--allow", f"s3://{bucket}/allow.csv")
    with under_load(client):
        minio.stop()
        try:
            wait_for(lambda: is_failing(client, "model"), "a sign of the outage", 30)
        finally:
            minio.start()
        assert ask(client) == (2, ["i1"])
        cli("models", "rollback", "m", "--store", f"s3://{bucket}")
        s3.put_object(Bucket=bucket, Key="allow.csv", Body=b"item\ni2\n")
        wait_for(lambda: ask(client) == (1, ["i2"]), "both changes", 30)


@pytest.mark.integration
@pytest.mark.parametrize("examples", [10, pytest.param(50, marks=pytest.mark.lengthy)])
def test_schemathesis_finds_no_server_error(grocer, own_store, serve, examples):
    flags = ["--items", grocer["items"], "--live", "--split=champion=1,most_popular=1"]
    process, client = serve("m", *flags, SEQREC_SERVE_TOKEN="sesame")
    checks = "not_a_server_error,response_schema_conformance,status_code_conformance"
    phases = "examples,fuzzing" + ",coverage" * (examples > 10)
    command = [
        Path(sys.executable).with_name("schemathesis"),
        "run",
        f"{client.base_url}/openapi.json",
    ]
    command += [
        f"--checks={checks}",
        f"--max-examples={examples}",
        f"--phases={phases}",
        "--seed=0",
    ]
    done = subprocess.run(
        [*command, "--header=Authorization: Bearer sesame"], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout
    page = client.get("/metrics").text
    assert all(f'/v1/{route}",status="200"' in page for route in ("recommend", "events"))
    assert "Traceback" not in process.err


def test_a_server_that_cannot_start_says_why(grocer, serve_here):
    flags = ["m", "--store", grocer["store"]]
    serve_here("nope", "--store", grocer["store"]).refused("no model 'nope'")
    serve_here(*flags, "--token", "").refused("token is empty")
    with socket.create_server(("127.0.0.1", 0)) as taken:
        serve_here(*flags, "--port", taken.getsockname()[1]).refused("already in use", "--port")


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "", "0"])
def test_beyond_loopback_it_needs_a_token_or_a_trusted_network(
    host, grocer, serve_here, monkeypatch
):
    """The model is missing, which is what stops a server that gets past this check."""
    monkeypatch.setattr("socket.create_server", lambda *_, **__: pytest.fail("It would listen."))
    flags = ["nope", "--store", grocer["store"], "--host", host]
    serve_here(*flags).refused("--token", "--trusted-network")
    serve_here(*flags, "--trusted-network").refused("no model 'nope'")
    serve_here(*flags, "--token", "sesame").refused("no model 'nope'")
    monkeypatch.setenv("SEQREC_SERVE_TOKEN", " ")
    serve_here(*flags).refused("--token", "--trusted-network")


@pytest.mark.parametrize("host", ["localhost", "127.0.0.2", "::1"])
def test_on_loopback_it_needs_neither(host, grocer, serve_here):
    serve_here("nope", "--store", grocer["store"], "--host", host).refused("no model 'nope'")
