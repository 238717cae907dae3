"""For the tests of monitoring, here and in tests/ops."""
import http.client
import re
import time

from support import free_port
from workload import running

# Each key, and how a view shows it.
ODD_KEYS = {
    b"say \"hi\", it's=a\\b": r'''"say \"hi\", it's=a\\b"''',
    b"two\r\nlines:1\n# Hotkeys": r'"two\x0d\x0alines:1\x0a# Hotkeys"',
    b"\x1b[2J\x1b]0;t\x07\xc2\x9b31m": r'"\x1b[2J\x1b]0;t\x07\xc2\x9b31m"',
    b"</script><img src=x onerror=alert(1)>": '"</script><img src=x onerror=alert(1)>"',
    b"\xff\xfe\x00bad\xc3": r'"\xff\xfe\x00bad\xc3"',
    "日本語:é%s%n\u202e".encode(): r'"日本語:é%s%n\xe2\x80\xae"',
    b"12345": "12345",
}
LARGE = b"x" * 20000
LIMITED = "[defaults]\nmax-value = 10kb\n"
EASILY_HOT = LIMITED + "hot-qps = 20\nhot-floor = 20\nowner = shop \"A\\B\", team\n"


class Web:
    """A proxy with its monitoring port."""

    def __init__(self, new_proxy, policy="", web_port=None, args=(), **options):
        self.port = web_port or free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self.proxy = new_proxy(policy, args=["--metrics", f"127.0.0.1:{self.port}", *args],
                               **options)

    def get(self, path, method="GET", **options):
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=30)
        try:
            connection.request(method, path, **options)
            response = connection.getresponse()
            return response.status, response.read().decode()
        finally:
            connection.close()

    def metrics(self):
        status, text = self.get("/metrics")
        assert status == 200
        pairs = re.findall(r"(?m)^keyweir_(.*) (\S+)$", text)
        assert len(dict(pairs)) == len(pairs)
        return {name: float(value) for name, value in pairs}


def reading(proxy, keys, name="shop", db=0):
    """Keeps the keys hot under EASILY_HOT."""
    client = proxy.client()
    client.call("CLIENT", "SETNAME", name)
    client.call("SELECT", db)

    def read():
        time.sleep(0.02)
        client.pipeline([("GET", key) for key in keys] * 20)
    return running(read)
