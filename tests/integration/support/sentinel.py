"""A primary and a replica, watched by real Sentinels."""
from .process import wait_until
from .redis import Redis
from .resp import Argument, Error


class Sentinel(Redis):
    def command_line(self) -> list[str]:
        return [*super().command_line(), "--sentinel"]


class Sentinels:
    """Keyword arguments are options of the Sentinels."""

    name = "main"

    def __init__(self, count: int = 1, **options: Argument):
        self.servers = first, replica = Redis(), Redis()
        replica.follow(first)
        options = {f"sentinel monitor {self.name}": f"{first.host} {first.port} {count // 2 + 1}",
                   f"sentinel down-after-milliseconds {self.name}": 1000,
                   f"sentinel failover-timeout {self.name}": 3000, **options}
        self.sentinels = [Sentinel("127.0.0.1", None, None, **options) for _ in range(count)]
        self.addresses = ",".join(sentinel.address for sentinel in self.sentinels)
        self.url = f"redis+sentinel://{self.addresses}/{self.name}"
        for sentinel in self.sentinels:
            sentinel.wait_for_log("+slave slave")
            sentinel.wait_for_log("+sentinel sentinel", count - 1)

    @property
    def primary(self) -> Redis:
        """The server that the last Sentinel names now."""
        port = int(self.sentinels[-1].call("SENTINEL", "GET-MASTER-ADDR-BY-NAME", self.name)[1])
        return next(server for server in self.servers if server.port == port)

    def failover(self) -> Redis:
        """Promotes the replica while the old primary stays up, and returns the new primary."""
        old, client = self.primary, self.sentinels[-1].client()
        request = [("SENTINEL", "FAILOVER", self.name)]
        wait_until(lambda: not isinstance(client.pipeline(request)[0], Error), "a fit replica")
        wait_until(lambda: self.primary is not old, "the failover")
        return self.primary

    def close(self) -> None:
        for server in (*self.sentinels, *self.servers):
            server.close()
