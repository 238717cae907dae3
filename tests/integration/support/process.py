"""Ports, child processes and waiting."""
import os
import random
import shutil
import signal
import socket
import ssl
import subprocess
import tempfile
import time
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TypeVar

from .resp import Client

T = TypeVar("T")
PORTS = range(10000, 32000)  # below the ports that the kernel gives to outgoing connections
MAX_CLAIMS = 200  # older ports are by then bound or finished with
_claims: deque[socket.socket] = deque()


def free_port() -> int:
    """Returns a port that no other test run on this machine gets.

    A failed bind cannot be relied on to show a clash, as two proxies may share a port. So each
    port is claimed by an abstract socket, which the kernel releases however this process ends.
    """
    while True:
        port = random.SystemRandom().choice(PORTS)
        claim = socket.socket(socket.AF_UNIX)
        try:
            claim.bind(f"\0keyweir-test-port-{port}")
            socket.create_server(("127.0.0.1", port)).close()
        except OSError:
            claim.close()
        else:
            _claims.append(claim)
            if len(_claims) > MAX_CLAIMS:
                _claims.popleft().close()
            return port


def wait_until(condition: Callable[[], T], what: str = "", timeout: float = 30) -> T:
    """Polls until the condition returns something true, and returns that."""
    deadline = time.monotonic() + timeout
    pause = 0.002
    while not (result := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {timeout} s for {what or condition}")
        time.sleep(pause)
        pause = min(pause * 1.5, 0.05)
    return result


class Server:
    """A child process that listens on a port, with a folder and a log of its own."""

    def __init__(self, host: str = "127.0.0.1", port: int | None = None):
        self.host = host
        self.port = port or free_port()
        self.folder = Path(tempfile.mkdtemp(prefix="keyweir-"))
        self.process: subprocess.Popen[bytes]
        self._clients: list[Client] = []

    @property
    def address(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"

    @property
    def url(self) -> str:
        return f"redis://{self.address}"

    @property
    def log(self) -> str:
        return (self.folder / "log").read_text(errors="replace")

    def spawn(self, command: Sequence[str], env: Mapping[str, str] | None = None) -> None:
        """Starts the process. It dies with the calling thread, so a killed run leaves none."""
        with open(self.folder / "log", "wb") as log:
            self.process = subprocess.Popen(
                ["setpriv", "--pdeathsig", "KILL", *command], cwd=self.folder,
                env={**os.environ, **(env or {})}, stdin=subprocess.DEVNULL, stdout=log, stderr=log)

    def wait_for(self, condition: Callable[[], object], what: str) -> None:
        """Like wait_until, but gives up as soon as the process has ended."""
        wait_until(lambda: condition() or self.process.poll() is not None, what)
        if not condition():
            raise RuntimeError(f"{self.address} ended before {what}:\n{self.log}")

    def wait_for_log(self, text: str, count: int = 1) -> None:
        self.wait_for(lambda: self.log.lower().count(text.lower()) >= count, f"logging {text!r}")

    def accepts(self) -> bool:
        try:
            socket.create_connection((self.host, self.port)).close()
        except ConnectionRefusedError:
            return False
        return True

    def client(self, protocol: int = 2, tls: ssl.SSLContext | None = None) -> Client:
        client = Client((self.host, self.port), tls)
        self._clients.append(client)
        if protocol == 3:
            client.call("HELLO", 3)
        return client

    def close_clients(self) -> None:
        for client in self._clients:
            client.close()

    def memory(self, field: str = "VmRSS") -> int:
        """Resident bytes now or, with VmHWM, at their peak."""
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return int(status.split(f"{field}:")[1].split()[0]) * 1024

    @contextmanager
    def paused(self) -> Iterator[None]:
        self.process.send_signal(signal.SIGSTOP)
        os.waitid(os.P_PID, self.process.pid, os.WSTOPPED | os.WEXITED | os.WNOWAIT)
        try:
            yield
        finally:
            self.process.send_signal(signal.SIGCONT)

    def kill(self) -> None:
        self.process.kill()
        self.process.wait()

    def close(self) -> None:
        self.close_clients()
        if hasattr(self, "process"):
            self.kill()
        shutil.rmtree(self.folder, ignore_errors=True)
