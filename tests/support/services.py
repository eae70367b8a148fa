"""Real servers on loopback. `make test-integration` installs them."""

import json
import os
import shutil
import signal
import socket
import stat
import subprocess
import tempfile
import time
import urllib.parse
import urllib.request
from contextlib import contextmanager, suppress
from pathlib import Path

from helpers import ROOT

KEY_ID, SECRET = "id-of-the-tests", "secret-of-the-tests"
_NOBODY = 65534


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def wait_for(condition, what, seconds=120, pause=0.02):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"Gave up waiting for {what}"
        time.sleep(pause)
    return result


def fetch(url):
    """None if nothing answers."""
    with suppress(OSError), urllib.request.urlopen(url, timeout=5) as response:
        return response.read().decode() or "empty"


def program(name):
    found = shutil.which(name) or shutil.which(name, path=ROOT / ".services" / "bin")
    assert found, f"{name} is missing. Run `make test-integration`, which installs it."
    return found


class Server:
    def __init__(self, folder, arguments, ready, environment=None, host="127.0.0.1"):
        """`arguments` makes the command line from the address."""
        self.address = f"{host}:{free_port()}"
        self.url = f"http://{self.address}"
        self._command, self._ready = arguments(self.address), self.url + ready
        self._log, self._environment = folder / "server.log", os.environ | (environment or {})

    def start(self):
        with self._log.open("ab") as log:
            command = list(map(str, self._command))
            self._process = subprocess.Popen(command, stdout=log, stderr=log, env=self._environment)
        wait_for(lambda: self._process.poll() is not None or fetch(self._ready), self._ready)
        assert self._process.poll() is None, self._log.read_text()

    @property
    def pid(self):
        return self._process.pid

    def stop(self):
        self._process.kill()
        self._process.wait()

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *error):
        self.stop()


def minio(folder, host="127.0.0.1"):
    environment = {
        "MINIO_ROOT_USER": KEY_ID,
        "MINIO_ROOT_PASSWORD": SECRET,
        "MINIO_UPDATE": "off",
        "MINIO_BROWSER": "off",
    }
    command = [program("minio"), "server", folder / "data", "--address"]
    return Server(folder, lambda at: [*command, at], "/minio/health/cluster", environment, host)


def seaweedfs(folder):
    environment = {
        "AWS_ACCESS_KEY_ID": KEY_ID,
        "AWS_SECRET_ACCESS_KEY": SECRET,
        # Each bucket has volumes of its own, by default seven at once.
        "WEED_MASTER_VOLUME_GROWTH_COPY_1": "1",
    }
    flags = f"""-dir={folder} -ip=127.0.0.1 -master.telemetry=false -s3
        -volume.max=10000 -s3.port.iceberg=0 -filer.localSocket={folder}/filer
        -s3.localSocket={folder}/s3""".split()
    for server in ("master", "volume", "filer"):
        flags += [f"-{server}.port={free_port()}", f"-{server}.port.grpc={free_port()}"]
    command = [program("weed"), "server", *flags, f"-s3.port.grpc={free_port()}", "-s3.port"]
    return Server(folder, lambda at: [*command, at.partition(":")[2]], "/status", environment)


def s3_environment(server):
    return {
        "AWS_ENDPOINT_URL": server.url,
        "AWS_ACCESS_KEY_ID": KEY_ID,
        "AWS_SECRET_ACCESS_KEY": SECRET,
    }


def pushgateway(folder):
    command = [program("prometheus-pushgateway"), "--persistence.file=", "--web.listen-address"]
    return Server(folder, lambda at: [*command, at], "/-/ready")


@contextmanager
def prometheus(folder, targets, **more):
    """Yields a function from a query to its series: their labels and their values."""
    job = {"job_name": "test", "honor_labels": True, "static_configs": [{"targets": targets}]}
    config = {"global": {"scrape_interval": "500ms"}, "scrape_configs": [job], **more}
    (folder / "prometheus.yml").write_text(json.dumps(config))
    command = [
        program("prometheus"),
        f"--config.file={folder / 'prometheus.yml'}",
        f"--storage.tsdb.path={folder / 'tsdb'}",
        "--web.listen-address",
    ]

    def query(expression):
        answer = fetch(f"{server.url}/api/v1/query?{urllib.parse.urlencode({'query': expression})}")
        assert answer, f"Prometheus refused {expression}"
        return [(s["metric"], float(s["value"][1])) for s in json.loads(answer)["data"]["result"]]

    with Server(folder, lambda at: [*command, at], "/-/ready") as server:
        wait_for(lambda: len(query("up")) == len(targets), "the first scrapes")
        yield query


class Postgres:
    """A server with the database `postgres`, whose user `shop` needs a password."""

    # With the characters that a URL has to escape.
    PASSWORD = "t0p/s3cret@#x"

    def __init__(self, programs):
        self._programs = programs
        self.port = free_port()
        self.url = f"postgresql://shop@127.0.0.1:{self.port}/postgres"

    def sql(self, command, given=None, check=True):
        """Whether a command works. `given` is its standard input."""
        done = subprocess.run(
            [self._programs / "psql", "--no-psqlrc", "--command", command, self.url],
            input=given,
            env=os.environ | {"PGPASSWORD": self.PASSWORD},
            capture_output=True,
            text=True,
        )
        assert not (check and done.returncode), done.stderr
        return not done.returncode

    def load(self, table, columns, frame):
        self.sql(f"CREATE TABLE {table} ({columns})")
        self.sql(f"COPY {table} FROM STDIN (FORMAT csv, HEADER)", frame.write_csv())


@contextmanager
def postgres():
    programs = Path(program("postgres")).resolve().parent
    # Not under pytest's folder, which only its owner can enter.
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        account = {"cwd": folder}
        if os.geteuid() == 0:
            # Postgres refuses to run as root.
            account |= {"user": _NOBODY, "group": _NOBODY, "extra_groups": []}
            os.chown(folder, _NOBODY, _NOBODY)
            if not all(each.stat().st_mode & stat.S_IXOTH for each in programs.parents):
                programs = shutil.copytree(programs.parent, folder / "copy", symlinks=True) / "bin"
        server = Postgres(programs)
        (folder / "password").write_text(server.PASSWORD)
        (folder / "password").chmod(0o644)
        flags = "-D data -U shop --pwfile password -A scram-sha-256 -E UTF8 --no-locale --no-sync"
        subprocess.run([programs / "initdb", *flags.split()], check=True, **account)
        flags = f"-D data -h 127.0.0.1 -p {server.port} -k {folder} -F -c timezone=Asia/Kolkata"
        with subprocess.Popen([programs / "postgres", *flags.split()], **account) as process:
            try:
                wait_for(lambda: process.poll() or server.sql("SELECT 1", check=False), "Postgres")
                yield server
            finally:
                process.send_signal(signal.SIGQUIT)
