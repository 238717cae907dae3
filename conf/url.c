#include "conf/url.h"

#include "conf/text.h"

#include <arpa/inet.h>
#include <ctype.h>
#include <sys/un.h>

enum {
    SENTINEL_PORT = 26379,
    NO_PORT = -1
};

static const char out_of_memory[] = "out of memory";

static const struct scheme {
    const char *prefix;
    bool tls, sentinel, local;
} schemes[] = {
    {"redis://", false, false, false},
    {"rediss://", true, false, false},
    {"redis+sentinel://", false, true, false},
    {"rediss+sentinel://", true, true, false},
    {"unix://", false, false, true},
    {"valkey://", false, false, false},
    {"valkeys://", true, false, false},
    {"redis+unix://", false, false, true},
    {"unix:", false, false, true},
};

char *kw_path_resolve(struct kw_arena *arena, const char *folder, struct kw_str path)
{
    KW_SCOPED_BUF(joined);
    if (!kw_str_starts(path, KW_STR("/")))
        kw_buf_add(&joined, kw_str_of(folder));
    kw_buf_add(&joined, path);
    arena->failed |= joined.failed;
    return kw_arena_copy(arena, kw_buf_str(&joined));
}

static const char *set_path(struct kw_address *address, char *path)
{
    address->path = path;
    if (!path)
        return out_of_memory;
    if (strlen(path) >= sizeof((struct sockaddr_un *)NULL)->sun_path)
        return "a socket's path can have at most 107 bytes";
    return path[0] ? NULL : "the socket's path is missing";
}

static bool only_has(struct kw_str text, int (*kind)(int), const char *others)
{
    for (size_t i = 0; i < text.len; i++) {
        if (!text.ptr[i] || (!kind((unsigned char)text.ptr[i]) && !strchr(others, text.ptr[i])))
            return false;
    }
    return text.len > 0;
}

static bool is_ipv6(struct kw_str host)
{
    char text[INET6_ADDRSTRLEN] = "";
    struct kw_str bare = kw_str_cut(&host, '%');
    memcpy(text, bare.ptr, KW_MIN(bare.len, sizeof text - 1));
    return inet_pton(AF_INET6, text, &(struct in6_addr){0}) == 1;
}

static const char *check_host(const char *host, bool bracketed)
{
    struct kw_str text = kw_str_of(host);
    if (bracketed)
        return is_ipv6(text) ? NULL : "the part in brackets is not an IPv6 address";
    if (!text.len)
        return "the host is missing";
    if (only_has(text, isdigit, ".") && inet_pton(AF_INET, host, &(struct in_addr){0}) != 1)
        return "the host is not an IPv4 address; expected host:port";
    return only_has(text, isalnum, "._-") ? NULL : "the host has a character that no name has";
}

static const char *parse_port(struct kw_str text, int *port)
{
    int64_t number = 0;
    if (!kw_str_to_int(text, &number) || number < 0 || number > UINT16_MAX)
        return "the port must be a number up to 65535";
    *port = (int)number;
    return NULL;
}

static const char *parse_host(struct kw_arena *arena, struct kw_str text, int default_port,
                              struct kw_address *address)
{
    struct kw_str rest = text;
    bool bracketed = kw_text_take_prefix(&rest, "[");
    struct kw_str host = kw_str_cut(&rest, bracketed ? ']' : ':');
    bool has_port = bracketed ? kw_text_take_prefix(&rest, ":") : host.len < text.len;
    if (memchr(rest.ptr, ':', rest.len) || (rest.len && !has_port))
        return "expected one host:port, with an IPv6 address in brackets as in [::1]:6380";
    *address = (struct kw_address){.host = kw_arena_copy(arena, host), .port = default_port};
    const char *problem = address->host ? check_host(address->host, bracketed) : out_of_memory;
    if (!problem && has_port)
        return parse_port(rest, &address->port);
    return problem || default_port != NO_PORT ? problem : "the port is missing";
}

const char *kw_listen_parse(struct kw_arena *arena, struct kw_str text, const char *folder,
                            struct kw_address *address)
{
    struct kw_str copy = text;
    bool local = kw_text_take_prefix(&text, "unix://") || kw_text_take_prefix(&text, "unix:");
    if (!local && kw_str_contains(text, KW_STR("://")))
        return "expected host:port or a socket's path, not a URL";
    if (local || kw_str_contains(text, KW_STR("/")) || kw_text_take_suffix(&copy, ".sock"))
        return set_path(address, kw_path_resolve(arena, folder, text));
    bool everywhere = kw_text_take_prefix(&text, "*:") ||
                      (!kw_str_starts(text, KW_STR("::")) && kw_text_take_prefix(&text, ":"));
    if (!everywhere && !only_has(text, isdigit, ""))
        return parse_host(arena, text, NO_PORT, address);
    address->host = kw_arena_copy(arena, everywhere ? KW_STR("0.0.0.0") : KW_STR("127.0.0.1"));
    return parse_port(text, &address->port);
}

/* A % that starts no escape stands for itself, and so does %00, which a C string cannot hold. */
static char *decode(struct kw_arena *arena, struct kw_str text)
{
    char *decoded = kw_arena_alloc(arena, text.len + 1);
    for (size_t at = 0, len = 0; decoded && at < text.len; at++) {
        int byte = text.ptr[at] == '%' ? kw_text_hex(kw_str_skip(text, at + 1)) : 0;
        decoded[len++] = (char)(byte > 0 ? byte : text.ptr[at]);
        at += byte > 0 ? 2 : 0;
    }
    return decoded;
}

static const struct scheme *take_scheme(struct kw_str *text)
{
    for (size_t i = 0; i < KW_COUNT(schemes); i++) {
        if (kw_text_take_prefix(text, schemes[i].prefix))
            return &schemes[i];
    }
    return NULL;
}

/* It runs to the last @, so that a password may hold anything unescaped. */
struct kw_str kw_url_login_part(struct kw_str text)
{
    struct kw_str rest = text;
    take_scheme(&rest);
    const char *at = kw_str_starts(rest, KW_STR("/")) ? NULL : memrchr(rest.ptr, '@', rest.len);
    return at ? (struct kw_str){rest.ptr, (size_t)(at - rest.ptr)} : (struct kw_str){text.ptr, 0};
}

static const char *check_db(struct kw_str db)
{
    if (!db.len || kw_str_is(db, "0"))
        return NULL;
    if (only_has(db, isdigit, ""))
        return "only db 0 can be named here: each client chooses its own with SELECT";
    return "only /0 may follow the address";
}

static const char *parse_seeds(struct kw_arena *arena, struct kw_str seeds, int default_port,
                               struct kw_url *url)
{
    do {
        struct kw_address address = {0};
        const char *problem =
            parse_host(arena, kw_text_trim(kw_str_cut(&seeds, ',')), default_port, &address);
        if (problem || !address.port)
            return problem ? problem : "the port cannot be 0";
        KW_ARENA_PUSH(arena, &url->addresses, address);
    } while (seeds.len);
    return NULL;
}

static const char *parse_place(struct kw_arena *arena, struct kw_str text,
                               const struct scheme *scheme, int default_port, struct kw_url *url)
{
    if (scheme ? scheme->local : kw_str_starts(text, KW_STR("/"))) {
        struct kw_address address = {0};
        const char *problem = set_path(&address, decode(arena, text));
        KW_ARENA_PUSH(arena, &url->addresses, address);
        return problem;
    }
    struct kw_str seeds = kw_str_cut(&text, '/');
    if (scheme && scheme->sentinel) {
        struct kw_str name = kw_str_cut(&text, '/');
        if (!name.len)
            return "the primary's name is missing, as in redis+sentinel://host:26379/mymaster";
        url->sentinel_name = decode(arena, name);
        default_port = SENTINEL_PORT;
    }
    const char *problem = parse_seeds(arena, seeds, default_port, url);
    return problem ? problem : check_db(text);
}

const char *kw_url_parse(struct kw_arena *arena, struct kw_str text, int default_port,
                         struct kw_url *url)
{
    struct kw_str login = kw_url_login_part(text);
    const struct scheme *scheme = take_scheme(&text);
    if (!scheme && kw_str_contains(text, KW_STR("://")))
        return "expected redis://, rediss://, unix://, redis+sentinel:// or rediss+sentinel://";
    *url = (struct kw_url){.tls = scheme && scheme->tls};
    struct kw_str password = login;
    struct kw_str user = kw_str_cut(&password, ':');
    url->user = user.len ? decode(arena, user) : NULL;
    url->password = user.len < login.len ? decode(arena, password) : NULL;
    struct kw_str query = kw_str_skip(text, login.len);
    kw_text_take_prefix(&query, "@");
    const char *problem = parse_place(arena, kw_str_cut(&query, '?'), scheme, default_port, url);
    if (!problem && query.len)
        problem = kw_text_take_prefix(&query, "db=") && only_has(query, isdigit, "")
                      ? check_db(query)
                      : "the URL takes no ?parameters";
    return arena->failed ? out_of_memory : problem;
}

void kw_url_set_login(struct kw_url *url, char *user, char *password)
{
    if (!url->password && !password) { /* redis://secret@host, as redis-cli reads it */
        url->password = url->user;
        url->user = NULL;
    }
    if (user)
        url->user = user;
    if (password)
        url->password = password;
    if (!url->password || !url->password[0])
        url->password = url->user ? "" : NULL;
}

void kw_address_print(const struct kw_address *address, struct kw_buf *out)
{
    if (address->path)
        kw_text_add_printable(out, kw_str_of(address->path));
    else if (strchr(address->host, ':'))
        kw_buf_printf(out, "[%s]:%d", address->host, address->port);
    else
        kw_buf_printf(out, "%s:%d", address->host, address->port);
}

void kw_url_print(const struct kw_url *url, struct kw_buf *out)
{
    const struct scheme *scheme = schemes;
    while (scheme->tls != url->tls || scheme->sentinel != (url->sentinel_name != NULL) ||
           scheme->local != (url->addresses.items[0].path != NULL))
        scheme++;
    kw_buf_add(out, kw_str_of(scheme->prefix));
    if (url->password) {
        kw_text_add_printable(out, kw_str_of(url->user ? url->user : ""));
        kw_buf_add(out, KW_STR(":***@"));
    }
    for (size_t i = 0; i < url->addresses.count; i++) {
        kw_buf_add(out, i ? KW_STR(",") : KW_STR(""));
        kw_address_print(&url->addresses.items[i], out);
    }
    if (url->sentinel_name) {
        kw_buf_add(out, KW_STR("/"));
        kw_text_add_printable(out, kw_str_of(url->sentinel_name));
    }
}
