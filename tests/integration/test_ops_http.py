"""The monitoring port, INFO's percentiles, logs and what systemd is told."""
import json
import os
import re
import socket
import subprocess
import sys
from contextlib import closing

import pytest
import redis as redis_py

from ops_helpers import EASILY_HOT, LARGE, LIMITED, ODD_KEYS, Web, reading
from support import free_port, run_cli, wait_until
from support.keyweir import ROOT


def percentiles(client, name):
    line = re.search(rf"(?m)^{name}:(\S+)", client.call("KEYWEIR", "INFO", "traffic").decode())[1]
    return {field: int(value) for field, value in re.findall(r"([\w.]+)=(\d+)", line)}


@pytest.mark.threaded
def test_metrics_count_every_worker_and_name_no_key(new_proxy):
    web = Web(new_proxy, EASILY_HOT + "[rule blobs]\nmatch = blob:*\nowner = media\n")
    for _ in range(6):
        client = web.proxy.client()
        client.pipeline([("SET", f"secret:{i}", "v") for i in range(100)])
        client.error("SET", "blob:secret", LARGE)
    assert web.metrics()["commands_total"] == 606
    with reading(web.proxy, [b"secret", *ODD_KEYS]):
        wait_until(lambda: web.metrics()["hot_keys"] == 1 + len(ODD_KEYS))
        hottest = r'rule_hottest_key_qps{rule="defaults",owner="shop \"A\\B\", team",kind="read"}'
        metrics = wait_until(lambda: (now := web.metrics()).get(hottest) and now)
    assert metrics["refused_max_value_total"] == 6
    assert metrics['rule_refused_total{rule="blobs",owner="media"}'] == 6
    assert metrics["ready"] == metrics["last_reload_successful"] == 1
    assert not [name for name in metrics if "secret" in name]
    for name in "command_duration_seconds", "request_size_bytes", "reply_size_bytes":
        buckets = [value for key, value in metrics.items() if key.startswith(f"{name}_bucket")]
        assert buckets == sorted(buckets) and buckets[-1] == metrics[f"{name}_count"] > 0


def test_latency_includes_the_time_in_redis_but_not_blocking(client):
    client.call("BLPOP", "nothing", 0.01)
    assert percentiles(client, "latency_usec")["max"] == 0
    client.call("EVAL", "local function now() local t = redis.call('TIME') "
                "return t[1] * 1e6 + t[2] end local from = now() "
                "repeat until now() - from > 50000", 0)
    assert percentiles(client, "latency_usec")["p99"] >= 50000


def test_samples_estimate_a_heavy_load_and_keep_replies_in_order(client):
    for start in range(0, 200000, 2000):
        replies = client.pipeline([("INCR", "n"), ("ECHO", "x" * 300)] * 1000)
        assert replies[::2] == list(range(start // 2 + 1, start // 2 + 1001))
    assert percentiles(client, "request_bytes")["p99"] == 322
    assert percentiles(client, "reply_bytes")["p99"] == 308
    samples = re.search(rb"latency_samples:(\d+)", client.call("INFO", "keyweir"))[1]
    assert 0 < int(samples) < 200000 / 32


def test_info_parses_in_a_client_library_whatever_the_keys(new_proxy):
    proxy = new_proxy(EASILY_HOT)
    for key in ODD_KEYS:
        proxy.client().error("SET", key, LARGE)
    with closing(redis_py.Redis(port=proxy.port)) as library, reading(proxy, ODD_KEYS):
        info = wait_until(lambda: (now := library.info("keyweir"))["hot_keys"] == 7 and now)
        assert "redis_version" in library.info()
    assert info["rejected_keys"] == 7 and info["hotkey6"]["qps"] > 0
    assert set(info["latency_usec"]) == {"p50", "p99", "p99.9", "max"}


def test_readiness_follows_redis_with_no_client_connected(new_proxy, redis):
    redis.kill()
    web = Web(new_proxy)
    assert web.get("/readyz") == (503, "Redis cannot be reached\n")
    assert web.get("/healthz") == (200, "ok\n")
    for change, status in [(redis.start, 200), (redis.kill, 503), (redis.start, 200)]:
        change()
        wait_until(lambda: web.get("/readyz")[0] == status)


def test_ready_without_a_login_of_its_own(new_proxy, new_redis):
    web = Web(new_proxy, backend=f"redis://{new_redis(requirepass='x').address}")
    wait_until(lambda: web.get("/readyz")[0] == 200)


def test_a_cluster_has_a_series_for_each_node(new_proxy, cluster):
    web = Web(new_proxy, backend=cluster)
    for node in cluster.primaries:
        wait_until(lambda: web.metrics().get(f'node_up{{address="{node.address}",role="primary"}}'))
    assert web.get("/readyz")[0] == 200


@pytest.mark.threaded
def test_not_ready_while_draining_and_answers_while_redis_hangs(new_proxy, redis):
    web = Web(new_proxy, "[proxy]\nshutdown-timeout = 60s")
    client = web.proxy.client()
    client.call("GET", "k")
    with redis.paused():
        client.send("INCR", "n")
        wait_until(lambda: web.metrics()["commands_total"] == 2)
        web.proxy.process.terminate()
        wait_until(lambda: web.get("/readyz") == (503, "draining\n"))
        assert web.get("/healthz")[0] == web.get("/status.json")[0] == 200
    assert client.read() == 1
    client.close()
    web.proxy.wait_for_exit()


def test_a_new_process_takes_over_the_port(new_proxy):
    old = Web(new_proxy)
    new = Web(new_proxy, web_port=old.port, port=old.proxy.port)
    old.proxy.stop()
    status = json.loads(new.get("/status.json")[1])
    assert status["keyweir_process_id"] == new.proxy.process.pid


def test_the_port_is_read_only_and_outlives_bad_requests(new_proxy, cleanup):
    web = Web(new_proxy)
    assert web.get("/metrics", "POST", body=LARGE)[0] == 405
    assert web.get("/../etc/passwd")[0] == 404
    assert web.get("/metrics?x=1", "HEAD") == (200, "")
    for junk in b"*1\r\n$4\r\nPING\r\n", b"GET /" + LARGE * 5, b"GET /metrics HTTP/1.1\r\n\r\n" * 9:
        with socket.create_connection(("127.0.0.1", web.port)) as sender:
            sender.sendall(junk)
    for _ in range(50):
        cleanup.enter_context(socket.create_connection(("127.0.0.1", web.port))).send(b"GET /")
    assert web.get("/healthz")[0] == 200


def test_keys_are_not_shown_to_a_name_that_was_pointed_at_loopback(new_proxy):
    web = Web(new_proxy)
    assert web.get("/status.json", headers={"Host": "127.0.0.1.example"})[0] == 403
    assert web.get("/metrics", headers={"Host": "proxy.example:9380"})[0] == 200
    for host in "localhost:9380", "[::1]:9380":
        assert web.get("/status.json", headers={"Host": host})[0] == 200


STATUSES = """import http.client
for path in "/", "/status.json", "/metrics", "/readyz":
    (connection := http.client.HTTPConnection("192.0.2.1", 9380)).request("GET", path)
    print(connection.getresponse().status == 403)
connection = http.client.HTTPConnection("127.0.0.1", 9380)
connection.request("GET", "/", headers={"Host": "elsewhere.example"})
print(connection.getresponse().status == 403)"""


@pytest.mark.parametrize("protected", ["yes", "no"])
def test_keys_are_shown_beyond_loopback_only_if_asked(new_proxy, protected):
    isolate = ["unshare", "-rn", "sh", "-c",
               'ip link set lo up && ip address add 192.0.2.1 dev lo && exec "$@"', "sh"]
    if subprocess.run([*isolate, "true"], capture_output=True).returncode:
        pytest.skip("needs a network namespace")
    proxy = new_proxy(f"[proxy]\nmetrics = 0.0.0.0:9380\nprotected-mode = {protected}",
                      prefix=isolate)
    forbidden = subprocess.check_output(
        ["nsenter", "--preserve-credentials", "-U", "-n", "-t", str(proxy.process.pid),
         sys.executable, "-c", STATUSES], text=True, timeout=30).split()
    hidden = str(protected == "yes")
    assert forbidden == [hidden, hidden, "False", "False", hidden]


def test_a_taken_port_stops_the_start(redis):
    done = run_cli("--metrics", redis.address, "--listen", f"127.0.0.1:{free_port()}",
                   "--backend", redis.url)
    assert done.returncode == 1 and f"cannot listen on {redis.address}" in done.stderr


def test_json_logs_are_one_object_a_line(new_proxy):
    proxy = new_proxy(LIMITED + "[proxy]\nlog-format = json")
    for key in list(ODD_KEYS)[1:5]:
        proxy.client().error("SET", key, LARGE)
    events = [json.loads(line) for line in proxy.log.splitlines()]
    refusals = [event for event in events if event["level"] == "warning"]
    assert [event["key"].encode().decode("unicode_escape").encode("latin1")
            for event in refusals] == list(ODD_KEYS)[1:5]
    assert all(re.fullmatch(r"[\d-]+T[\d:.]+Z", event["time"]) for event in events)


def test_level_and_format_change_at_a_reload(new_proxy):
    proxy = new_proxy(LIMITED + "[proxy]\nlog-format = json")
    proxy.reload(LIMITED + "[proxy]\nlog-level = warning")
    before = len(proxy.log)
    proxy.client().error("SET", "k", LARGE)
    proxy.stop()
    assert re.fullmatch(r"\S+ warning: refused set: key=k .*\n", proxy.log[before:])


def test_systemd_hears_of_readiness(new_proxy):
    name = f"keyweir-notify-{free_port()}"
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
        manager.bind(f"\0{name}")
        manager.settimeout(30)
        proxy = new_proxy(env={"NOTIFY_SOCKET": f"@{name}"})
        assert manager.recv(100) == b"READY=1"
        assert proxy.client().call("PING") == "PONG"


def test_the_manual_lists_every_metric(new_proxy):
    """After adding a metric, run this with UPDATE_DOCS=1."""
    web, sections = Web(new_proxy), {}
    for part in web.proxy.client().call("KEYWEIR", "INFO").decode().split("# ")[1:]:
        sections |= dict.fromkeys(re.findall(r"\n(\w+):", part), f"`{part.split()[0].lower()}`")
    rows = "".join(
        f"| `{name}` | {sections.get(name.removesuffix('_total'), '')} | {meaning} |\n"
        for name, meaning in re.findall(r"# HELP keyweir_(\w+) (.*)", web.get("/metrics")[1]))
    page, heading = ROOT / "docs/monitoring.md", "| Metric | Section | Meaning |\n|---|---|---|\n"
    if os.environ.get("UPDATE_DOCS"):
        page.write_text(page.read_text().split(heading)[0] + heading + rows)
    assert page.read_text().split(heading)[1] == rows
