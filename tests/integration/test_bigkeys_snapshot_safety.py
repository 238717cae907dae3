"""A snapshot holds one whole key or fails, and a restore fits or leaves nothing."""
import gzip

import pytest
from bigkeys_helpers import ADDERS, build, cli, content, hidden, refusal
from split_helpers import as_dict, job, wait_for_job
from support import encode, run_cli, wait_until


@pytest.fixture
def file(tmp_path):
    return tmp_path / "key.gz"


def has_idmp(redis):
    return redis.call("COMMAND", "INFO", "XCFGSET")[0]


def idmp_settings(redis, key):
    info = as_dict(redis.call("XINFO", "STREAM", key))
    return info[b"idmp-duration"], info[b"idmp-maxsize"]


@pytest.mark.versions
def test_the_ids_of_idempotent_producers_are_not_dropped_unasked(redis, proxy, file):
    if not has_idmp(redis):
        pytest.skip("this server has no idempotent producers")
    build(redis, "s", "stream", 3)
    redis.call("XCFGSET", "s", "IDMP-DURATION", 5000, "IDMP-MAXSIZE", 7)
    cli(proxy, "snapshot", "s", file)
    cli(proxy, "restore", "copy", file)
    assert idmp_settings(redis, "copy") == (5000, 7)
    file.unlink()

    redis.call("XADD", "s", "IDMPAUTO", "producer", "*", "f", "v")
    for words in [["snapshot", "s", file, "--force"],
                  ["delete", "s", "--force", "--snapshot", file],
                  ["trim", "s", "--keep", 1, "--snapshot", file]]:
        assert "--drop-idmp" in refusal(proxy, *words)
    assert redis.call("XLEN", "s") == 4 and not file.exists()
    cli(proxy, "delete", "s", "--snapshot", file, "--drop-idmp")
    cli(proxy, "restore", "s", file)
    assert redis.call("XLEN", "s") == 4 and idmp_settings(redis, "s") == (5000, 7)


@pytest.mark.versions
def test_a_version_2_snapshot_opens_on_any_server(redis, proxy, file):
    records = ["keyweir-snapshot 2 stream s", "add 1-0 f v", "ids 1-0 1 0-0", "idmp 500 7",
               "end -1 unchanged 1461480202"]
    file.write_bytes(gzip.compress(b"".join(encode(*each.split()) for each in records)))
    cli(proxy, "restore", "s", file)
    assert content(redis, "s") == ("stream", [[b"1-0", [b"f", b"v"]]])
    assert not has_idmp(redis) or idmp_settings(redis, "s") == (500, 7)


def make(redis, kind, size, first=1):
    if kind == "string":
        redis.call("SET", "k", str(first)[-1] * 300 * size)
    else:
        build(redis, "k", kind, size, first=first)


def start_snapshot(client):
    number = client.call("KEYWEIR", "SNAPSHOT", "k")
    for _ in range(3):
        wait_until(lambda: client.call("KEYWEIR", "PULL", number), "a page")
    return number


def pull_to_the_end(client, number):
    while client.call("KEYWEIR", "PULL", number) is not None:
        pass
    return wait_for_job(client, number)


@pytest.mark.versions
@pytest.mark.parametrize("kind", ["string", *ADDERS])
def test_a_key_that_is_deleted_or_replaced_midway_fails_its_snapshot(redis, client, kind):
    for size in [0, 50, 5000, 9000]:
        make(redis, kind, 5000)
        number = start_snapshot(client)
        redis.call("DEL", "k")
        if size:
            make(redis, kind, size, first=20002)
        outcome = pull_to_the_end(client, number)
        assert outcome["state"] == "failed", (size, outcome)
        redis.call("DEL", "k")


@pytest.mark.parametrize("kind, read", [("string", b"GETRANGE\r"), ("list", b"LRANGE\r"),
                                        ("zset", b"ZSCAN\r"), ("stream", b"XRANGE\r")])
def test_a_key_that_goes_and_comes_back_alike_fails_its_snapshot(redis, new_relay, new_proxy, file,
                                                                 kind, read):
    def hide(_, data):
        reads.extend([data] * data.count(read))
        if len(reads) == 3 and read in data:
            direct.call("RENAME", "k", "away")
        elif (b"\nseek\r" in data or b"\nXINFO\r" in data) and direct.call("EXISTS", "away"):
            direct.call("RENAME", "away", "k")
        return data
    make(redis, kind, 5000)
    reads, direct, relay = [], redis.client(), new_relay(redis)
    relay.on_request = hide
    assert "only a part" in refusal(new_proxy(backend=relay), "snapshot", "k", file)
    assert not list(file.parent.glob("key*"))


@pytest.mark.versions
@pytest.mark.parametrize("kind, write", [
    ("string", ("APPEND", "k", "x")), ("hash", ("HDEL", "k", "f1", "f2")),
    ("set", ("SPOP", "k", 99)), ("zset", ("ZPOPMIN", "k", 99)), ("list", ("LPOP", "k", 99)),
    ("stream", ("XTRIM", "k", "MINID", 99))])
def test_a_key_that_is_only_written_to_is_still_saved(redis, client, kind, write):
    make(redis, kind, 5000)
    number = start_snapshot(client)
    redis.call(*write)
    assert pull_to_the_end(client, number)["state"] == "done"


@pytest.mark.versions
@pytest.mark.parametrize("policy", ["noeviction", "allkeys-lru"])
@pytest.mark.parametrize("kind, count, pad, said", [("hash", 3000, 1000, "needs at least"),
                                                    ("zset", 40000, 0, "stopped at")])
def test_a_restore_that_does_not_fit_harms_nothing(new_redis, new_proxy, file, policy, kind, count,
                                                   pad, said):
    redis = new_redis(maxmemory_policy=policy)
    proxy = new_proxy(backend=redis)
    build(redis, "k", kind, count, pad)
    cli(proxy, "snapshot", "k", file)
    redis.call("CONFIG", "SET", "maxmemory", int(redis.info()["used_memory"]) + 2000000)
    assert said in refusal(proxy, "restore", "copy", file)
    wait_until(lambda: redis.call("KEYS", "*") == [b"k"], "the clearing up")
    info = redis.info()
    assert info["evicted_keys"] == "0" and "errorstat_OOM" not in info

    redis.call("CONFIG", "SET", "maxmemory", "30mb")
    cli(proxy, "restore", "copy", file)
    assert content(redis, "copy") == content(redis, "k")


@pytest.mark.parametrize("denied, checked",
                         [("default", True), ("ann", True), ("default ann", False)])
def test_either_login_can_check_the_room(new_redis, new_proxy, file, denied, checked):
    redis = new_redis()
    proxy = new_proxy(backend=redis)
    build(redis, "k", "list", 10)
    cli(proxy, "snapshot", "k", file)
    redis.call("ACL", "SETUSER", "ann", "on", ">pw", "~*", "+@all")
    redis.batch([("ACL", "SETUSER", user, "-info") for user in denied.split()])
    done = run_cli("restore", "copy", file, "--proxy", f"redis://ann:pw@{proxy.address}")
    assert done.returncode == 0 and ("not checked" not in done.stdout) == checked


def start_restore(redis, proxy, file):
    """Returns a job that has built a part and waits for more, and the rest of its records."""
    build(redis, "k", "list", 100)
    cli(proxy, "snapshot", "k", file)
    records, client = gzip.decompress(file.read_bytes()), proxy.client()
    middle = records.index(b"\r\n*", len(records) // 3) + 2
    number = client.call("KEYWEIR", "RESTORE", "copy")
    for page in [records[:middle], ""]:
        wait_until(lambda: client.call("KEYWEIR", "PUSH", number, page), "the job to take a page")
    return client, number, records[middle:]


@pytest.mark.parametrize("when", ["between batches", "before the swap"])
def test_a_restore_notices_that_a_failover_lost_a_batch(redis, proxy, file, when):
    client, number, rest = start_restore(redis, proxy, file)
    if when == "before the swap":
        end = rest.rindex(b"*4")
        for page in [rest[:end], ""]:
            wait_until(lambda: client.call("KEYWEIR", "PUSH", number, page), "a page to be taken")
        rest = rest[end:]
    redis.call("RPOP", *hidden(redis))
    wait_until(lambda: client.call("KEYWEIR", "PUSH", number, rest) is None, "the end")
    assert "dropped the part" in job(client, number)["message"]
    wait_until(lambda: redis.call("KEYS", "*") == [b"k"], "the clearing up")


def test_a_restore_clears_up_after_a_swapdb(redis, proxy, file):
    client, number, rest = start_restore(redis, proxy, file)
    wait_until(lambda: hidden(redis), "the first part")
    direct = redis.client()
    direct.pipeline([("SELECT", 1), ("SET", "other", 1), ("SWAPDB", 0, 2), ("SELECT", 2)])
    wait_until(lambda: client.call("KEYWEIR", "PUSH", number, rest) is None, "the end")
    assert "dropped the part" in job(client, number)["message"]
    wait_until(lambda: direct.call("KEYS", "*") == [b"k"] and not redis.call("DBSIZE"),
               "the clearing up")


@pytest.mark.parametrize("trouble", ["full", "away", "silent"])
def test_a_restore_can_be_cancelled_in_any_trouble(redis, new_relay, new_proxy, file, request,
                                                   trouble):
    relay = new_relay(redis)
    client, number, rest = start_restore(redis, new_proxy(backend=relay), file)
    if trouble == "full":
        request.addfinalizer(lambda: redis.call("CONFIG", "SET", "maxmemory", 0))
        redis.call("CONFIG", "SET", "maxmemory", 1)
    elif trouble == "away":
        relay.close()
    else:
        relay.hold_replies_from(b"\n100\r")
        wait_until(lambda: client.call("KEYWEIR", "PUSH", number, rest), "the job to take a page")
        wait_until(lambda: redis.call("LLEN", *hidden(redis)) == 100, "the last batch")
    client.call("KEYWEIR", "JOB", number, "CANCEL")
    assert wait_for_job(client, number)["state"] == "cancelled"
    if trouble == "away":
        relay.start()
    relay.release()
    wait_until(lambda: redis.call("KEYS", "*") == [b"k"], "the clearing up")


def test_only_its_own_login_cancels_a_job_without_the_right_to_admin(redis, proxy):
    redis.batch([("ACL", "SETUSER", user, "on", ">pw", "~*", "+@all") for user in ["ann", "bob"]])
    ann, bob = proxy.client(), proxy.client()
    ann.call("AUTH", "ann", "pw")
    bob.call("AUTH", "bob", "pw")
    number = ann.call("KEYWEIR", "RESTORE", "k")
    redis.batch([("ACL", "SETUSER", user, "-@admin") for user in ["ann", "bob"]])
    for client, words in [(bob, [number]), (bob, [number, "CANCEL"]), (ann, [number, "PAUSE"]),
                          (ann, [number + 1])]:
        assert client.error("KEYWEIR", "JOB", *words).startswith("NOPERM")
    ann.call("KEYWEIR", "JOB", number, "CANCEL")
    assert wait_for_job(ann, number)["state"] == "cancelled"


@pytest.mark.parametrize("command, word", [
    (("SNAPSHOT", "k"), b"describe"), (("SCAN",), b"keyspace"),
    (("TRIM", "k", "KEEP", 1), b"plan")])
def test_a_cancel_does_not_wait_for_a_silent_redis(redis, new_relay, new_proxy, command, word):
    build(redis, "k", "zset", 10)
    relay = new_relay(redis)
    client = new_proxy(backend=relay).client()
    relay.hold_replies_from(word)
    number = client.call("KEYWEIR", *command)
    relay.link_with(word)
    with redis.paused():
        client.call("KEYWEIR", "JOB", number, "CANCEL")
        assert wait_for_job(client, number)["state"] == "cancelled"
    relay.release()
    assert client.call("ZCARD", "k") == 10
