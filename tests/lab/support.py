"""Processes, ports and waiting."""

import contextlib
import functools
import os
import select
import socket
import socketserver
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, TypeVar

Json = dict[str, Any]
T = TypeVar("T")

REPOSITORY = Path(__file__).resolve().parents[2]
PATIENCE = 30 * 60


@functools.cache
def prepared(part: str) -> Path:
    done = subprocess.run([REPOSITORY / "tests/lab/prepare", part], check=False, stdout=subprocess.PIPE, text=True)
    if done.returncode:
        sys.exit(f"Cannot build the lab's {part}.")
    return Path(done.stdout.strip())


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def start(command: Sequence[str | Path], log: Path, **environment: str) -> subprocess.Popen[bytes]:
    with log.open("ab") as file:
        return subprocess.Popen(
            command, stdin=subprocess.DEVNULL, stdout=file, stderr=file, env={**os.environ, **environment}
        )


def stop(process: subprocess.Popen[bytes]) -> None:
    process.terminate()
    try:
        process.wait(60)
    except subprocess.TimeoutExpired:
        process.kill()
        process.wait()


def eventually(what: str, look: Callable[[], T | None], seconds: float = PATIENCE) -> T:
    deadline = time.monotonic() + seconds
    while not (found := look()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"Gave up waiting for {what}.")
        time.sleep(0.5)
    return found


class Relay(socketserver.ThreadingTCPServer):
    """Passes connections on to a port, and drops them for as long as `is_cut` says."""

    daemon_threads = True

    def __init__(self, target: int) -> None:
        super().__init__(("127.0.0.1", 0), socketserver.BaseRequestHandler)
        self.target, self.port = target, self.server_address[1]
        self.is_cut: Callable[[], bool] = lambda: False
        self.dropped = 0
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def finish_request(self, request: Any, client_address: Any) -> None:
        with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", self.target)) as onward:
            while True:
                readable = select.select([request, onward], [], [], 0.2)[0]
                if self.is_cut():
                    self.dropped += 1
                    return
                for source in readable:
                    if not (data := source.recv(1 << 16)):
                        return
                    (onward if source is request else request).sendall(data)
