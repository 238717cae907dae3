"""The proxy under test. $KEYWEIR names the binary."""
import os
import re
import subprocess
import textwrap
from collections.abc import Mapping, Sequence
from pathlib import Path

from .process import Server

ROOT = Path(__file__).resolve().parents[3]
BINARY = Path(os.environ.get("KEYWEIR", ROOT / "build/keyweir")).resolve()
SANITIZER_REPORT = re.compile(r"(ERROR|WARNING|FATAL): \w+Sanitizer|runtime error:")
SANITIZER_OPTIONS = {"UBSAN_OPTIONS": "halt_on_error=1:print_stacktrace=1",
                     "TSAN_OPTIONS": "halt_on_error=1:atexit_sleep_ms=0:"
                                     f"suppressions='{Path(__file__).with_name('tsan.supp')}'"}


def run_cli(*arguments: object, timeout: float = 60) -> subprocess.CompletedProcess[str]:
    """Runs keyweir to its end. A sanitizer report is an error."""
    done = subprocess.run([BINARY, *map(str, arguments)], capture_output=True, errors="replace",
                          env={**os.environ, **SANITIZER_OPTIONS}, stdin=subprocess.DEVNULL,
                          timeout=timeout)
    assert not SANITIZER_REPORT.search(done.stderr), done.stderr
    return done


class Keyweir(Server):
    """`backend` and `threads` become flags; None leaves them to the policy, as does
    `listen=False`. `prefix` is a command that execs the proxy, such as taskset or prlimit.
    """

    def __init__(self, backend: str | None, policy: str = "", *, threads: int | None = 1,
                 args: Sequence[str] = (), env: Mapping[str, str] | None = None,
                 host: str = "127.0.0.1", port: int | None = None, listen: bool = True,
                 prefix: Sequence[str] = (), binary: Path = BINARY):
        super().__init__(host, port)
        self.policy_file = self.folder / "keyweir.ini"
        self.write_policy(policy)
        flags = {"--config": self.policy_file, "--listen": listen and self.address,
                 "--backend": backend, "--threads": threads}
        self._command = [*prefix, str(binary), *args]
        self._command += [str(word) for flag in flags.items() if flag[1] for word in flag]
        self._env = {**SANITIZER_OPTIONS, **(env or {})}
        self.start()

    def start(self) -> None:
        """Starts the proxy, also after stop() or kill(), on the same port."""
        self._killed = False
        self.spawn(self._command, self._env)
        self.wait_for_log("ready to accept connections")

    @property
    def sanitized(self) -> bool:
        """Whether memory figures are a sanitizer's rather than the proxy's."""
        return bool(re.search("lib[at]san", Path(f"/proc/{self.process.pid}/maps").read_text()))

    def write_policy(self, policy: str) -> None:
        draft = self.folder / "draft"
        draft.write_text(textwrap.dedent(policy))
        draft.replace(self.policy_file)

    def reload(self, policy: str) -> None:
        self.write_policy(policy)
        with self.client() as client:
            client.call("KEYWEIR", "RELOAD")

    def cli(self, *arguments: object) -> subprocess.CompletedProcess[str]:
        """Runs a subcommand against this proxy."""
        return run_cli(*arguments, "--proxy", self.url)

    def kill(self) -> None:
        self._killed = True
        super().kill()

    def wait_for_exit(self) -> None:
        """Requires a clean end: status 0 unless killed, and no sanitizer report."""
        status = self.process.wait(30)
        assert status == 0 or self._killed, f"keyweir ended with status {status}:\n{self.log}"
        assert not SANITIZER_REPORT.search(self.log), self.log

    def stop(self) -> None:
        self.process.terminate()
        self.wait_for_exit()

    def close(self) -> None:
        try:
            self.close_clients()
            self.stop()
        finally:
            super().close()
