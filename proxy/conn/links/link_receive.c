/* Matches the replies on a link to its in-flight entries. */
#include "proxy/conn/clients/hooks.h"
#include "proxy/conn/clients/replies.h"
#include "proxy/conn/cluster/redirect.h"
#include "proxy/conn/links/batching.h"
#include "proxy/conn/links/inflight.h"
#include "proxy/conn/links/link_life.h"
#include "proxy/conn/links/proof.h"
#include "proxy/conn/session/dedicated.h"
#include "proxy/runtime/socket.h"

enum {
    LONGEST_NOTICED_COMMAND = 1024 * 1024,
    PASSED_FROM = 64 * 1024
};

static void drop_bytes(struct kw_link *link, size_t count)
{
    assert(count <= link->sealed); /* no reply comes for what has not been sent */
    kw_buf_take(&link->out, count);
    link->sealed -= count;
    link->written -= KW_MIN(count, link->written);
}

/* Tells the stages of a reply to the first command that `out` holds. If there is a `waiter`, one
 * of them may take the reply, and then this returns true. */
static bool offer_notice(struct kw_link *link, struct kw_client *client, size_t command_size,
                         struct kw_str head, size_t size, struct kw_waiter **waiter)
{
    struct kw_worker *worker = link->worker;
    struct kw_buf *copy = &worker->backend->noticed; /* a stage may append to this very link */
    struct kw_framer framer = {0};
    struct kw_frame frame;
    if (link->marked) /* they have heard of it as Redis sent it */
        return false;
    if (kw_reply_has_code(head, "READONLY"))
        kw_backend_demoted(worker, link->node);
    kw_buf_clear(copy);
    if (command_size <= LONGEST_NOTICED_COMMAND)
        kw_buf_add(copy, (struct kw_str){kw_buf_str(&link->out).ptr, command_size});
    if (kw_frame_next(&framer, &worker->arguments, kw_buf_str(copy), false, &frame) !=
        KW_FRAME_CALL)
        return false;
    struct kw_notice news = {client, frame.call, head, size, .waiter = waiter};
    news.call.command = kw_command_find(frame.call.argv, frame.call.argc);
    news.later = kw_str_skip(kw_buf_str(&link->out), command_size);
    kw_stages_notice(&news);
    return news.taken;
}

/* Whether a push, an error or what may be KW_REPLY_STREAM starts here. Those are taken singly. */
static bool starts_rare_reply(const char *at, const char *end)
{
    return *at == '>' || *at == '-' || (*at == '+' && end - at > 1 && at[1] == 's');
}

static bool is_notable(struct kw_str head, size_t size)
{
    return size >= KW_NOTABLE_SIZE || head.ptr[0] == '-' || kw_str_equal(head, KW_REPLY_STREAM);
}

static struct kw_str first_command(const struct kw_link *link)
{
    struct kw_str commands = kw_buf_str(&link->out);
    return kw_value_next(&commands).raw;
}

struct kw_str kw_link_next_in_run(struct kw_link *link, uint32_t owed)
{
    for (struct kw_inflight *run = link->first; run->commands > owed; run->commands--) {
        size_t answered = first_command(link).len;
        run->bytes -= answered;
        drop_bytes(link, answered);
    }
    return first_command(link);
}

static void notice_in_run(struct kw_link *link, uint32_t owed, struct kw_str head, size_t size)
{
    offer_notice(link, link->first->client, kw_link_next_in_run(link, owed).len, head, size, NULL);
}

static void complete(struct kw_link *link, struct kw_str reply)
{
    struct kw_inflight *inflight = link->first;
    struct kw_worker *worker = link->worker;
    size_t bytes = kw_inflight_span(inflight);
    bool early = link->written < bytes;
    inflight->proof = KW_PROOF_NONE;
    inflight->proof_bytes = 0;
    link->first = inflight->next;
    link->blocking = link->blocking && !(inflight->flags & KW_SEND_BLOCKS);
    if (KW_UNLIKELY(worker->backend->clustered) && !early && kw_redirect(link, inflight, reply)) {
        drop_bytes(link, bytes);
        return;
    }
    struct kw_client *client = kw_inflight_client(inflight);
    if (reply.len && KW_UNLIKELY(is_notable(reply, reply.len)) && client && inflight->commands == 1)
        offer_notice(link, client, inflight->bytes, reply, reply.len,
                     inflight->flags & KW_SEND_CALL && inflight->client ? &inflight->waiter : NULL);
    drop_bytes(link, bytes);
    kw_inflight_uncount(inflight);
    worker->backend->replying = link;
    kw_inflight_finish(worker, inflight, reply);
    worker->backend->replying = NULL;
    if (KW_UNLIKELY(early))
        kw_link_lose(link, "it refused a command before it had read it");
}

/* Has the reply in hand kept from where the scanner stands. What came before it has gone. */
static void keep_rest(struct kw_link *link)
{
    link->marked = link->relaying = true;
    link->rest = link->scanner;
    link->handling = KW_REPLY_KEPT;
    link->scanned = link->passed = 0;
}

/* The fast path: finds where a run's replies end, and passes them on in one piece. A reply that is
 * still arriving is passed on as far as it goes. */
static enum kw_scan_status relay_run(struct kw_link *link, struct kw_str *input)
{
    struct kw_inflight *run = link->first;
    const char *at = input->ptr, *end = at + input->len;
    uint32_t owed = run->replies;
    enum kw_scan_status status;
    do {
        const char *start = at;
        status = kw_scan_until(&link->scanner, &at, end, true);
        struct kw_str piece = {start, (size_t)(at - start)};
        if (KW_UNLIKELY(status != KW_SCAN_DONE)) {
            if (!link->scanned && (status == KW_SCAN_MARKED || !piece.len)) {
                link->scanner = (struct kw_scanner){0};
                link->marked = status == KW_SCAN_MARKED;
                at = start;
                break;
            }
            if (!link->scanned)
                memcpy(link->head, start, KW_MIN(piece.len, sizeof link->head));
            link->scanned += piece.len;
            break;
        }
        if (KW_UNLIKELY(link->scanned)) {
            size_t size = link->scanned + piece.len;
            link->scanned = 0;
            if (size >= KW_NOTABLE_SIZE)
                notice_in_run(link, owed, (struct kw_str){link->head, sizeof link->head}, size);
        } else if (KW_UNLIKELY(piece.len >= KW_NOTABLE_SIZE)) {
            notice_in_run(link, owed, piece, piece.len);
        }
    } while (--owed && at < end && !starts_rare_reply(at, end));

    uint32_t answered = run->replies - owed;
    struct kw_str relayed = {input->ptr, (size_t)(at - input->ptr)};
    *input = kw_str_skip(*input, relayed.len);
    run->replies = owed;
    link->relaying = link->scanned;
    if (KW_UNLIKELY(status == KW_SCAN_MARKED)) {
        if (link->scanned)
            keep_rest(link);
        status = KW_SCAN_DONE;
    }
    kw_client_relay(run->client, relayed, answered);
    if (!owed && KW_LIKELY(!run->proof))
        complete(link, (struct kw_str){0});
    return status;
}

static void complete_gathered(struct kw_link *link)
{
    complete(link, link->gathered.failed ? KW_REPLY_UNCERTAIN : kw_buf_str(&link->gathered));
    kw_buf_clear(&link->gathered);
}

/* An in-flight entry with a proof is not complete until that has come too. */
static void take_reply(struct kw_link *link, struct kw_str reply)
{
    struct kw_inflight *inflight = link->first;
    if (KW_UNLIKELY(!inflight->replies)) {
        link->proofs.surplus = true;
    } else if (!inflight->waiter && inflight->client) {
        if (is_notable(reply, reply.len) &&
            offer_notice(link, inflight->client, kw_link_next_in_run(link, inflight->replies).len,
                         reply, reply.len, inflight->proof ? NULL : &inflight->waiter))
            reply.len = 0;
        inflight->replies--;
        kw_client_relay(inflight->client, reply, 1);
        if (link->first == inflight && !inflight->replies && !inflight->proof)
            complete(link, (struct kw_str){0});
    } else if (inflight->commands == 1 &&
               (KW_LIKELY(!inflight->proof) || link->written < inflight->bytes)) {
        complete(link, reply);
    } else {
        kw_buf_add(&link->gathered, reply);
        if (!--inflight->replies && !inflight->proof)
            complete_gathered(link);
    }
}

static struct kw_str command_in_hand(struct kw_link *link)
{
    const struct kw_inflight *inflight = link->first;
    if (!inflight->waiter)
        return kw_link_next_in_run(link, inflight->replies);
    struct kw_str commands = {kw_buf_str(&link->out).ptr, inflight->bytes};
    for (uint32_t answered = inflight->commands - inflight->replies; answered; answered--)
        kw_value_next(&commands);
    return kw_value_next(&commands).raw;
}

static void take_marked(struct kw_link *link, struct kw_str reply)
{
    const struct kw_inflight *inflight = link->first;
    struct kw_client *client = kw_inflight_client(inflight);
    bool whole = !link->rest.values;
    KW_SCOPED_BUF(out);
    link->marked = link->relaying = false;
    if (client && whole && reply.len >= KW_NOTABLE_SIZE &&
        (!inflight->waiter || inflight->commands == 1))
        offer_notice(link, client, command_in_hand(link).len, reply, reply.len, NULL);
    link->marked = true;
    struct kw_marked marked = {client, inflight->waiter, command_in_hand(link), reply, link->rest};
    if (client && !(inflight->client && kw_client_is_closed(inflight->client)))
        reply = kw_stages_rewrite(&marked, &out);
    if (!whole && inflight->waiter)
        kw_client_pass(inflight->client, reply);
    take_reply(link, whole || !inflight->waiter ? reply : KW_REPLY_GONE_AHEAD);
}

static bool can_pass(const struct kw_inflight *inflight, struct kw_str start)
{
    bool next =
        inflight->flags & KW_SEND_VERBATIM || kw_client_is_next(inflight->client, inflight->waiter);
    return next && inflight->replies == 1 && start.len >= PASSED_FROM && start.ptr[0] != '>' &&
           !kw_reply_is_error(start) && kw_dedicated_is_quiet(inflight->client);
}

/* A reply is kept whole for its waiter, unless it need not be or the client could not take it. */
static void choose_handling(struct kw_link *link, struct kw_str start)
{
    if (!kw_link_awaits(link) || link->state == KW_LINK_GREETING)
        return;
    struct kw_client *client = link->first->client;
    if (!client) {
        if (link->first->waiter == &kw_ignore && link->first->flags & KW_INFLIGHT_PINNED &&
            start.ptr[0] != '>' && !link->owner)
            link->handling = KW_REPLY_DROPPED;
    } else if (!link->marked && can_pass(link->first, start)) {
        link->handling = KW_REPLY_PASSED;
        memcpy(link->head, start.ptr, sizeof link->head);
    } else if (start.len + kw_buf_len(&link->gathered) >
               link->worker->config->proxy.client_output_limit) {
        link->handling = KW_REPLY_DROPPED;
        if (!kw_client_is_closed(client))
            kw_client_over_limit(client, "client-output-limit");
    }
}

static void pass_or_drop(struct kw_link *link, struct kw_str piece, bool last)
{
    struct kw_inflight *inflight = link->first;
    bool passes = link->handling == KW_REPLY_PASSED;
    link->passed += piece.len;
    if (passes)
        kw_client_pass(inflight->client, piece);
    if (!last)
        return;
    if (passes && inflight->commands == 1)
        offer_notice(link, inflight->client, inflight->bytes,
                     (struct kw_str){link->head, sizeof link->head}, link->passed, NULL);
    link->handling = KW_REPLY_KEPT;
    link->passed = 0;
    link->relaying = false;
    take_reply(link, passes ? KW_REPLY_GONE_AHEAD : KW_REPLY_UNCERTAIN);
}

static enum kw_scan_status scan_frame(struct kw_link *link, struct kw_str *input, const char **at)
{
    const char *end = input->ptr + input->len;
    enum kw_scan_status status = kw_scan_until(&link->scanner, at, end, !link->marked);
    if (KW_LIKELY(status != KW_SCAN_MARKED))
        return status;
    if (link->handling == KW_REPLY_PASSED) {
        struct kw_str before = {input->ptr, (size_t)(*at - input->ptr)};
        kw_client_pass(link->first->client, before);
        *input = kw_str_skip(*input, before.len);
        keep_rest(link);
    }
    link->marked = true;
    return kw_scan(&link->scanner, at, end);
}

static enum kw_scan_status take_frame(struct kw_link *link, struct kw_str *input)
{
    const char *at = input->ptr + link->scanned;
    enum kw_scan_status status = scan_frame(link, input, &at);
    struct kw_str frame = {input->ptr, (size_t)(at - input->ptr)};
    if (KW_UNLIKELY(status == KW_SCAN_MORE || kw_buf_len(&link->gathered)) && !link->handling)
        choose_handling(link, frame);
    link->scanned = status == KW_SCAN_MORE && !link->handling ? frame.len : 0;
    *input = kw_str_skip(*input, frame.len - link->scanned);
    if (KW_UNLIKELY(link->handling)) {
        pass_or_drop(link, frame, status == KW_SCAN_DONE);
        return status;
    }
    if (status != KW_SCAN_DONE)
        return status;
    if (KW_UNLIKELY(link->state == KW_LINK_GREETING) && frame.ptr[0] != '>')
        kw_link_greeted(link, frame);
    else if (KW_UNLIKELY(link->rest.values))
        take_marked(link, frame);
    else if (link->owner && link->owner->frame && link->state != KW_LINK_GREETING
                 ? link->owner->frame(link, frame)
                 : frame.ptr[0] == '>')
        return KW_SCAN_DONE;
    else if (KW_UNLIKELY(!kw_link_awaits(link)))
        return KW_SCAN_BAD;
    else if (KW_UNLIKELY(link->marked) && link->first->replies)
        take_marked(link, frame);
    else
        take_reply(link, frame);
    return KW_SCAN_DONE;
}

static bool can_relay(const struct kw_link *link, struct kw_str input)
{
    const struct kw_inflight *next = link->first;
    if (KW_UNLIKELY(link->marked))
        return false;
    return link->relaying ||
           (kw_link_awaits(link) && !next->waiter && next->client && next->replies &&
            !starts_rare_reply(input.ptr, input.ptr + input.len) &&
            (KW_LIKELY(!link->owner) ||
             (!link->scanned && !link->handling && kw_dedicated_is_quiet(next->client))));
}

static enum kw_scan_status take_some(struct kw_link *link, struct kw_str *input)
{
    if (can_relay(link, *input))
        return relay_run(link, input);
    enum kw_scan_status status = take_frame(link, input);
    if (KW_UNLIKELY(link->marked) && status == KW_SCAN_DONE) {
        link->marked = false;
        link->rest = (struct kw_scanner){0};
    }
    return status;
}

/* Where Redis gave one command several replies, the first is taken. Those to several commands, as
 * in EXEC's array, cannot be told apart, so their client must not go on as if they had been. */
static void complete_proven(struct kw_link *link)
{
    struct kw_inflight *inflight = link->first;
    bool surplus = link->proofs.surplus || link->proofs.garbled || link->scanned || link->handling;
    bool several = inflight->several || kw_str_starts(kw_buf_str(&link->gathered), KW_STR("*"));
    bool wrong = inflight->replies || (surplus && several);
    KW_METRIC(link->worker, miscounted) += wrong || surplus;
    if (wrong && link->use == KW_LINK_OWNED) { /* its state is unknown */
        kw_link_lose(link, NULL);
        return;
    }
    if (link->relaying || link->handling == KW_REPLY_PASSED) /* no error can follow half a reply */
        kw_client_cut(inflight->client);
    else if (wrong && !inflight->waiter)
        kw_client_lose(inflight->client);
    link->scanner = link->rest = (struct kw_scanner){0};
    link->scanned = link->passed = 0;
    link->handling = KW_REPLY_KEPT;
    link->relaying = link->marked = link->proofs.surplus = link->proofs.garbled = false;
    link->gathered.failed |= wrong;
    complete_gathered(link);
}

/* Gives the first in-flight entry what comes before its proof, and nothing else. */
__attribute__((noinline)) static enum kw_scan_status take_unproven(struct kw_link *link,
                                                                   struct kw_str *input)
{
    struct kw_inflight *inflight = link->first;
    /* A run forgets commands as it counts replies, which must not get ahead of the writing. */
    if (!inflight->waiter && link->written < inflight->bytes)
        return KW_SCAN_MORE;
    struct kw_proof_search proof = kw_proof_find(link, *input);
    if (proof.status == KW_PROOF_HOPELESS)
        return KW_SCAN_BAD;
    bool counted = proof.status == KW_PROOF_COUNTED;
    struct kw_str own = {input->ptr, proof.start};
    enum kw_scan_status status = link->proofs.garbled ? KW_SCAN_BAD : KW_SCAN_DONE;
    while (own.len && status == KW_SCAN_DONE && (inflight->replies || !counted)) {
        bool was_owed = inflight->replies;
        status = take_some(link, &own);
        if (link->first != inflight || link->state == KW_LINK_CLOSED)
            return KW_SCAN_BAD;
        if (was_owed && !inflight->replies && proof.status == KW_PROOF_AHEAD) {
            *input = kw_str_skip(*input, proof.start - own.len);
            return KW_SCAN_DONE; /* what follows may be a refusal of the proof */
        }
    }
    if (status == KW_SCAN_BAD) {
        link->proofs.garbled = true;
        link->scanned = own.len = 0;
    }
    if (proof.status == KW_PROOF_AHEAD) {
        *input = kw_str_skip(*input, proof.start - own.len);
        return KW_SCAN_MORE;
    }
    if (counted)
        kw_value_next(&own);
    else
        link->proofs.surplus |= own.len > 0;
    *input = counted ? own : kw_str_skip(*input, proof.end);
    complete_proven(link);
    return KW_SCAN_DONE;
}

static void read_on(struct kw_link *link)
{
    struct kw_client *client = link->first ? kw_inflight_client(link->first) : NULL;
    if (KW_UNLIKELY(link->use == KW_LINK_RETIRED) && !link->first)
        kw_spares_give(link);
    else if (KW_UNLIKELY(client && kw_client_is_congested(client)))
        kw_link_pause(link, client);
    else
        kw_link_schedule(link);
}

void kw_link_read(struct kw_link *link)
{
    struct kw_str input;
    ssize_t got = kw_socket_read(link->socket, &link->in, &input);
    if (got == -EAGAIN)
        return;
    if (KW_UNLIKELY(!got)) {
        const char *reason = link->socket->reason;
        kw_link_lose(link, reason ? reason : "it closed the connection");
        return;
    }
    link->progress_ms = kw_now_ms(link->worker);
    kw_batch_heard(link, (size_t)got);
    if (KW_UNLIKELY(link->node->down) && link->established)
        kw_backend_reached(link->worker, link->node);
    enum kw_scan_status status = KW_SCAN_DONE;
    while (input.len && status == KW_SCAN_DONE && link->socket) {
        if (KW_UNLIKELY(link->first && link->first->proof))
            status = take_unproven(link, &input);
        else
            status = take_some(link, &input);
    }
    if (KW_UNLIKELY(!link->socket)) /* it was closed, or is being dialled again */
        return;
    kw_socket_keep(&link->in, input);
    if (KW_UNLIKELY(status == KW_SCAN_BAD || link->in.failed))
        kw_link_lose(link,
                     link->in.failed ? "out of memory" : "it sent something that is no reply");
    else
        read_on(link);
}
