"""Two real Ray nodes, in a network namespace that has only loopback, so that none can call out.

Run as a program inside that namespace, this starts the nodes and obeys lines on its input.
"""

import fcntl
import os
import socket
import struct
import subprocess
import sys
import tempfile
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import psutil

# The namespace is the tests' own, so these ports are free.
ADDRESS = "127.0.0.1:6379"
CLIENT_ADDRESS = "ray://127.0.0.1:10001"
_REPORT_PORT = 8099
_ISOLATED = ["unshare", "--user", "--map-root-user", "--net"]


def can_isolate():
    with suppress(OSError):
        return subprocess.run([*_ISOLATED, "true"], capture_output=True).returncode == 0
    return False


class Nodes:
    """A head and one more node, each with one CPU."""

    def __init__(self, holder, folder, environment):
        self._holder = holder
        self.folder = folder
        self.environment = environment
        self._raylet = self._answer()

    def inside(self, *command):
        """The command that runs this one in the nodes' namespace."""
        namespaces = ["--user", "--preserve-credentials", "--net"]
        return ["nsenter", f"--target={self._holder.pid}", *namespaces, *command]

    def second_is_working(self):
        return bool(_descendants(self._raylet, "ray::run_partition"))

    def client_servers(self):
        """The head starts one for each client."""
        return _descendants(self._holder.pid, "--mode=specific-server")

    def kill_second(self):
        raylet = psutil.Process(self._raylet)
        for process in [raylet, *raylet.children(recursive=True)]:
            with suppress(psutil.NoSuchProcess):
                process.kill()

    def replace_second(self):
        print(file=self._holder.stdin, flush=True)
        self._raylet = self._answer()

    def _answer(self):
        while not (line := self._holder.stdout.readline()).startswith("raylet "):
            assert line, "Ray did not start."
        return int(line.split()[1])


def _descendants(pid, words):
    """Those with these words in their command."""
    found = set()
    for process in psutil.Process(pid).children(recursive=True):
        with suppress(psutil.Error):
            if words in " ".join(process.cmdline()):
                found.add(process)
    return found


@contextmanager
def ray_nodes():
    # Not under pytest's folder, which is too long a path for a socket.
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        # With this file, Ray does not ask the clouds' metadata addresses where it runs.
        (folder / "ray_bootstrap_config.yaml").write_text("max_workers: 1\n")
        kernels = os.environ.get("XDG_CACHE_HOME", str(Path.home() / ".cache"))
        environment = {
            "HOME": name,
            "TMPDIR": name,
            "XDG_CACHE_HOME": kernels,
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_USAGE_STATS_REPORT_URL": f"http://127.0.0.1:{_REPORT_PORT}",
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
            "GRPC_ENABLE_FORK_SUPPORT": "0",
            "RAY_AUTH_MODE": "token",
            "RAY_AUTH_TOKEN": "a-token-for-tests",
        }
        with subprocess.Popen(
            [*_ISOLATED, sys.executable, __file__],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            env=os.environ | environment,
        ) as holder:
            yield Nodes(holder, folder, environment)


class _Sink(BaseHTTPRequestHandler):
    def do_POST(self):
        self.send_response(200)
        self.end_headers()


def _bring_up_loopback():
    assert [name for _, name in socket.if_nameindex()] == ["lo"]
    set_flags = 0x8914
    is_up = 1
    with socket.socket() as handle:
        fcntl.ioctl(handle, set_flags, struct.pack("16sH22x", b"lo", is_up))


def _hold_nodes():
    _bring_up_loopback()
    sink = HTTPServer(("127.0.0.1", _REPORT_PORT), _Sink)
    threading.Thread(target=sink.serve_forever, daemon=True).start()
    from ray.cluster_utils import Cluster

    head = {
        "gcs_server_port": 6379,
        "ray_client_server_port": 10001,
        "include_dashboard": False,
        # A lost node is then given up in seconds.
        "_system_config": {"health_check_period_ms": 500, "health_check_initial_delay_ms": 0},
    }
    cluster = Cluster(initialize_head=True, head_node_args=head)
    try:
        while True:
            node = cluster.add_node()
            print("raylet", node.all_processes["raylet"][0].process.pid, flush=True)
            if not sys.stdin.readline():
                break
            cluster.remove_node(node, allow_graceful=False)
    finally:
        cluster.shutdown()


if __name__ == "__main__":
    _hold_nodes()
