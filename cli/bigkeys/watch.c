#include "cli/bigkeys/watch.h"

static int reply_type(struct kw_remote *remote)
{
    KW_SCOPED_REPLY(reply) = kw_remote_read(remote);
    return reply ? reply->type : REDIS_REPLY_ERROR;
}

bool kw_key_watch_start(struct kw_remote *watcher, const struct kw_cli *cli)
{
    *watcher = kw_remote_twin(cli->proxies);
    kw_remote_send(watcher, KW_STRS(KW_STR("WATCH"), cli->key));
    return reply_type(watcher) == REDIS_REPLY_STATUS;
}

enum kw_key_change kw_key_watch_end(struct kw_remote *watcher)
{
    kw_remote_send(watcher, KW_STRS(KW_STR("MULTI")));
    if (reply_type(watcher) != REDIS_REPLY_STATUS)
        return KW_UNWATCHED;
    kw_remote_send(watcher, KW_STRS(KW_STR("EXEC")));
    int type = reply_type(watcher);
    return type == REDIS_REPLY_ARRAY ? KW_UNCHANGED
           : type == REDIS_REPLY_NIL ? KW_CHANGED
                                     : KW_UNWATCHED;
}
