"""A real Valkey on loopback, with its files in a test's folder."""

import socket
import subprocess
from contextlib import suppress

from services import free_port, program, wait_for

DURABLE = ("--appendonly", "yes", "--appendfsync", "always")


class ValkeyServer:
    def __init__(self, folder, flags=DURABLE):
        self.folder = folder
        self.port = free_port()
        self.url = f"valkey://127.0.0.1:{self.port}"
        # Without compression, a search of its files finds every id that they hold.
        place = ["--bind", "127.0.0.1", "--port", self.port, "--dir", folder]
        self._command = [program("valkey-server"), *place, "--rdbcompression", "no", *flags]
        folder.mkdir(exist_ok=True)

    def start(self):
        with (self.folder / "server.log").open("ab") as log:
            self.process = subprocess.Popen(list(map(str, self._command)), stdout=log, stderr=log)
        wait_for(lambda: self.process.poll() is not None or self._answers(), "Valkey")
        assert self.process.poll() is None, (self.folder / "server.log").read_text()

    def kill(self):
        self.process.kill()
        self.process.wait()

    def _answers(self):
        with suppress(OSError), socket.create_connection(("127.0.0.1", self.port), 1) as client:
            client.sendall(b"PING\r\n")
            return client.recv(100).startswith((b"+PONG", b"-NOAUTH"))

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *error):
        self.kill()
