"""A RESP2/3 client that adds nothing of its own and keeps the exact bytes of each reply."""
import select
import socket
import ssl
from collections.abc import Iterable, Sequence
from typing import Any

Argument = bytes | str | int | float
Address = tuple[str, int] | str


class Error(str):
    """An error reply, without its leading `-`."""


class Push(list[Any]):
    """A RESP3 push."""


class ReplyError(Exception):
    """Client.call got an error reply."""


def to_bytes(value: Argument) -> bytes:
    return value if isinstance(value, bytes) else str(value).encode()


def encode(*command: Argument) -> bytes:
    parts = [b"$%d\r\n%s\r\n" % (len(part), part) for part in map(to_bytes, command)]
    return b"*%d\r\n%s" % (len(parts), b"".join(parts))


def parse_info(text: bytes) -> dict[str, str]:
    lines = text.decode(errors="replace").splitlines()
    return dict(line.split(":", 1) for line in lines if ":" in line and line[0] != "#")


class Client:
    """Status replies read as str, strings as bytes, errors as Error, maps as dict, sets as list.

    A read raises EOFError when the peer has closed, and TimeoutError after `timeout` seconds.
    """

    def __init__(self, address: Address, tls: ssl.SSLContext | None = None, timeout: float = 30):
        if isinstance(address, str):
            self.socket = socket.socket(socket.AF_UNIX)
            self.socket.settimeout(timeout)
            self.socket.connect(address)
        else:
            self.socket = socket.create_connection(address, timeout)
            self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_hostname="localhost")
        self._buffer = bytearray()
        self._position = 0

    def __enter__(self) -> "Client":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self.socket.close()

    def write(self, data: bytes) -> None:
        self.socket.sendall(data)

    def send(self, *command: Argument) -> None:
        self.write(encode(*command))

    def call(self, *command: Argument) -> Any:
        """Returns the reply to one command, or raises ReplyError."""
        self.send(*command)
        reply = self.read()
        if isinstance(reply, Error):
            raise ReplyError(reply)
        return reply

    def error(self, *command: Argument) -> Error:
        """Returns the error that the command must get."""
        self.send(*command)
        reply = self.read()
        assert isinstance(reply, Error), f"expected an error, got {reply!r:.200}"
        return reply

    def raw(self, *command: Argument) -> bytes:
        self.send(*command)
        return self.read_raw()

    def pipeline(self, commands: Iterable[Sequence[Argument]]) -> list[Any]:
        """Sends the commands in one write and returns a reply for each, errors included."""
        frames = [encode(*command) for command in commands]
        self.write(b"".join(frames))
        return [self.read() for _ in frames]

    def info(self, *sections: str) -> dict[str, str]:
        return parse_info(self.call("INFO", *sections))

    def read(self) -> Any:
        del self._buffer[:self._position]
        self._position = 0
        return self._value()

    def read_raw(self) -> bytes:
        self.read()
        return bytes(self._buffer[:self._position])

    def read_bytes(self, count: int) -> bytes:
        while len(self._buffer) < self._position + count:
            self._fill()
        self._position += count
        return bytes(self._buffer[self._position - count:self._position])

    def read_to_end(self) -> bytes:
        """Waits for the peer to close, and returns all that was still unread."""
        try:
            while True:
                self._fill()
        except EOFError:
            return self.read_bytes(len(self._buffer) - self._position)

    def is_silent(self, seconds: float = 0.1) -> bool:
        """Whether neither data nor a close arrives for that long."""
        unread = len(self._buffer) > self._position
        poll = select.poll()
        poll.register(self.socket, select.POLLIN)
        return not unread and not poll.poll(seconds * 1000)

    def _fill(self) -> None:
        try:
            data = self.socket.recv(1 << 18)
        except (ConnectionResetError, ssl.SSLEOFError):
            data = b""
        if not data:
            raise EOFError("the peer closed the connection")
        self._buffer += data

    def _line(self) -> bytes:
        while (end := self._buffer.find(b"\r\n", self._position)) < 0:
            self._fill()
        line = bytes(self._buffer[self._position:end])
        self._position = end + 2
        return line

    def _value(self) -> Any:
        line = self._line()
        kind, text = line[:1], line[1:]
        match kind:
            case b":" | b"(":
                return int(text)
            case b"+":
                return text.decode(errors="replace")
            case b"-":
                return Error(text.decode(errors="replace"))
            case b"_" | b"$" | b"*" if text in (b"", b"-1"):
                return None
            case b"$" | b"=" | b"!":
                return self._string(kind, int(text))
            case b"*" | b"~":
                return [self._value() for _ in range(int(text))]
            case b">":
                return Push(self._value() for _ in range(int(text)))
            case b"%" | b"|":
                pairs = {self._value(): self._value() for _ in range(int(text))}
                return pairs if kind == b"%" else self._value()
            case b",":
                return float(text)
            case b"#":
                return text == b"t"
        raise ValueError(f"not RESP: {line!r:.200}")

    def _string(self, kind: bytes, length: int) -> bytes | Error:
        data = self.read_bytes(length)
        if self.read_bytes(2) != b"\r\n":
            raise ValueError("a string is longer than its header says")
        if kind == b"!":
            return Error(data.decode(errors="replace"))
        return data[len("txt:"):] if kind == b"=" else data
