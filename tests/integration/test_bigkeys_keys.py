"""keyweir delete, trim, snapshot and restore."""
import gzip
import os
import random
import time

import pytest
from bigkeys_helpers import ADDERS, build, cli, content, hidden, refusal
from split_helpers import as_dict, bucket_count, buckets, job, run_job, wait_for_job
from support import key_slot, run_cli, wait_until


@pytest.fixture
def file(tmp_path):
    return tmp_path / "key.gz"


@pytest.mark.versions
@pytest.mark.parametrize("count, pad", [(20000, 0), (10, 2000000)])
def test_delete_frees_every_collection_in_the_background(redis, proxy, count, pad):
    for number, kind in enumerate(ADDERS, 1):
        build(redis, "k", kind, count, pad or 40)
        assert cli(proxy, "delete", "k")["total"] == count
        assert redis.call("DBSIZE") == 0
        wait_until(lambda: int(redis.info()["lazyfreed_objects"]) == number, f"a lazy {kind}")


def test_delete_a_string_a_split_key_and_no_key(redis, proxy, client):
    redis.call("SET", "s", "x" * 100000)
    assert "string of 100000 bytes" in proxy.cli("delete", "s").stdout
    build(redis, "h", "hash", 3000)
    run_job(client, "SPLIT", "h", "BUCKETS", 600)
    assert cli(proxy, "delete", "h")["type"] == "hash"
    assert not buckets(redis) and not client.call("EXISTS", "h", "s")
    assert "no such key" in refusal(proxy, "delete", "h")


def test_jobs_have_only_their_callers_rights(redis, proxy, file):
    build(redis, "theirs", "list", 10)
    cli(proxy, "snapshot", "theirs", file)
    redis.call("ACL", "SETUSER", "ann", "on", ">pw", "~mine*", "+@all")
    for words in [["delete", "theirs"], ["trim", "theirs", "--keep", 1, "--oldest", "head"],
                  ["snapshot", "theirs", f"{file}2"], ["restore", "theirs", file, "--replace"]]:
        done = run_cli(*words, "--proxy", f"redis://ann:pw@{proxy.address}")
        assert done.returncode == 1 and "NOPERM" in done.stderr, done.stderr
    assert redis.call("LLEN", "theirs") == 10 and os.listdir(file.parent) == [file.name]


TRIMS = [("list", ["--keep", 1000, "--oldest", "head"], 2000),
         ("list", ["--keep", 1000, "--oldest", "tail"], 2000),
         ("list", ["--keep", 0, "--oldest", "head"], 3000),
         ("zset", ["--keep", 1000], 2000), ("zset", ["--below", 100, "--keep", 2900], 299),
         ("stream", ["--keep", 1000], 2000), ("stream", ["--below", 2501], 2500)]


@pytest.mark.parametrize("kind, flags, removed", TRIMS)
def test_trim_counts_removes_and_saves_the_same_entries(redis, proxy, file, kind, flags, removed):
    build(redis, "k", kind, 3000)
    redis.call("COPY", "k", "twin")
    _, before = content(redis, "k")
    assert cli(proxy, "trim", "k", *flags, "--dry-run")["would_remove"] == removed
    assert content(redis, "k")[1] == before

    assert cli(proxy, "trim", "k", *flags, "--save", file)["removed"] == removed
    assert cli(proxy, "trim", "twin", *flags)["removed"] == removed
    cli(proxy, "restore", "gone", file)
    gone, kept = content(redis, "gone")[1], content(redis, "k")[1] or []
    assert (kept + gone if "tail" in flags else gone + kept) == before
    assert content(redis, "twin") == content(redis, "k")


@pytest.mark.versions
def test_trim_by_age(redis, proxy):
    hours = [time.time() - 3600 * back - 60 for back in range(9, -1, -1)]
    for name, unit in {"s": 1, "ms": 10 ** 3, "us": 10 ** 6, "ns": 10 ** 9}.items():
        redis.call("ZADD", unit, *[part for at in hours for part in (at * unit, at)], "inf", "pin")
        assert cli(proxy, "trim", unit, "--older-than", "3h", "--unit", name)["removed"] == 7
    for at in hours:
        redis.call("XADD", "s", int(at * 1000), "f", "v")
    assert cli(proxy, "trim", "s", "--older-than", "3h")["removed"] == 7


def test_trim_never_guesses(redis, proxy, client):
    for kind in ["list", "zset", "hash", "stream"]:
        build(redis, kind, kind, 10)
    run_job(client, "SPLIT", "hash")
    assert "oldest option" in refusal(proxy, "trim", "list", "--keep", 1)
    assert "no score or age" in refusal(proxy, "trim", "list", "--older-than", "1d")
    assert "--unit" in refusal(proxy, "trim", "zset", "--older-than", "1d")
    assert "no Unix time" in refusal(proxy, "trim", "stream", "--older-than", "1d")
    assert "float" in refusal(proxy, "trim", "zset", "--below", "abc", "--keep", 1)
    assert "stream id" in refusal(proxy, "trim", "stream", "--below", "abc")
    assert "only lists" in refusal(proxy, "trim", "hash", "--keep", 0)
    assert "what to remove" in refusal(proxy, "trim", "list", status=2)
    assert "what to remove" in client.error("KEYWEIR", "TRIM", "list")
    assert [client.call(*command) for command in [("LLEN", "list"), ("ZCARD", "zset"),
                                                  ("HLEN", "hash"), ("XLEN", "stream")]] == [10] * 4


def pull(client, number):
    return wait_until(lambda: client.call("KEYWEIR", "PULL", number), "a page")


def test_trim_removes_only_what_has_been_saved(redis, proxy, client, file):
    build(redis, "k", "list", 1000)
    assert "cannot write" in refusal(proxy, "trim", "k", "--keep", 1, "--oldest", "head", "--save",
                                     file / "no")
    number = client.call("KEYWEIR", "TRIM", "k", "KEEP", 1, "OLDEST", "head", "SAVE")
    assert b"keyweir-snapshot" in pull(client, number)
    saved = pull(client, number).split(b"\r\n")[4::2]
    assert redis.call("LLEN", "k") == 1000
    redis.call("LPOP", "k", 3)
    assert pull(client, number).split(b"\r\n")[4] == b"%d" % (len(saved) + 1)
    client.call("KEYWEIR", "JOB", number, "CANCEL")
    assert wait_for_job(client, number)["state"] == "cancelled"
    assert redis.call("LLEN", "k") == 1000 - len(saved)


@pytest.mark.versions
@pytest.mark.threaded
def test_every_type_comes_back_with_its_ttl(redis, proxy, file):
    redis.call("SET", "string", random.Random(1).randbytes(700000))
    redis.call("SET", "empty", "")
    for kind in ADDERS:
        build(redis, kind, kind, 3000)
    redis.call("ZADD", "zset", "-inf", b"\0\xff\r\n", "1e-300", "")
    redis.call("HSET", "hash", "large", "x" * 600000, "", "")
    redis.call("ZADD", "scores", "inf", "a", 0.1, "b", 2 ** 53 - 1, "c", "1.7e308", "d", "-0", "e")
    redis.call("SADD", "numbers", -2 ** 63, 0, 2 ** 63 - 1)
    redis.call("SET", "one page", "x" * 262144)
    for key in ["string", "empty", "one page", "scores", "numbers", *ADDERS]:
        redis.call("PEXPIRE", key, 500000)
        assert cli(proxy, "snapshot", key, file, "--force")["changed"] is False
        cli(proxy, "restore", "copy", file, "--replace")
        assert content(redis, "copy") == content(redis, key)
        assert 400000 < redis.call("PTTL", "copy") <= 500000
    cli(proxy, "restore", "lasting", file, "--persist")
    assert redis.call("PTTL", "lasting") == -1 and not hidden(redis)
    assert file.stat().st_mode & 0o077 == 0


@pytest.mark.parametrize("setting", ["alone", "no room", "a replica", "an append-only file"])
def test_a_huge_string_goes_in_one_piece_only_where_that_is_gentler(new_redis, new_proxy, file,
                                                                    setting):
    redis = new_redis(maxmemory="45mb" if setting == "no room" else 0,
                      appendonly="yes" if setting == "an append-only file" else "no")
    if setting == "a replica":
        new_redis().follow(redis)
    proxy = new_proxy(backend=redis)
    redis.batch([("SETRANGE", "k", at, at) for at in range(17000000, 0, -99991)])
    digest = redis.call("DEBUG", "DIGEST-VALUE", "k")
    cli(proxy, "snapshot", "k", file)
    redis.call("DEL", "k")
    cli(proxy, "restore", "k", file)
    assert redis.call("DEBUG", "DIGEST-VALUE", "k") == digest and redis.call("TTL", "k") == -1
    assert bool(redis.calls("append")) == (setting != "alone")


@pytest.mark.parametrize("mishap", ["short", "cut", "stop"])
def test_a_huge_string_that_is_cut_short_leaves_nothing(redis, proxy, client, file, mishap):
    redis.call("SET", "k", "x" * 300000)
    cli(proxy, "snapshot", "k", file)
    records = gzip.decompress(file.read_bytes())
    middle = records.rindex(b"*2\r\n")
    number = client.call("KEYWEIR", "RESTORE", "copy", "SIZE", 20000000)
    for page in [records[:middle], ""]:
        wait_until(lambda: client.call("KEYWEIR", "PUSH", number, page), "the job to take a page")
    if mishap == "stop":
        proxy.stop()
    else:
        if mishap == "cut":
            redis.call("CLIENT", "KILL", "TYPE", "normal")
        wait_until(lambda: client.call("KEYWEIR", "PUSH", number, records[middle:]) is None,
                   "the end")
        assert job(client, number)["state"] == "failed"
    assert redis.call("KEYS", "*") == [b"k"]


LAST_ID = f"{2 ** 64 - 1}-{2 ** 64 - 1}"
READ = [("XGROUP", "CREATE", "s", "g", 0),
        ("XREADGROUP", "GROUP", "g", "ann", "COUNT", 200, "STREAMS", "s", ">")]
STREAM_HISTORIES = {
    "groups": [*READ, ("XGROUP", "CREATE", "s", "late", "$"), ("XCLAIM", "s", "g", "", 0, "7-0"),
               ("XGROUP", "CREATECONSUMER", "s", "g", "idle"), ("XDEL", "s", "300-0")],
    "deleted while pending": [
        *READ, ("XGROUP", "CREATE", "s", "all", 0),
        ("XREADGROUP", "GROUP", "all", "bob", "STREAMS", "s", ">"), ("XACK", "s", "g", "9-0"),
        ("XCLAIM", "s", "g", "bob", 0, "50-0", "RETRYCOUNT", 0),
        ("XDEL", "s", "1-0", "50-0", "200-0", "300-0")],
    "trimmed while pending": [*READ, ("XTRIM", "s", "MAXLEN", 250)],
    "emptied while pending": [*READ, ("XTRIM", "s", "MAXLEN", 0)],
    "emptied": [("XTRIM", "s", "MAXLEN", 0)],
    "never filled": [("DEL", "s"), ("XGROUP", "CREATE", "s", "g", 0, "MKSTREAM")],
    "moved on": [*READ, ("XSETID", "s", "999-9", "ENTRIESADDED", 5000, "MAXDELETEDID", "500-0"),
                 ("XGROUP", "SETID", "s", "g", "20-0", "ENTRIESREAD", 20),
                 ("XGROUP", "CREATE", "s", "ahead", "5000-0")],
    "exhausted": [("XADD", "s", LAST_ID, "f", 1, "f", 2), ("XGROUP", "CREATE", "s", "g", "299-0"),
                  ("XREADGROUP", "GROUP", "g", "ann", "STREAMS", "s", ">")],
    "given back": [*READ, ("XNACK", "s", "g", "FAIL", "IDS", 2, "3-0", "4-0"),
                   ("XDEL", "s", "4-0")],
}


def stream_state(redis, key):
    """All but the times, and how it is laid out."""
    stream = as_dict(redis.call("XINFO", "STREAM", key))
    state = {name: value for name, value in stream.items() if not name.startswith(b"radix")}
    for group in map(as_dict, redis.call("XINFO", "GROUPS", key)):
        name = group[b"name"]
        state[name] = (group, [row[:4] for row in redis.call("XINFO", "CONSUMERS", key, name)],
                       [(entry, owner, idle < 0, count) for entry, owner, idle, count in
                        redis.call("XPENDING", key, name, "-", "+", 999)])
    return state, content(redis, key)


@pytest.mark.versions
@pytest.mark.parametrize("history", STREAM_HISTORIES)
def test_a_stream_keeps_its_groups_and_counters(redis, proxy, file, history):
    if history == "given back" and not redis.call("COMMAND", "INFO", "XNACK")[0]:
        pytest.skip("this server has no XNACK")
    build(redis, "s", "stream", 300)
    redis.batch(STREAM_HISTORIES[history])
    cli(proxy, "snapshot", "s", file)
    cli(proxy, "restore", "copy", file)
    assert stream_state(redis, "copy") == stream_state(redis, "s")


def test_a_pending_entry_stays_as_idle_as_it_was(redis, proxy, file):
    build(redis, "s", "stream", 3)
    redis.batch([*READ, ("XCLAIM", "s", "g", "ann", 0, "2-0", "IDLE", 900000),
                 ("XDEL", "s", "2-0")])
    cli(proxy, "snapshot", "s", file)
    cli(proxy, "restore", "copy", file)
    idle = redis.call("XPENDING", "copy", "g", "IDLE", 900000, "-", "+", 9)
    assert [row[0] for row in idle] == [b"2-0"]


@pytest.mark.versions
def test_fields_keep_their_ttls(redis, proxy, file):
    if not redis.call("COMMAND", "INFO", "HPTTL")[0]:
        pytest.skip("this server has no field TTLs")
    build(redis, "h", "hash", 1000)
    redis.call("HEXPIRE", "h", 500, "FIELDS", 1, "f7")
    cli(proxy, "snapshot", "h", file)
    cli(proxy, "restore", "copy", file)
    lasting, expiring = redis.call("HTTL", "copy", "FIELDS", 2, "f6", "f7")
    assert lasting == -1 and 400 < expiring <= 500


def test_split_keys_on_a_cluster(cluster, new_proxy, file):
    proxy = new_proxy("[rule s]\nmatch = s:*\nbuckets = 8", backend=cluster)
    client, node = proxy.client(), cluster.owner("h")
    build(node, "h", "hash", 3000)
    before = content(client, "h")
    cli(proxy, "split", "h", "--snapshot", file)
    assert bucket_count(node, "h")
    cli(proxy, "restore", "h", file, "--replace")
    assert content(node, "h") == before and not buckets(node)

    cli(proxy, "restore", "s:h", file)
    wait_until(lambda: bucket_count(cluster.owner("s:h"), "s:h") == 8, "the split")
    cli(proxy, "delete", "s:h", "--snapshot", f"{file}2")
    cli(proxy, "restore", "again", f"{file}2")
    assert content(client, "again") == before and not client.call("EXISTS", "s:h")


@pytest.mark.parametrize("kind", ["hash", "list"])
def test_a_name_with_empty_braces_on_a_cluster(cluster, new_proxy, file, kind):
    proxy, node = new_proxy(backend=cluster), cluster.owner("a{}b")
    build(node, "a{}b", kind, 6000)
    before = content(node, "a{}b")
    assert [row["key"] for row in cli(proxy, "scan")["offenders"]] == ["a{}b"]
    cli(proxy, "delete", "a{}b", "--snapshot", file)
    cli(proxy, "restore", "a{}b", file)
    assert content(node, "a{}b") == before and not hidden(node)
    assert kind == "hash" or cli(proxy, "trim", "a{}b", "--keep", 1, "--oldest", "head")["removed"]


def test_a_change_meanwhile_is_told_and_stops_a_delete(redis, new_relay, new_proxy, file):
    def write_behind(_, data):
        if b"LRANGE" in data:
            direct.call("LSET", "k", 0, "new")
        return data
    build(redis, "k", "list", 10)
    direct, relay = redis.client(), new_relay(redis)
    relay.on_request = write_behind
    proxy = new_proxy(backend=relay)
    assert cli(proxy, "snapshot", "k", file)["changed"] is True
    assert "changed while" in cli(proxy, "restore", "copy", file)["message"]
    assert "changed meanwhile" in refusal(proxy, "delete", "k", "--snapshot", f"{file}2")
    trim = ["trim", "k", "--keep", 5, "--oldest", "head", "--snapshot"]
    assert "--save" in refusal(proxy, *trim, f"{file}3")
    assert redis.call("LLEN", "k") == 10
    assert cli(proxy, *trim, f"{file}4", "--force")["removed"] == 5
    assert cli(proxy, "delete", "k", "--snapshot", f"{file}5", "--force")["total"] == 5


@pytest.mark.parametrize("split", [False, True])
@pytest.mark.parametrize("word", [b"WATCH\r\n$1\r\nk\r\n*1\r\n$5\r\nMULTI", b"fillers"])
def test_a_write_between_the_snapshot_and_the_delete_is_kept(redis, new_relay, new_proxy, file,
                                                             word, split):
    def write_first(_, data):
        if word in data:
            other.call("HSET", "k", "late", 1)
        return data
    build(redis, "k", "hash", 10)
    other, relay = new_proxy().client(), new_relay(redis)
    if split:
        run_job(other, "SPLIT", "k")
    relay.on_request = write_first
    assert "after it was saved" in refusal(new_proxy(backend=relay), "delete", "k", "--snapshot",
                                           file)
    assert other.call("HLEN", "k") == 11


def test_any_key_that_a_scan_shows_can_be_named(redis, new_proxy, file):
    proxy = new_proxy("[defaults]\nmax-elements = 5")
    keys = [b"", b"-a\0b\xff", b"a\\x41 '\\\"", b"aA '\\\"", "é\n".encode()]
    for count, key in enumerate(keys, 10):
        build(redis, key, "set", count)
    for row in cli(proxy, "scan")["offenders"]:
        key = keys[row["elements"] - 10]
        before = content(redis, key)
        for name, *rest in [["verify"], ["snapshot", file], ["delete"], ["restore", file]]:
            done = run_cli(name, "--proxy", proxy.url, "--escaped", "--", row["key"], *rest)
            assert done.returncode == 0, done.stderr
            assert redis.call("EXISTS", key) == (name != "delete")
        assert content(redis, key) == before
        redis.call("DEL", key)
        file.unlink()
    assert redis.call("DBSIZE") == 0


def test_nothing_is_overwritten_unasked_or_from_a_damaged_file(redis, proxy, file):
    build(redis, "k", "set", 20000, pad=20)
    cli(proxy, "snapshot", "k", file)
    redis.call("SET", "old", "value")
    assert "--force" in refusal(proxy, "snapshot", "old", file)
    assert "--replace" in refusal(proxy, "restore", "old", file)
    assert "no such key" in refusal(proxy, "snapshot", "missing", f"{file}2")

    sound = file.read_bytes()
    records = gzip.decompress(sound)
    for damaged in [b"", b"text", sound[:len(sound) // 2], sound[:-3], records,
                    sound[:9000] + b"\0\1" + sound[9002:],
                    gzip.compress(records.replace(b"x777\r", b"y777\r"), 1),
                    gzip.compress(records[:records.rindex(b"*4")], 1), sound + sound,
                    gzip.compress(records.replace(b"$1\r\n1\r\n", b"$1\r\n2\r\n", 1), 1)]:
        file.write_bytes(damaged)
        assert "cannot be used" in refusal(proxy, "restore", "old", file, "--replace")
    assert redis.call("GET", "old") == b"value" and redis.call("DBSIZE") == 2
    assert os.listdir(file.parent) == [file.name]


@pytest.mark.parametrize("mishap", ["cancel", "lost", "checksum", "taken"])
def test_a_restore_that_fails_halfway_leaves_nothing(redis, proxy, client, file, mishap):
    build(redis, "k", "list", 100)
    cli(proxy, "snapshot", "k", file)
    records = gzip.decompress(file.read_bytes())
    middle = records.index(b"\r\n*", len(records) // 3) + 2
    number = client.call("KEYWEIR", "RESTORE", "copy")
    wait_until(lambda: client.call("KEYWEIR", "PUSH", number, records[:middle]), "the first page")
    wait_until(lambda: hidden(redis), "the key aside")
    aside, = hidden(redis)
    assert redis.call("TTL", aside) > 0 and client.call("KEYS", "*") == [b"k"]

    rest = records[middle:]
    if mishap == "cancel":
        client.call("KEYWEIR", "JOB", number, "CANCEL")
    elif mishap == "lost":
        wait_until(lambda: client.call("KEYWEIR", "PUSH", number, ""), "the job to ask for more")
        redis.call("DEL", aside)
    elif mishap == "taken":
        redis.call("SET", "copy", "theirs")
    else:
        rest = rest.replace(b"\n99\r", b"\n00\r")
    wait_until(lambda: client.call("KEYWEIR", "PUSH", number, rest) is None, "the end")
    assert job(client, number)["state"] != "done"
    wait_until(lambda: not hidden(redis), "the clearing up")
    assert redis.call("GET", "copy") == (b"theirs" if mishap == "taken" else None)


def test_delete_and_trim_work_when_memory_is_full(new_redis, new_proxy):
    redis = new_redis()
    build(redis, "list", "list", 2000, pad=1000)
    build(redis, "hash", "hash", 10, pad=2000000)
    redis.call("CONFIG", "SET", "maxmemory", "1mb")
    proxy = new_proxy(backend=redis)
    assert cli(proxy, "trim", "list", "--keep", 1500, "--oldest", "head")["removed"] == 500
    cli(proxy, "delete", "hash")
    wait_until(lambda: int(redis.info()["lazyfreed_objects"]), "the lazy free")
    assert redis.call("KEYS", "*") == [b"list"]


def test_a_restore_and_a_trim_follow_their_slot(cluster, new_proxy, file):
    proxy = new_proxy(backend=cluster)
    client, source = proxy.client(), cluster.owner("k")
    target = next(node for node in cluster.primaries if node is not source)
    build(source, "k", "list", 1000)
    before = content(source, "k")
    cli(proxy, "snapshot", "k", file)
    records = gzip.decompress(file.read_bytes())
    middle = records.index(b"\r\n*", len(records) // 2) + 2

    number = client.call("KEYWEIR", "RESTORE", "k", "REPLACE")
    for page in [records[:middle], ""]:
        wait_until(lambda: client.call("KEYWEIR", "PUSH", number, page), "the job to take a page")
    cluster.move_slot(key_slot("k"), source, target)
    wait_until(lambda: client.call("KEYWEIR", "PUSH", number, records[middle:]), "the last page")
    assert wait_for_job(client, number)["state"] == "done"
    assert content(target, "k") == before

    cluster.move_slot(key_slot("k"), target, source)
    assert cli(proxy, "trim", "k", "--keep", 10, "--oldest", "head")["removed"] == 990


@pytest.mark.parametrize("words, error", [
    ("TRIM k", "say what to remove"),
    ("TRIM k KEEP", "the options are KEEP value, BELOW value, AGE value, OLDEST value"),
    ("TRIM k KEEP many", "invalid KEEP"),
    ("TRIM k KEEP 1 OLDEST middle", "OLDEST takes head or tail"),
    ("TRIM k AGE 1h UNIT days", "UNIT takes s, ms, us or ns"),
    ("TRIM k BELOW " + "9" * 64, "BELOW takes a score"),
    ("DELETE k PACE fast", "the options are WATCH, PACE adaptive|gentle"),
    ("DELETE k:~keyweir~:", "one of keyweir's own"),
    ("RESTORE k SIZE -1", "invalid SIZE"),
    ("SNAPSHOT k PACE", "the options are DROPIDMP, PACE"),
    ("SCAN MATCH", "the options are MATCH value, THISDB, ITEMS, PACE"),
])
def test_a_bad_option_starts_no_job(proxy, words, error):
    client = proxy.client()
    assert error in str(client.error("KEYWEIR", *words.split()))
    assert client.call("KEYWEIR", "JOBS") == []
