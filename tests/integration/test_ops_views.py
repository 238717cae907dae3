"""RESP, INFO, JSON and Prometheus are forms of one report, in which scripts rely on the order."""
import json
import re

import pytest

from ops_helpers import EASILY_HOT, LARGE, LIMITED, ODD_KEYS, Web, reading
from support import Error, wait_until
from support.resp import parse_info
from test_allocation_failures import LIBRARY

SENDER = "addr user name"


def names(line):
    return " ".join(field.split("=")[0] for field in line.split(","))


def test_a_hot_key_has_its_fields_in_order_in_each_view(new_proxy):
    web = Web(new_proxy, EASILY_HOT)
    client = web.proxy.client()
    client.call("HELLO", 3)
    with reading(web.proxy, [b"a,b"], name="x=1"):
        row, = wait_until(lambda: (rows := client.call("KEYWEIR", "HOTKEYS"))
                          and rows[0][b"clients"] and rows)
        info = wait_until(lambda: "origin0" in (now := client.info("keyweir")) and now)
        shown, = wait_until(lambda: json.loads(web.get("/status.json")[1]).get("hotkey"))
    assert b" ".join(row) == (b"key db qps write_qps share bytes_per_second kind node rule owner "
                              b"action reason commands clients hot_ms")
    origin = f"kind bytes_per_second command node rule owner {SENDER} reason"
    assert names(info["hotkey0"]) == "key db qps share action"
    assert names(info["origin0"]) == origin
    assert " ".join(shown) == f"key key_id db qps share action advice {origin}"
    assert (row[b"key"], row[b"clients"][0][b"name"]) == (b"a,b", b"x=1")
    assert re.match(r"key=a\\x2cb,db=0,qps=\d+,share=\d\.\d\d,", info["hotkey0"])
    assert r",name=x\x3d1," in info["origin0"]
    assert (shown["key"], shown["key_id"], shown["name"]) == ("a,b", r"a\x2cb", "x=1")
    assert isinstance(row[b"share"], float) and isinstance(shown["share"], float)


def test_the_page_and_top_agree_whatever_the_keys(new_proxy):
    """The page's JSON is made from the report, and top's from the text of INFO."""
    web = Web(new_proxy, LIMITED + "[rule 7]\nmatch = 1*\n")
    client = web.proxy.client()
    client.call("CLIENT", "SETNAME", "42")
    keys = [*ODD_KEYS, b"", b"long" * 70]
    for key in keys:
        client.error("SET", key, LARGE)
    views = [json.loads(text)["rejected_key"]
             for text in (web.get("/status.json")[1], web.proxy.cli("top", "--json").stdout)]
    page, top = ({row["key_id"]: [item for item in row.items()
                                  if item[0] not in ("seconds_ago", "proxy")] for row in rows}
                 for rows in views)
    assert page == top and len(page) == len(keys)
    assert {("key", "12345"), ("rule", "7"), ("name", "42"), ("refused", 1)} <= set(page["12345"])
    line = parse_info(client.call("KEYWEIR", "INFO", "admission"))["rejected_key0"]
    figures = f"refused observed command size limit rule seconds_ago {SENDER}"
    assert names(line) == f"key db {figures}"
    client.call("HELLO", 3)
    assert names(client.call("KEYWEIR", "EXPLAIN", "12345")[b"rejects"].decode()) == figures


def outline(reply):
    """Without the figures, which change from call to call."""
    return re.sub(r"\d+", "0", repr(reply))


@pytest.mark.parametrize("command", ["INFO", "REJECTS", "TRAFFIC", "OVERRIDE"])
def test_a_report_is_whole_or_an_error_when_memory_runs_out(new_proxy, command):
    proxy = new_proxy(LIMITED, prefix=["env", f"LD_PRELOAD={LIBRARY}"],
                      env={"ASAN_OPTIONS": "verify_asan_link_order=0"})
    trigger, client = proxy.folder / "fail-once", proxy.client()
    client.error("SET", "a", LARGE)
    client.call("KEYWEIR", "OVERRIDE", "b", "rate=5/s", "FOR", "1h")
    whole, errors = outline(client.call("KEYWEIR", command)), 0
    while not trigger.exists():
        trigger.touch()
        try:
            with proxy.client() as other:
                reply, = other.pipeline([("KEYWEIR", command)])
        except (ConnectionError, EOFError):
            continue
        if isinstance(reply, Error):
            errors += reply.startswith("OOM")
        else:
            assert outline(reply) == whole
    assert errors >= 5
