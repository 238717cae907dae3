"""Stateful commands answer byte for byte as Redis does. See twin.py for the notation."""
import pytest

from twin import play

pytestmark = pytest.mark.versions

CONNECTION = {
    "library handshake": """
        HELLO 3
        CLIENT SETINFO LIB-NAME t
        NOSUCHCMD x
        PING
    """,
    "hello": """
        HELLO
        HELLO 4
        HELLO x
        HELLO 3 NOSUCH
        HELLO 3 SETNAME me
        CLIENT GETNAME
        GET missing
        b: GET missing
        HELLO
        HELLO 2
        GET missing
    """,
    "ping and echo": """
        PING
        PING hello
        PING a b
        ECHO
        ECHO ""
        pInG
    """,
    "argument counts": """
        MSET a 1 b
        MGET
        GET
        MSET a 1 b 2 a 3
        MGET b a nokey a
        CLIENT
        CLIENT NOSUCH
        CLIENT ID 1
        CLIENT GETNAME 1
        SELECT
        AUTH
        EVAL "return 1" 5 a
        EVAL "return 1" -1
        SUBSCRIBE
        WATCH
        BLPOP q
        XREAD STREAMS s
        MULTI x
        RESET x
        GET a
    """,
    "select": """
        SELECT 1
        SET k one
        b: SET k zero
        GET k
        b: GET k
        SELECT 99
        SELECT -1
        SELECT x
        GET k
        b: SWAPDB 0 1
        GET k
        SELECT 0
        GET k
    """,
    "client names": """
        CLIENT GETNAME
        CLIENT SETNAME me
        b: CLIENT GETNAME
        CLIENT SETNAME "two words"
        CLIENT GETNAME
        CLIENT SETNAME ""
        CLIENT GETNAME
    """,
    "client reply": """
        CLIENT REPLY OFF
        INCR n
        NOSUCHCMD
        PING
        CLIENT REPLY ON
        CLIENT REPLY SKIP
        INCR n
        INCR n
        CLIENT REPLY SKIP
        CLIENT GETNAME
        CLIENT REPLY NOSUCH
        b: GET n
    """,
    "reset": """
        SELECT 2
        HELLO 3 SETNAME me
        CLIENT TRACKING ON
        WATCH w
        MULTI
        SET k lost
        RESET
        CLIENT GETNAME
        CLIENT TRACKINGINFO
        b: SET w 1
        MULTI
        SET k kept
        EXEC
        SUBSCRIBE c
        RESET
        b: PUBLISH c unheard
        CLIENT REPLY OFF
        RESET
        GET k
    """,
    "quit": """
        SET k 1
        QUIT
    """,
    "every reply type": "HELLO 3\n" + "".join(
        f"DEBUG PROTOCOL {kind}\n" for kind in
        "string integer double bignum null array set map attrib verbatim true false".split())
    + "b: PING\nPING",
    "client flags": """
        CLIENT NO-EVICT ON
        CLIENT NO-TOUCH ON
        READONLY
        ASKING
        CLIENT GETREDIR
        CLIENT CACHING YES
        PING
    """,
}

TRANSACTIONS = {
    "exec": """
        EXEC
        DISCARD
        MULTI
        EXEC
        MULTI
        MULTI
        SET k v
        PING
        INCR k
        b: GET k
        EXEC
        MULTI
        DEL k
        DISCARD
        GET k
    """,
    "queueing errors": """
        MULTI
        SET k v
        NOSUCHCMD
        SET k2 v
        EXEC
        MULTI
        GET
        EXEC
        MULTI
        WATCH k
        SET k3 v
        EXEC
        MULTI
        SAVE
        EXEC
        MULTI
        SET k4 v
        EXEC now
        PING
    """,
    "out of memory while queueing": """
        b: CONFIG SET maxmemory 1
        MULTI
        SET k v
        EXEC
        b: CONFIG SET maxmemory 0
    """,
    "select inside": """
        MULTI
        SELECT 3
        SET k three
        EXEC
        b: GET k
        GET k
        MULTI
        SELECT 4
        DISCARD
        GET k
        MULTI
        SELECT 99
        EXEC
        GET k
    """,
    "connection commands inside": """
        MULTI
        CLIENT SETNAME me
        CLIENT GETNAME
        EXEC
        CLIENT GETNAME
        b: CLIENT GETNAME
    """,
    "hello inside": """
        MULTI
        HELLO 3
        GET missing
        EXEC
        b: GET missing
        GET missing
    """,
    "subscribe inside": """
        MULTI
        SUBSCRIBE c
        EXEC
        b: PUBLISH c hello
        b: GET k
        UNSUBSCRIBE c
        GET k
    """,
    "blocking inside": """
        MULTI
        BLPOP q 0
        XREAD BLOCK 0 STREAMS s $
        EXEC
    """,
    "hang up inside": """
        MULTI
        SET k v
        hang up
        b: GET k
    """,
    "watch": """
        SET k 1
        WATCH k
        GET k
        b: SET k 2
        MULTI
        SET k 3
        EXEC
        WATCH k
        b: SET other 1
        MULTI
        INCR k
        EXEC
        WATCH k
        UNWATCH
        b: INCR k
        MULTI
        INCR k
        EXEC
        HELLO 3
        WATCH k
        INCR k
        MULTI
        EXEC
    """,
    "watch survives select and stray exec": """
        WATCH k
        SELECT 1
        EXEC
        DISCARD
        b: SET k 1
        MULTI
        SET k 2
        EXEC
        SET where 1
        b: WATCH k
        b: GET where
    """,
    "a watch ends with its client": """
        WATCH k
        hang up
        b: SET k 1
        c: WATCH other
        c: MULTI
        c: SET done 1
        c: EXEC
    """,
}

BLOCKING = {
    "stream read": """
        XREAD BLOCK 0 STREAMS s $
        b: XADD s 1-1 f v
        b: XGROUP CREATE s g $
        XREADGROUP GROUP g me BLOCK 0 STREAMS s >
        b: XADD s 2-1 f v
    """,
    "every blocking pop": """
        BLPOP q 0
        b: RPUSH q 1
        BRPOP q 0
        b: RPUSH q 2
        BRPOPLPUSH q r 0
        b: RPUSH q 3
        BLMOVE q r LEFT RIGHT 0
        b: RPUSH q 4
        BLMPOP 0 1 q LEFT
        b: RPUSH q 5
        BZPOPMIN z 0
        b: ZADD z 1 m
        BZPOPMAX z 0
        b: ZADD z 2 m
        BZMPOP 0 1 z MIN
        b: ZADD z 3 m
        BLPOP q -1
    """,
    "waiters are served in turn": """
        BLPOP q 0
        b: BLPOP q 0
        c: RPUSH q first second
    """,
    "commands wait behind a blocked one": """
        SET k before
        BLPOP q 0
        SET k after
        CLIENT GETNAME
        b: GET k
        b: RPUSH q job
        b: GET k
    """,
    "a waiter that hangs up pops nothing": """
        BLPOP q 0
        SET never 1
        hang up
        b: RPUSH q job
        b: LLEN q
    """,
    "blocking in another database and protocol": """
        SELECT 5
        HELLO 3
        BZPOPMIN z 0
        b: ZADD z 1 zero
        b: SELECT 5
        b: ZADD z 1.5 five
        c: BZPOPMIN z 0
    """,
    "unblock": """
        note id
        b: CLIENT UNBLOCK <id of a>
        BLPOP q 0
        b: CLIENT UNBLOCK <id of a>
        BLPOP q 0
        b: CLIENT UNBLOCK <id of a> NOSUCH
        b: CLIENT UNBLOCK <id of a> ERROR
        b: CLIENT UNBLOCK 999999999
        b: CLIENT UNBLOCK x
        PING
    """,
    "kill": """
        note id
        b: note id
        BLPOP q 0
        b: CLIENT KILL ID <id of a>
        b: CLIENT KILL ID <id of a>
        b: CLIENT KILL 127.0.0.1:1
        b: CLIENT KILL TYPE nosuch
        b: CLIENT KILL USER nobody
        c: SUBSCRIBE c
        b: CLIENT KILL TYPE pubsub
        b: CLIENT KILL ID <id of b>
        b: CLIENT KILL ID <id of b> SKIPME no
    """,
}

PUBSUB = {
    "channels": """
        SUBSCRIBE c d c
        PING
        PING x
        GET k
        CLIENT GETNAME
        SELECT 1
        MULTI
        b: PUBLISH c hello
        b: PUBSUB NUMSUB c d
        UNSUBSCRIBE c nosuch
        UNSUBSCRIBE
        UNSUBSCRIBE
        SET k v
        PING
    """,
    "patterns and shards": """
        PSUBSCRIBE c*
        SSUBSCRIBE c
        SUBSCRIBE c
        b: PUBLISH c 1
        b: SPUBLISH c 2
        UNSUBSCRIBE
        PUNSUBSCRIBE
        GET k
        b: SPUBLISH c 3
        SUNSUBSCRIBE
        GET k
    """,
    "pushes between replies": """
        HELLO 3
        SUBSCRIBE c d
        SET k v
        PING
        b: PUBLISH c hello
        GET k
        PUBLISH d "to myself"
        BLPOP q 0
        b: PUBLISH c "while blocked"
        b: RPUSH q job
        UNSUBSCRIBE c d
        GET k
    """,
    "a reply that looks like a message": """
        RPUSH l message c hello
        RPUSH u unsubscribe c 0
        SUBSCRIBE c
        UNSUBSCRIBE c
        LRANGE l 0 -1
        LRANGE u 0 -1
        PING
    """,
    "a subscription ends with its client": """
        SUBSCRIBE c
        hang up
        b: WATCH k
        c: PUBLISH c unheard
        b: GET k
    """,
    "keyspace events": """
        b: CONFIG SET notify-keyspace-events KEA
        PSUBSCRIBE __key*
        b: SET k v
        b: DEL k
    """,
}

TRACKING = {
    "tracking": """
        HELLO 3
        CLIENT TRACKING ON
        GET k
        b: GET other
        b: SET other 1
        b: SET k 1
        GET k
        SET k 2
        GET k
        b: FLUSHALL ASYNC
        GET k
        CLIENT TRACKING OFF
        b: SET k 3
        PING
    """,
    "tracking modes": """
        HELLO 3
        CLIENT TRACKING ON OPTIN
        GET j
        CLIENT CACHING YES
        GET k
        b: MSET j 1 k 1
        CLIENT TRACKING OFF
        CLIENT TRACKING ON BCAST PREFIX p: NOLOOP
        CLIENT TRACKINGINFO
        SET p:own 1
        b: SET p:other 1
        CLIENT TRACKING ON NOSUCH
    """,
    "tracking with redirect": """
        b: note id
        b: SUBSCRIBE __redis__:invalidate
        CLIENT TRACKING ON REDIRECT 999999999
        CLIENT TRACKING ON REDIRECT <id of b>
        GET k
        c: SET k 1
    """,
    "redirect before the target subscribes": """
        b: note id
        CLIENT TRACKING ON REDIRECT <id of b>
        b: SUBSCRIBE __redis__:invalidate
        GET k
        c: SET k 1
    """,
    "redirect to a RESP3 client": """
        b: HELLO 3
        b: note id
        CLIENT TRACKING ON REDIRECT <id of b>
        GET k
        c: SET k 1
        b: PING
    """,
}

SCRIPTS = {
    "scripts": """
        EVAL "return {KEYS[1], ARGV[1], 3, {err='nested'}}" 1 k v
        SCRIPT LOAD "return 1"
        b: EVALSHA e0e1f9fabfc9d4800c877a703b823ac0578ff8db 0
        SCRIPT FLUSH
        b: EVALSHA e0e1f9fabfc9d4800c877a703b823ac0578ff8db 0
        EVAL "redis.call('SELECT', 1) return redis.call('SET', 'k', 1)" 0
        GET k
        EVAL "syntax error" 0
        SCRIPT KILL
    """,
    "functions": """
        FUNCTION LOAD "#!lua name=l\\nredis.register_function('f', function(k) return k end)"
        b: FCALL f 1 k
        FUNCTION LIST LIBRARYNAME l
        FUNCTION DELETE l
        b: FCALL f 1 k
    """,
}

LOGINS = {
    "no password set": """
        AUTH secret
        AUTH default anything
        AUTH nobody secret
        AUTH a b c
        ACL WHOAMI
    """,
    "requirepass": """
        root: CONFIG SET requirepass secret
        GET k
        PING
        CLIENT ID
        CLIENT LIST
        SELECT 1
        MULTI
        SUBSCRIBE c
        HELLO 3
        AUTH wrong
        HELLO 3 AUTH default wrong
        GET k
        AUTH secret
        SET k v
        AUTH wrong
        GET k
        b: GET k
        c: HELLO 3 AUTH default secret SETNAME me
        c: GET missing
        RESET
        GET k
    """,
    "a password set later": """
        GET k
        root: CONFIG SET requirepass secret
        b: GET k
        GET k
        BLPOP q -1
        WATCH k
        root: CONFIG SET requirepass ""
        c: GET k
    """,
    "a changed password": """
        root: ACL SETUSER ann on >old ~* &* +@all
        AUTH ann old
        GET k
        root: ACL SETUSER ann resetpass >new
        b: AUTH ann old
        b: ACL WHOAMI
        ACL WHOAMI
        c: AUTH ann new
        c: ACL WHOAMI
    """,
    "a login outlives its password": """
        root: ACL SETUSER ann on >old ~* &* +@all
        AUTH ann old
        root: ACL SETUSER ann resetpass >new
        WATCH k
        SELECT 1
        ACL WHOAMI
    """,
    "a disabled user": """
        root: ACL SETUSER ann on >pw ~* +@all
        AUTH ann pw
        root: ACL SETUSER ann off
        b: AUTH ann pw
        ACL WHOAMI
    """,
    "a deleted user": """
        root: ACL SETUSER ann on >pw ~* +@all
        AUTH ann pw
        GET k
        root: ACL DELUSER ann
        b: AUTH ann pw
    """,
    "rights": """
        root: ACL SETUSER ann on >pw ~ann:* resetchannels +get +set +subscribe +multi +exec
        AUTH ann pw
        SET ann:k v
        SET k v
        b: SET k v
        DEL ann:k
        SUBSCRIBE c
        MULTI
        GET k
        EXEC
        root: ACL SETUSER ann -get
        GET ann:k
    """,
    "rights to commands that the proxy could answer": """
        root: ACL SETUSER ann on >pw ~* +get
        AUTH ann pw
        PING
        SELECT 1
        CLIENT ID
        CLIENT SETNAME me
        CLIENT LIST
        CLIENT KILL TYPE normal
        CLIENT UNBLOCK 1
        INFO
        MULTI
        GET k
        MONITOR
    """,
    "a login keeps its database and protocol": """
        root: ACL SETUSER ann on >pw ~* +get +set
        SELECT 1
        HELLO 3
        AUTH ann pw
        SET k one
        GET missing
    """,
    "auth inside a transaction": """
        root: ACL SETUSER ann on >pw ~* +@all
        MULTI
        AUTH ann pw
        EXEC
        b: ACL WHOAMI
        ACL WHOAMI
    """,
    "kill by user": """
        root: ACL SETUSER ann on >pw ~* +@all
        AUTH ann pw
        b: AUTH ann pw
        c: PING
        root: CLIENT KILL USER ann
        c: PING
    """,
}

DIALOGUES = CONNECTION | TRANSACTIONS | BLOCKING | PUBSUB | TRACKING | SCRIPTS | LOGINS


@pytest.mark.parametrize("pipelined", [False, True], ids=["stepwise", "pipelined"])
@pytest.mark.parametrize("name", DIALOGUES)
def test_same_as_redis(name, pipelined, new_redis, redis, proxy):
    play(DIALOGUES[name], new_redis(), proxy, redis, pipelined)


@pytest.mark.threaded
@pytest.mark.parametrize("name", BLOCKING | TRACKING | LOGINS)
def test_same_as_redis_across_workers(name, new_redis, redis, proxy):
    play(DIALOGUES[name], new_redis(), proxy, redis, pipelined=False)
