"""Prometheus's own tools, on /metrics, the alert rules, the dashboard and plain INFO."""
import json
import re
import subprocess
from contextlib import closing
from urllib.request import ProxyHandler, build_opener

from ops_helpers import EASILY_HOT, ODD_KEYS, Web, reading
from support import wait_until
from support.keyweir import ROOT
from support.process import Server

MONITORING = ROOT / "packaging/monitoring"


def promtool(*arguments, text=None):
    done = subprocess.run(["promtool", *arguments], input=text, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def test_metrics_pass_the_linter(new_proxy):
    web = Web(new_proxy, EASILY_HOT)
    with reading(web.proxy, ODD_KEYS):
        text = wait_until(lambda: "hottest_key_qps{" in (now := web.get("/metrics")[1]) and now)
    promtool("check", "metrics", text=text)


def test_alerts_are_valid_and_fire():
    promtool("check", "rules", MONITORING / "alerts.yml")
    promtool("test", "rules", ROOT / "tests/ops/alerts_test.yml")


def test_the_dashboard_has_valid_queries(tmp_path):
    panels = json.loads((MONITORING / "dashboard.json").read_text())["panels"]
    queries = [target["expr"].replace("$__rate_interval", "1m")
               for panel in panels for target in panel["targets"]]
    rules = [{"record": f"query{index}", "expr": query} for index, query in enumerate(queries)]
    (tmp_path / "rules").write_text(json.dumps({"groups": [{"name": "all", "rules": rules}]}))
    promtool("check", "rules", tmp_path / "rules")


def test_alerts_and_dashboard_use_metrics_that_exist(new_proxy):
    offered = set(re.findall(r"keyweir_\w+", Web(new_proxy).get("/metrics")[1]))
    for path in MONITORING.iterdir():
        assert set(re.findall(r"keyweir_\w+", path.read_text())) - offered == set()


def test_the_redis_exporter_works_through_the_proxy(proxy, client):
    client.call("SET", "k", "v")
    with closing(Server()) as exporter:
        exporter.spawn(["prometheus-redis-exporter", "-redis.addr", proxy.url,
                        "-web.listen-address", exporter.address])
        exporter.wait_for(exporter.accepts, "listening")
        with build_opener(ProxyHandler({})).open(f"http://{exporter.address}/metrics") as page:
            lines = page.read().decode().splitlines()
    assert {"redis_up 1", 'redis_db_keys{db="db0"} 1',
            'redis_exporter_last_scrape_error{err=""} 0'} <= set(lines)
