"""A real Redis server. $REDIS_SERVER names the binary."""
import os
from collections.abc import Iterable, Sequence
from typing import Any

from .process import Server, free_port, wait_until
from .resp import Argument, Client, Error, ReplyError, parse_info
from .tls import Certificate

DEFAULTS: dict[str, Argument] = {
    "save": '""', "enable-debug-command": "yes", "repl-diskless-sync-delay": 0,
    "repl-diskless-load": "swapdb",
}


class Redis(Server):
    """Keyword arguments are redis.conf options, with `_` for `-`.

    With `tls`, the server also takes TLS connections at `tls_url`.
    """

    def __init__(self, host: str = "127.0.0.1", port: int | None = None,
                 tls: Certificate | None = None, **options: Argument):
        super().__init__(host, port)
        self.password = options.get("requirepass")
        self._admin: Client | None = None
        settings = {"bind": host, "port": self.port, **DEFAULTS}
        if tls:
            self.tls_port = free_port()
            self.tls_url = f"rediss://localhost:{self.tls_port}"
            settings |= {"tls-port": self.tls_port, "tls-cert-file": str(tls.cert),
                         "tls-key-file": str(tls.key), "tls-ca-cert-file": str(tls.ca),
                         "tls-auth-clients": "no"}
        settings |= {name.replace("_", "-"): value for name, value in options.items()}
        (self.folder / "redis.conf").write_text(
            "".join(f"{name} {value!s}\n" for name, value in settings.items()))
        self.start()

    def command_line(self) -> list[str]:
        return [os.environ.get("REDIS_SERVER", "redis-server"), "redis.conf"]

    def start(self) -> None:
        """Starts the server, also after kill(), on the same port."""
        self._admin = None
        self.spawn(self.command_line())
        self.wait_for(self.accepts, "listening")

    def call(self, *command: Argument) -> Any:
        return self.batch([command])[0]

    def batch(self, commands: Iterable[Sequence[Argument]]) -> list[Any]:
        """Runs commands on a direct connection that is kept open. An error raises ReplyError."""
        if not self._admin or not self._admin.is_silent(0):
            self._admin = self.client()
            if self.password:
                self._admin.call("AUTH", self.password)
        replies = self._admin.pipeline(commands)
        for reply in replies:
            if isinstance(reply, Error):
                raise ReplyError(reply)
        return replies

    def info(self, *sections: str) -> dict[str, str]:
        return parse_info(self.call("INFO", *sections))

    @property
    def version(self) -> tuple[int, ...]:
        return tuple(map(int, self.info("server")["redis_version"].split(".")))

    def calls(self, command: str) -> int:
        """How often the server has run a command, such as `get` or `script|load`."""
        stats = self.info("commandstats").get(f"cmdstat_{command.lower()}", "calls=0")
        return int(stats.split(",")[0].removeprefix("calls="))

    def wait_for_blocked(self, count: int = 1) -> None:
        wait_until(lambda: int(self.info("clients")["blocked_clients"]) == count,
                   f"{count} blocked clients")

    def wait_for_sync(self, primary: "Redis") -> None:
        """Waits until this replica holds all that the primary holds now."""
        offset = int(primary.info("replication")["master_repl_offset"])

        def in_sync() -> bool:
            state = self.info("replication")
            return (state.get("master_link_status") == "up"
                    and int(state["master_repl_offset"]) >= offset)
        wait_until(in_sync, "the replica")

    def follow(self, primary: "Redis") -> None:
        self.call("REPLICAOF", primary.host, primary.port)
        self.wait_for_sync(primary)
