/* A proof has two forms. ECHO leaves no trace, but Redis may refuse it. A command that does not
 * exist always gets its name back, but counts as an error in INFO. So a link uses the second until
 * it has seen ECHO work. */
#include "proxy/conn/links/proof.h"

#define ECHO_HEAD "*2\r\n$4\r\nechO\r\n$16\r\n"
#define ERROR_HEAD "*1\r\n$30\r\nkeyweir-proof-"
#define ECHOED KW_STR("$16\r\n")

enum {
    TOKEN = 16,
    LONGEST_PROOF = sizeof ERROR_HEAD - 1 + TOKEN + 2,
    LONGEST_REPLY = 128
};

/* A token can be seen in MONITOR and SLOWLOG once it is spent, so it says nothing of the next. */
static uint64_t new_token(void)
{
    static _Thread_local uint64_t stock[128];
    static _Thread_local size_t left;
    if (!left) {
        if (uv_random(NULL, NULL, stock, sizeof stock, 0, NULL))
            abort();
        left = KW_COUNT(stock);
    }
    return stock[--left];
}

static struct kw_str spell(uint64_t token, char *text)
{
    for (int i = 0; i < TOKEN; i++, token >>= 4)
        text[i] = (char)('a' + (token & 15));
    return (struct kw_str){text, TOKEN};
}

static void on_echo_tried(struct kw_waiter *waiter, struct kw_str reply)
{
    struct kw_link_proofs *proofs = KW_CONTAINER(waiter, struct kw_link_proofs, trial);
    proofs->echoes = kw_str_equal(reply, KW_STR("$0\r\n\r\n"));
    proofs->tried = !kw_reply_is_outage(reply);
}

static void write_proof(struct kw_inflight *inflight, bool echo, char *to)
{
    struct kw_str head = echo ? KW_STR(ECHO_HEAD) : KW_STR(ERROR_HEAD);
    inflight->proof = echo ? KW_PROOF_BY_ECHO : KW_PROOF_BY_ERROR;
    inflight->proof_bytes = (uint8_t)(head.len + TOKEN + 2);
    inflight->token = new_token();
    inflight->several = inflight->commands > 1;
    to = mempcpy(to, head.ptr, head.len);
    spell(inflight->token, to);
    to[TOKEN] = '\r';
    to[TOKEN + 1] = '\n';
}

bool kw_proofs_add(struct kw_link *link)
{
    /* A dedicated link may be in a transaction or blocked, where a refusal cannot be settled. */
    bool shared = link->use != KW_LINK_OWNED, echo = shared && link->proofs.echoes;
    if (shared && !link->proofs.tried) {
        link->proofs.tried = true;
        link->proofs.trial.done = on_echo_tried;
        kw_link_send(link, NULL, KW_STR("*2\r\n$4\r\nechO\r\n$0\r\n\r\n"), 1, &link->proofs.trial);
    }
    size_t room = 0, batch = kw_buf_len(&link->out) - link->sealed;
    for (const struct kw_inflight *each = link->unsent; each; each = each->next)
        room += each->flags & KW_SEND_UNTRUSTED ? LONGEST_PROOF : 0;
    char *end = kw_buf_reserve(&link->out, room);
    if (!end)
        return false;
    char *to = end - batch;
    const char *from = memmove(to + room, to, batch);
    for (struct kw_inflight *each = link->unsent; each; each = each->next) {
        memmove(to, from, each->bytes);
        from += each->bytes;
        if (each->flags & KW_SEND_UNTRUSTED)
            write_proof(each, echo, to + each->bytes);
        to += kw_inflight_span(each);
    }
    link->out.tail += (size_t)(to - end);
    return true;
}

static const char *search(struct kw_str input, size_t from, struct kw_str text)
{
    return memmem(input.ptr + from, input.len - from, text.ptr, text.len);
}

/* Where a proof's reply would begin, if this offset were inside it. */
static size_t start_of_reply(struct kw_str input, size_t at)
{
    size_t floor = at - KW_MIN(at, (size_t)LONGEST_REPLY);
    const char *newline = memrchr(input.ptr + floor, '\n', at - floor);
    size_t start = newline ? (size_t)(newline - input.ptr) + 1 : floor;
    bool echoed =
        start >= ECHOED.len && kw_str_starts(kw_str_skip(input, start - ECHOED.len), ECHOED);
    return echoed ? start - ECHOED.len : start;
}

static struct kw_proof_search find_token(const struct kw_inflight *inflight, struct kw_str input,
                                         size_t from)
{
    char text[TOKEN];
    const char *token = search(input, from, spell(inflight->token, text));
    size_t at = token ? (size_t)(token - input.ptr) : input.len;
    const char *newline = search(input, at, KW_STR("\n"));
    if (!newline)
        return (struct kw_proof_search){KW_PROOF_AHEAD, start_of_reply(input, at), 0};
    return (struct kw_proof_search){KW_PROOF_FOUND, start_of_reply(input, at),
                                    (size_t)(newline - input.ptr) + 1};
}

/* Nothing behind a refused ECHO may pass for the entry's, even if its replies seem unfinished. */
static bool may_be_refused(const struct kw_inflight *inflight, struct kw_str input, size_t from)
{
    if (inflight->proof != KW_PROOF_BY_ECHO || !input.len)
        return false;
    if (!inflight->replies)
        return input.ptr[0] != '$' || input.len >= ECHOED.len + TOKEN + 2;
    return search(input, from, KW_STR("-NOPERM ")) || search(input, from, KW_STR("-BUSY "));
}

static void begin_doubt(struct kw_link *link)
{
    struct kw_inflight *mark = kw_inflight_new(link->worker, NULL, &kw_ignore, 0, 0);
    if (!mark)
        return;
    link->proofs.doubted = true;
    link->proofs.echoes = link->proofs.tried = false;
    link->proofs.searched = 0;
    mark->flags = KW_INFLIGHT_PINNED | KW_SEND_UNTRUSTED;
    kw_link_append(link, mark, "");
}

static bool skip_reply(struct kw_scanner *scanner, struct kw_str *rest)
{
    for (bool push = true; push;) {
        const char *at = rest->ptr;
        push = rest->len && *at == '>' && !scanner->values && !scanner->bytes;
        if (kw_scan(scanner, &at, at + rest->len) != KW_SCAN_DONE)
            return false;
        *rest = kw_str_skip(*rest, (size_t)(at - rest->ptr));
    }
    return true;
}

/* Whether the replies come out exactly, with its token or a refusal in the place of each ECHO. */
static bool adds_up(const struct kw_link *link, const struct kw_inflight *last, struct kw_str rest)
{
    struct kw_scanner scanner = link->scanner;
    if (link->proofs.garbled || (!link->first->replies && (scanner.values || scanner.bytes)))
        return false;
    for (const struct kw_inflight *each = link->first;; each = each->next) {
        for (uint32_t i = 0; i < each->replies; i++)
            if (!skip_reply(&scanner, &rest))
                return false;
        if (each == last)
            return !rest.len;
        char text[TOKEN];
        struct kw_value answer = each->proof ? kw_value_next(&rest) : (struct kw_value){0};
        if (each->proof && answer.type != '-' && answer.type != '+' &&
            !kw_str_equal(answer.text, spell(each->token, text)))
            return false;
    }
}

/* A refusal of ECHO could be forged, so it is believed only once a proof that cannot be refused has
 * come, and the token has not. */
static enum kw_proof_status settle_doubt(struct kw_link *link, struct kw_str input, size_t seen)
{
    struct kw_inflight *last = link->first;
    while (last && last->proof != KW_PROOF_BY_ERROR)
        last = last->next;
    struct kw_proof_search found = {KW_PROOF_AHEAD, 0, 0};
    if (last)
        found = find_token(last, input, KW_MAX(seen, link->proofs.searched));
    link->proofs.searched = input.len - KW_MIN(input.len, (size_t)LONGEST_REPLY);
    if (found.status != KW_PROOF_FOUND)
        return input.len > link->worker->config->proxy.client_output_limit ? KW_PROOF_HOPELESS
                                                                           : KW_PROOF_AHEAD;
    link->proofs.doubted = false;
    if (found.start < seen ||
        !adds_up(link, last, (struct kw_str){input.ptr + seen, found.start - seen}))
        return KW_PROOF_HOPELESS;
    for (struct kw_inflight *each = link->first; each != last; each = each->next)
        each->proof = each->proof ? KW_PROOF_BY_COUNT : KW_PROOF_NONE;
    return KW_PROOF_COUNTED;
}

struct kw_proof_search kw_proof_find(struct kw_link *link, struct kw_str input)
{
    const struct kw_inflight *inflight = link->first;
    struct kw_link_proofs *proofs = &link->proofs;
    size_t seen = link->relaying && !link->marked ? 0 : link->scanned;
    if (inflight->proof == KW_PROOF_BY_COUNT)
        return (struct kw_proof_search){KW_PROOF_COUNTED, input.len, 0};
    struct kw_proof_search found =
        find_token(inflight, input, proofs->doubted ? KW_MAX(seen, proofs->searched) : seen);
    found.start = KW_MAX(found.start, seen);
    if (found.status == KW_PROOF_FOUND) {
        proofs->doubted = false;
        return found;
    }
    if (!proofs->doubted && !may_be_refused(inflight, input, seen))
        return found;
    if (!proofs->doubted)
        begin_doubt(link);
    found.status = proofs->doubted ? settle_doubt(link, input, seen) : KW_PROOF_HOPELESS;
    found.start = found.status == KW_PROOF_COUNTED ? input.len : seen;
    return found;
}
