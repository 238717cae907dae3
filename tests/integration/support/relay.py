"""A TCP relay that holds back, rewrites or cuts traffic on its way to a real server."""
import socket
import threading
from collections.abc import Callable
from contextlib import suppress

from .process import Server, free_port, wait_until


class Link:
    """One relayed connection. `requests` and `replies` hold all that was read from each side."""

    def __init__(self, client: socket.socket, server: socket.socket):
        self.client, self.server = client, server
        self.requests, self.replies = bytearray(), bytearray()
        self.requests_flow, self.replies_flow = threading.Event(), threading.Event()
        self.release()

    def hold_requests(self) -> None:
        self.requests_flow.clear()

    def hold_replies(self) -> None:
        self.replies_flow.clear()

    def release(self) -> None:
        self.requests_flow.set()
        self.replies_flow.set()

    def answer(self, data: bytes) -> None:
        """Writes to the connecting side as if the server had."""
        self.client.sendall(data)

    def cut(self) -> None:
        for side in (self.client, self.server):
            with suppress(OSError):
                side.shutdown(socket.SHUT_RDWR)
        self.release()


Hook = Callable[[Link, bytes], bytes]


class Relay:
    """`on_request` and `on_reply` see each chunk read, and return the bytes to pass on."""

    def __init__(self, target: Server):
        self.target = target
        self.host, self.port = "127.0.0.1", free_port()
        self.url = f"redis://{self.host}:{self.port}"
        self.links: list[Link] = []
        self.on_request: Hook = lambda link, data: data
        self.on_reply: Hook = lambda link, data: data
        self.start()

    def start(self) -> None:
        """Listens, also after close()."""
        self._listener = socket.create_server((self.host, self.port))
        self._acceptor = threading.Thread(target=self._accept, daemon=True)
        self._acceptor.start()

    def hold_replies_from(self, marker: bytes) -> None:
        """The next link to carry a request with this text holds its replies until release()."""
        armed = threading.Lock()

        def hook(link: Link, data: bytes) -> bytes:
            if marker in data and armed.acquire(blocking=False):
                link.hold_replies()
            return data
        self.on_request = hook

    def link_with(self, marker: bytes) -> Link:
        """Waits for a request with this text, and returns the newest link that carried one."""
        return wait_until(lambda: [link for link in self.links if marker in link.requests],
                          f"a request with {marker!r}")[-1]

    def release(self) -> None:
        for link in self.links:
            link.release()

    def cut(self) -> None:
        for link in self.links:
            link.cut()

    def close(self) -> None:
        """Cuts every link and refuses new ones."""
        with suppress(OSError):
            self._listener.shutdown(socket.SHUT_RDWR)
        self._acceptor.join()
        self._listener.close()
        self.cut()

    def _accept(self) -> None:
        with suppress(OSError):
            while True:
                client = self._listener.accept()[0]
                threading.Thread(target=self._serve, args=[client], daemon=True).start()

    def _serve(self, client: socket.socket) -> None:
        target = (self.target.host, self.target.port)
        with suppress(OSError), client, socket.create_connection(target) as server:
            for side in (client, server):
                side.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            link = Link(client, server)
            self.links.append(link)
            replies = threading.Thread(target=_pump, daemon=True, args=[
                server, client, link.replies, link.replies_flow,
                lambda data: self.on_reply(link, data)])
            replies.start()
            _pump(client, server, link.requests, link.requests_flow,
                  lambda data: self.on_request(link, data))
            replies.join()


def _pump(source: socket.socket, sink: socket.socket, seen: bytearray, flow: threading.Event,
          hook: Callable[[bytes], bytes]) -> None:
    with suppress(OSError):
        while data := source.recv(1 << 16):
            passed = hook(data)
            seen += data
            flow.wait()
            sink.sendall(passed)
    with suppress(OSError):
        sink.shutdown(socket.SHUT_WR)
