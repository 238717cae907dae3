"""What the tests of scan, delete, trim, snapshots and compression share."""
import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

from split_helpers import MARK, as_dict

ADDERS = {"hash": "'HSET', KEYS[1], 'f' .. i, pad .. i", "set": "'SADD', KEYS[1], pad .. i",
          "zset": "'ZADD', KEYS[1], i / 3, pad .. i", "list": "'RPUSH', KEYS[1], pad .. i",
          "stream": "'XADD', KEYS[1], i .. '-0', 'f', pad .. i"}


def build(server, key, kind, count, pad=0, first=1):
    """Makes a collection inside Redis."""
    server.call("EVAL", f"local pad = ('x'):rep({pad}) for i = {first}, {first + count - 1} do "
                f"redis.call({ADDERS[kind]}) end", 1, key)


def content(client, key):
    kind = client.call("TYPE", key)
    read = {"string": lambda: client.call("GET", key),
            "hash": lambda: as_dict(client.call("HGETALL", key)),
            "set": lambda: set(client.call("SMEMBERS", key)),
            "zset": lambda: client.call("ZRANGE", key, 0, -1, "WITHSCORES"),
            "list": lambda: client.call("LRANGE", key, 0, -1),
            "stream": lambda: client.call("XRANGE", key, "-", "+"),
            "none": lambda: None}
    return kind, read[kind]()


def hidden(redis):
    return redis.call("KEYS", b"*" + MARK + b"*")


def cli(proxy, *arguments):
    """Runs a subcommand that must succeed, and returns its JSON."""
    done = proxy.cli(*arguments, "--json")
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def refusal(proxy, *arguments, status=1):
    done = proxy.cli(*arguments)
    assert done.returncode == status, done.stdout + done.stderr
    return done.stderr


class Hook(HTTPServer):
    """Keeps the JSON that is posted to it. `statuses` are answered first, and then 204."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), self.Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/s3cret"
        self.events, self.statuses = [], []
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()

    def named(self, name):
        return [event for event in self.events if event["event"] == name]

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            event = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            status = self.server.statuses.pop(0) if self.server.statuses else 204
            if status == 204 and self.headers["Content-Type"] == "application/json":
                self.server.events.append(event)
            self.send_response(status)
            self.end_headers()

        def log_message(self, *_):
            pass
