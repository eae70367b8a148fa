"""Each test hurts real processes, and compares what they end on with a calm run."""

import random
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import boto3
import pytest

import services
from nightly import Night
from processes import SEQREC
from seqrec.store.registry import Registry
from services import free_port, wait_for


@pytest.fixture
def trainer(start, night):
    night.prepared()
    return lambda *flags, **environment: start(
        *SEQREC, "train", *night.where, *flags, **environment
    )


def resumed(night, process):
    result = process.result()
    assert result["train"]["resumed_from"] > 0
    return night.outcome(result)


@pytest.mark.parametrize("workers", [1, pytest.param(2, marks=pytest.mark.lengthy)])
def test_sigkill_and_then_the_same_command(start, night, calm, workers):
    rng, command = random.Random(workers), [*SEQREC, "run", *night.flags, "--workers", workers]
    for update in (rng.randrange(10, 60), rng.randrange(90, 150)):
        process = start(*command)
        night.reach(process, update)
        time.sleep(rng.uniform(0, 0.1))
        process.kill_all()
    resumed(night, start(*command)).assert_identical(calm(workers))


@pytest.mark.lengthy
def test_sigterm_saves_and_any_number_of_workers_goes_on(trainer, night, calm):
    for workers in (2, 1):
        before = night.update()
        process = trainer("--workers", workers, "--set=train.checkpoint_seconds=999")
        night.reach(process, before + 1)
        process.family()
        process.popen.terminate()
        assert process.wait(30) == 1
        assert f"saved a checkpoint after update {night.update()}\n" in process.err
        assert "Traceback" not in process.err and not process.family()
    stopped_at = night.update()
    made = resumed(night, trainer("--workers=3"))
    assert made.result["train"]["resumed_from"] == stopped_at
    made.assert_equal_up_to_rounding(calm(1))


@pytest.mark.lengthy
def test_workers_stop_when_their_launcher_is_killed(trainer, night):
    process = trainer("--workers=2", "--set=train.epochs=10000")
    night.reach(process, 1)
    assert len(process.family()) == 4
    process.popen.kill()
    wait_for(lambda: not process.family(), "the orphans to stop", 30)


@pytest.mark.lengthy
def test_a_worker_that_dies_and_one_that_hangs_are_replaced(trainer, night, calm):
    process = trainer("--workers=2", "--set=train.timeout_seconds=5")
    night.reach(process, 20)
    process.worker(0).kill()
    process.until_said("resuming from update")
    night.reach(process, night.update() + 20)
    process.worker(1).suspend()
    hung = time.monotonic()
    process.until_said("saved a checkpoint")
    assert time.monotonic() - hung < 15
    resumed(night, process).assert_identical(calm(2))
    assert "ended by SIGKILL" in process.err and "not answered for 5 s" in process.err


@pytest.fixture
def node(start, night):
    """Starts a plain elastic torchrun with one worker."""
    night.prepared()
    port = free_port()

    def call(nodes, host):
        conf = "last_call_timeout=1,keep_alive_interval=1,keep_alive_max_attempt=5"
        flags = [f"--nnodes={nodes}", "--rdzv-backend=c10d", f"--rdzv-endpoint=127.0.0.1:{port}"]
        flags += [
            "--local-addr=127.0.0.1",
            "--max-restarts=5",
            f"--rdzv-conf=is_host={host},{conf}",
        ]
        command = [sys.executable, "-m", "torch.distributed.run", *flags, "-m", "seqrec", "train"]
        environment = {"TORCH_DISABLE_SHARE_RDZV_TCP_STORE": "1", "GLOO_SOCKET_IFNAME": "lo"}
        return start(*command, *night.where, **environment)

    return call


@pytest.mark.lengthy
def test_a_node_joins_and_a_node_dies(node, night, calm):
    first = node("1:2", host=1)
    night.reach(first, 20)
    # Held until torchrun has seen the second node, which may be slower to start than the run.
    worker = first.worker(0)
    worker.suspend()
    second = node("1:2", host=0)
    first.until_said("closing signal SIGTERM")
    worker.resume()
    second.until_said("2 worker(s)")
    night.reach(first, night.update() + 30)
    second.kill_all()
    made = resumed(night, first)
    assert made.result["train"]["workers"] == 1 and made.result["train"]["resumed_from"] >= 50
    made.assert_equal_up_to_rounding(calm(1))


@pytest.mark.lengthy
def test_the_rendezvous_host_dies_and_is_started_again(node, night, calm):
    host, other = node("2", host=1), node("2", host=0)
    night.reach(host, 30)
    host.kill_all()
    assert other.wait() != 0
    nodes = [node("2", host=1), node("2", host=0)]
    assert [each.wait() for each in nodes] == [0, 0]
    (leader,) = (each for each in nodes if each.out)
    resumed(night, leader).assert_identical(calm(2))


@pytest.mark.lengthy
def test_the_newest_checkpoints_are_torn_and_corrupt(trainer, night, calm):
    process = trainer("--set=train.keep_checkpoints=4")
    night.reach(process, 60)
    process.kill_all()
    *_, whole, corrupt, torn = night.index().checkpoints
    for entry, damage in (
        (torn, lambda b: b[:-99]),
        (corrupt, lambda b: b[:-1] + bytes([b[-1] ^ 1])),
    ):
        path = Path(night.store, "runs/night/checkpoints", entry.name, "tensors.safetensors")
        path.write_bytes(damage(path.read_bytes()))
    process = trainer()
    made = resumed(night, process)
    assert process.err.count("Warning: The checkpoint") == 2
    assert made.result["train"]["resumed_from"] == whole.update
    made.assert_identical(calm(1))


@pytest.fixture
def own_minio(tmp_path, monkeypatch):
    with services.minio(tmp_path) as server:
        for name, value in services.s3_environment(server).items():
            monkeypatch.setenv(name, value)
        boto3.Session().client("s3", endpoint_url=server.url).create_bucket(Bucket="store")
        yield server


@pytest.mark.lengthy
def test_s3_is_away_for_longer_than_the_workers_timeout(start, own_minio, data, calm):
    night = Night("s3://store", data).prepared()
    process = start(*SEQREC, "train", *night.where, "--workers=2", "--set=train.timeout_seconds=5")
    night.reach(process, 20)
    own_minio.stop()
    process.until_said("S3 is not answering")
    process.until_said("fit epoch 8/8")
    time.sleep(7)
    own_minio.start()
    night.outcome(process.result()).assert_identical(calm(2))
    assert night.index().generation == 1


@pytest.mark.lengthy
def test_s3_stays_away(start, own_minio, data, calm):
    night = Night("s3://store", data).prepared()
    impatient = start(*SEQREC, "train", *night.where, SEQREC_S3_WAIT_SECONDS="2")
    night.reach(impatient, 20)
    own_minio.stop()
    assert impatient.wait() == 1 and "Error: S3 at" in impatient.err
    own_minio.start()
    terminated = start(*SEQREC, "train", *night.where)
    night.reach(terminated, night.update() + 1)
    own_minio.stop()
    terminated.popen.terminate()
    assert terminated.wait(30) == 1
    own_minio.start()
    resumed(night, start(*SEQREC, "train", *night.where)).assert_identical(calm(1))


@pytest.fixture
def small_disk(start, tmp_path):
    """A file system of 16 MB, mounted in a namespace that ends with the test."""
    unshare = ["unshare", "--map-root-user", "--mount"]
    if not shutil.which("unshare") or subprocess.run([*unshare, "true"]).returncode:
        pytest.skip("this machine allows no private mounts")
    (tmp_path / "disk").mkdir()
    script = "mount -t tmpfs -o size=16m tmpfs disk && echo mounted >&2 && exec sleep 600"
    holder = start(*unshare, "sh", "-c", script)
    holder.until_said("mounted")
    return Path(f"/proc/{holder.popen.pid}/cwd/disk")


@pytest.mark.lengthy
def test_the_disk_is_full(start, small_disk, data, calm):
    night = Night(small_disk / "store", data).prepared()
    process = start(*SEQREC, "train", *night.where)
    night.reach(process, 20)
    with (small_disk / "ballast").open("wb", buffering=0) as ballast:
        # Again and again, because pruning frees some space.
        while process.popen.poll() is None:
            try:
                ballast.write(bytes(2**16))
            except OSError:
                time.sleep(0.01)
    assert process.wait() == 1
    assert "The disk is full" in process.err and "Traceback" not in process.err
    (small_disk / "ballast").unlink()
    process = start(*SEQREC, "train", *night.where)
    resumed(night, process).assert_identical(calm(1))
    assert "Warning: The checkpoint" not in process.err


@pytest.mark.lengthy
def test_two_trainers_under_one_run_id(start, bucket, data, calm):
    night = Night(f"s3://{bucket}", data).prepared()
    older = start(*SEQREC, "train", *night.where)
    night.reach(older, 20)
    older.popen.send_signal(signal.SIGSTOP)
    newer = start(*SEQREC, "train", *night.where)
    newer.until_said("resuming from update")
    before = {entry.name for entry in night.index().checkpoints}
    older.popen.send_signal(signal.SIGCONT)
    assert older.wait() == 1 and "A newer trainer has taken over" in older.err
    resumed(night, newer).assert_identical(calm(1))
    assert all("-g2-" in e.name or e.name in before for e in night.index().checkpoints)


@pytest.mark.lengthy
def test_two_runs_register_at_once(start, store, storage, data):
    nights = [Night(store, data, run_id) for run_id in ("a", "b")]
    for seed, night in enumerate(nights):
        settings = {"train.seed": seed, "train.epochs": 1, "train.refit_epochs": 0}
        night.here("ingest", "preprocess", "train", "evaluate", **settings)
    processes = [start(*SEQREC, "register", *night.where) for night in nights]
    results = sorted((each.result()["version"], each.result()["promoted"]) for each in processes)
    assert results == [(1, True), (2, False)]
    assert {v.run_id for v in Registry(storage).index("hstu").versions.values()} == {"a", "b"}
