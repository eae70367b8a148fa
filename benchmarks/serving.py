"""Lists beside RecTools, and the server under wrk, on MovieLens-1M. Use a quiet machine.

It needs wrk, and the MinIO that `make test-integration` installs.
"""

import json
import os
import re
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from statistics import median

import boto3
import psutil

import seqrec
from harness import ROOT, measure, ml1m, verdict
from seqrec.store.backends.storage import open_storage
from seqrec.store.registry import Registry
from speed import peer_python

sys.path.append(str(ROOT / "tests" / "support"))
import services

STORE = "s3://benchmark"
PROMOTIONS = 10
OUTAGE_SECONDS = 15
WARM_UP_SECONDS = 2
WRK_SCRIPT = """
function request()
  local body = '{"user": "' .. math.random(6040) .. '"}'
  return wrk.format("POST", "/v1/recommend", {["Content-Type"] = "application/json"}, body)
end
function done(summary, latency)
  local e = summary.errors
  io.write(string.format('\\n{"requests": %d, "seconds": %f, "lost": %d, "p50": %f, "p99": %f}',
    summary.requests, summary.duration / 1e6, e.connect + e.read + e.write + e.status + e.timeout,
    latency:percentile(50) / 1e3, latency:percentile(99) / 1e3))
end
"""


@dataclass(frozen=True)
class Load:
    """What wrk measured."""

    requests_a_second: float
    p50_ms: float
    p99_ms: float
    requests: int
    lost: int

    @classmethod
    def of(cls, wrk: subprocess.Popen[str]) -> "Load":
        done = json.loads(wrk.communicate()[0].splitlines()[-1])
        rate = done["requests"] / done["seconds"]
        return cls(rate, done["p50"], done["p99"], done["requests"], done["lost"])


def seconds(work: Callable[..., object], *arguments: object) -> float:
    began = time.perf_counter()
    work(*arguments)
    return time.perf_counter() - began


def lists() -> None:
    peer = measure(peer_python(), ROOT / "benchmarks" / "rectools_lists.py", ml1m()).result
    model = seqrec.load("m@1", STORE)
    one = median(seconds(model.recommend, user) for user in range(1, 6041, 200))
    everyone = seconds(model.recommend_many)
    fastest = min(peer["one"], peer["one_alone"])
    print(f"All users: {everyone:.2f} s against {peer['all']:.2f} s", end=", ")
    print(f"{peer['all'] / everyone:.1f} times: {verdict(peer['all'] >= 3 * everyone)}")
    print(f"One user: {one * 1e3:.1f} ms against {peer['one'] * 1e3:.0f} ms", end=", or ")
    print(f"{peer['one_alone'] * 1e3:.0f} ms from their events alone", end=", ")
    print(f"{fastest / one:.1f} times: {verdict(fastest >= 10 * one)}")


def start_wrk(url: str, script: Path, connections: int, duration: int) -> subprocess.Popen[str]:
    flags = ["-t1", f"-c{connections}", f"-d{duration}s", "--timeout=5s", f"-s{script}"]
    return subprocess.Popen(["wrk", *flags, url], stdout=subprocess.PIPE, text=True)


def report(name: str, wrk: subprocess.Popen[str]) -> int:
    load = Load.of(wrk)
    print(
        f"{name}: {load.requests_a_second:.0f} requests a second, p50 {load.p50_ms:.1f} ms, "
        f"p99 {load.p99_ms:.1f} ms, {load.lost} of {load.requests} lost"
    )
    return load.lost


def measure_server(
    source: Path, store: Path, name: str = "model", connections: int = 32, duration: int = 15
) -> Load:
    """`seqrec serve` with default flags, asked for the lists of random users of MovieLens-1M.

    `source` is the `trainer` folder of the commit to measure, and `name` has a champion in `store`.
    """
    command = [sys.executable, "-m", "seqrec", "serve", name, "--store", store, "--port"]
    with tempfile.TemporaryDirectory() as scratch:
        script = Path(scratch, "requests.lua")
        script.write_text(WRK_SCRIPT)
        environment = {"PYTHONPATH": str(source)}
        with services.Server(
            Path(scratch), lambda at: [*command, at.split(":")[1]], "/readyz", environment
        ) as api:
            start_wrk(api.url, script, connections, WARM_UP_SECONDS).communicate()
            load = Load.of(start_wrk(api.url, script, connections, duration))
    if load.lost:
        sys.exit(f"{load.lost} of {load.requests} requests to the server of {source} failed.")
    return load


def upheavals(url: str, script: Path, minio: services.Server, server: psutil.Process) -> None:
    def shows(pattern: str) -> None:
        services.wait_for(
            lambda: re.search(pattern, services.fetch(f"{url}/metrics") or ""), pattern, 30, 0.2
        )

    registry, wrk = Registry(open_storage(STORE)), start_wrk(url, script, 32, 600)
    delays, megabytes = [], []
    for number in range(PROMOTIONS):
        if number == PROMOTIONS // 2:
            minio.stop()
            shows(r'reload_failing{.*what="model"} 1')
            time.sleep(OUTAGE_SECONDS)
            minio.start()
        version = 2 - number % 2
        registry.promote(f"m@{version}", "champion", "benchmark")
        delays.append(seconds(shows, rf"model_version{{.*}} {version}"))
        megabytes.append(round(server.memory_info().rss / 1e6))
    wrk.send_signal(signal.SIGINT)
    lost = report(f"With {PROMOTIONS} promotions and an outage", wrk)
    print(f"No request lost: {verdict(lost == 0)}. The slowest move took {max(delays):.1f} s")
    print(f"Megabytes after each promotion: {megabytes}")


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch, services.minio(Path(scratch)) as minio:
        os.environ |= services.s3_environment(minio)
        os.environ |= {"AWS_EC2_METADATA_DISABLED": "true", "SEQREC_CACHE": scratch}
        boto3.client("s3", endpoint_url=minio.url).create_bucket(Bucket=STORE.removeprefix("s3://"))
        for seed in range(2):
            settings = {"train.max_minutes": 0.1, "train.seed": seed, "evaluate.resamples": 50}
            flags = [f"--set={key}={value}" for key, value in settings.items()]
            command = ["run", "hstu-paper", "--data", ml1m(), "--store", STORE, "--name", "m"]
            measure(sys.executable, "-m", "seqrec", *command, *flags, "--json", "--quiet")
        Registry(open_storage(STORE)).promote("m@1", "champion", "benchmark")
        lists()
        script = Path(scratch, "requests.lua")
        script.write_text(WRK_SCRIPT)
        command = [sys.executable, "-m", "seqrec", "serve", "m", "--store", STORE, "--port"]
        with services.Server(
            Path(scratch), lambda at: [*command, at.split(":")[1]], "/readyz"
        ) as api:
            for connections in (1, 32):
                report(f"{connections} connection(s)", start_wrk(api.url, script, connections, 15))
            upheavals(api.url, script, minio, psutil.Process(api.pid))


if __name__ == "__main__":
    main()
