#include "proxy/upstream/lane.h"

#include "proxy/upstream/link_life.h"
#include "proxy/upstream/spares.h"

enum {
    IDLE_MS = 10 * 1000,
    CROWDED_IDLE_MS = 500, /* many unused lanes mean that logins or dbs are being tried out */
    CROWD = 64
};

static struct kw_login *intern(struct kw_worker *worker, bool own, struct kw_str user,
                               struct kw_str password)
{
    struct {
        uint32_t user_len;
        uint16_t own, has_password;
    } head = {(uint32_t)user.len, own, password.ptr != NULL};
    size_t size = sizeof head + user.len + 1 + password.len;
    struct kw_login *login = calloc(1, sizeof *login + size), *known;
    if (!login)
        return NULL;
    char *text = mempcpy(login->key, &head, sizeof head);
    login->user = (struct kw_str){memcpy(text, user.ptr, user.len), user.len};
    if (password.ptr)
        login->password =
            (struct kw_str){memcpy(text + user.len + 1, password.ptr, password.len), password.len};
    login->worker = worker;
    login->own = own;

    HASH_FIND(hh, worker->backend.logins, login->key, size, known);
    if (!known) {
        HASH_ADD_KEYPTR(hh, worker->backend.logins, login->key, size, login);
        known = login->hh.tbl ? login : NULL;
    }
    if (known != login)
        free(login);
    if (known)
        known->refs++;
    return known;
}

struct kw_login *kw_login_get(struct kw_worker *worker, struct kw_str user, struct kw_str password)
{
    return intern(worker, false, user, password);
}

struct kw_login *kw_login_for_proxy(struct kw_worker *worker, const char *user,
                                    const char *password)
{
    if (user && !password)
        password = ""; /* for a user with nopass */
    return intern(worker, true, kw_str_of(user ? user : "default"),
                  password ? kw_str_of(password) : (struct kw_str){0});
}

void kw_login_unref(struct kw_login *login)
{
    if (!login || --login->refs)
        return;
    HASH_DELETE(hh, login->worker->backend.logins, login);
    if (login->password.ptr)
        explicit_bzero((char *)login->password.ptr, login->password.len);
    free(login);
}

struct kw_lane *kw_lane_get(struct kw_login *login, uint32_t db, uint32_t resp)
{
    if (!login)
        return NULL;
    struct kw_worker *worker = login->worker;
    struct kw_lane_key key = {login, db, resp};
    struct kw_lane *lane;
    HASH_FIND(hh, worker->backend.lanes, &key, sizeof key, lane);
    if (!lane) {
        if (!(lane = calloc(1, sizeof *lane)))
            return NULL;
        lane->key = key;
        lane->worker = worker;
        lane->id = ++worker->backend.stamp;
        HASH_ADD(hh, worker->backend.lanes, key, sizeof key, lane);
        if (!lane->hh.tbl) {
            free(lane);
            return NULL;
        }
        login->refs++;
    }
    lane->used_ms = kw_now_ms(worker);
    return lane;
}

struct kw_lane *kw_lane_of_proxy(struct kw_worker *worker, uint32_t db, uint32_t resp)
{
    return kw_lane_get(worker->backend.own_login, db, resp);
}

struct kw_lane *kw_lane_for_chores(struct kw_login *login)
{
    struct kw_login *own = login->worker->backend.own_login;
    return kw_lane_get(own->password.ptr && !own->refused ? own : login, 0, 2);
}

void kw_lane_unref(struct kw_lane *lane)
{
    lane->refs--;
    lane->used_ms = kw_now_ms(lane->worker);
}

static bool make_room(struct kw_lane *lane)
{
    uint32_t count = lane->worker->backend.node_count * KW_TRACKS;
    struct kw_link **links = reallocarray(lane->links, count, sizeof(struct kw_link *));
    if (!links)
        return false;
    while (lane->link_count < count)
        links[lane->link_count++] = NULL;
    lane->links = links;
    return true;
}

struct kw_link *kw_lane_link_on(struct kw_lane *lane, struct kw_node *node, unsigned track)
{
    uint32_t place = kw_lane_place(node, track);
    if (KW_UNLIKELY(place >= lane->link_count) && !make_room(lane))
        return NULL;
    struct kw_link *link = lane->links[place];
    if (KW_LIKELY(link))
        return link;
    link =
        lane->login->refused ? kw_spares_take(lane, node) : kw_link_new(lane->worker, lane, node);
    if (link) {
        link->use = KW_LINK_SHARED;
        link->track = (uint8_t)track;
    }
    return lane->links[place] = link;
}

struct kw_link *kw_lane_link(struct kw_lane *lane, struct kw_node *node)
{
    return kw_lane_link_on(lane, node, KW_TRACK_COMMON);
}

static bool is_busy(const struct kw_lane *lane)
{
    for (const struct kw_link *link = lane->worker->backend.links; link; link = link->next)
        if (link->lane == lane && link->first)
            return true;
    return false;
}

static void remove_lane(struct kw_lane *lane)
{
    struct kw_backend *backend = &lane->worker->backend;
    for (struct kw_link *link = backend->links, *next; link; link = next) {
        next = link->next;
        if (link->lane == lane)
            kw_link_close(link);
    }
    HASH_DELETE(hh, backend->lanes, lane);
    kw_login_unref(lane->login);
    free(lane->links);
    free(lane);
}

void kw_lanes_sweep(struct kw_worker *worker, bool all)
{
    uint64_t idle_ms = HASH_COUNT(worker->backend.lanes) > CROWD ? CROWDED_IDLE_MS : IDLE_MS;
    struct kw_lane *lane, *next_lane;
    HASH_ITER (hh, worker->backend.lanes, lane, next_lane)
        if (all || (!lane->refs && kw_now_ms(worker) - lane->used_ms >= idle_ms && !is_busy(lane)))
            remove_lane(lane);
    for (struct kw_login *login = worker->backend.logins; login; login = login->hh.next)
        kw_spares_sweep(login);
}
