/* A stage is a feature's part in the path of a command. The driver offers each command to the
 * stages in turn and then routes it; a stage knows no other stage.
 *
 * A call may have the wrong number of arguments; pass such a call on for Redis to refuse. MULTI,
 * EXEC and the other session commands pass through the stages too. */
#pragma once

#include "protocol/frame.h"
#include "proxy/conn/clients/notice.h"

struct kw_client;
struct kw_request;

/* In the order that commands pass them. Each defines kw_NAME_stage and kw_NAME_wants. */
#define KW_STAGES(X) \
    X(COMPRESS, compress) X(STATS, stats) X(LIMITS, limits) X(HOTKEYS, hotkeys) X(STORAGE, storage)

#define KW_STAGE_ID(id, name) KW_STAGE_##id,
enum kw_stage_id {
    KW_STAGES(KW_STAGE_ID) KW_STAGE_COUNT
};

enum kw_verdict {
    KW_NEXT,
    KW_WAIT, /* as when `ready` says no; it has changed nothing */
    KW_TAKEN /* it has answered the request, or called kw_request_take */
};

/* A large command that is still arriving: see kw_frame_peek. It is offered again as it grows, and
 * is a request once it is whole. */
struct kw_partial {
    struct kw_client *client;
    const struct kw_frame *frame;
    struct kw_str input; /* from its start */
    bool size_unknown;   /* an earlier stage will change the size of a value */

    /* A stage may fill in one of these. */
    struct kw_buf refusal; /* its reply; the rest of it is discarded */
    struct kw_buf shorter; /* what replaces `input` */
    size_t dropped;        /* with `shorter`: bytes to throw away of what comes next */
};

/* All but `run` may be NULL. */
struct kw_stage {
    /* Says no after parking or holding the client, or to wait for its earlier replies. The request
     * then goes on at this stage, and earlier ones do not see it again. It must be harmless to
     * repeat, also for a call that the stage does not want. */
    bool (*ready)(struct kw_request *request);

    enum kw_verdict (*run)(struct kw_request *request);

    /* The request is over, and has state of this stage's, which is freed afterwards. */
    void (*release)(struct kw_request *request, void *state);

    /* Whether it would pass this read of one key on as it is. NULL says yes. */
    bool (*passes)(const struct kw_client *client, const struct kw_call *call);

    /* An earlier stage sends this write to Redis itself, in another form. */
    void (*on_bypass)(struct kw_client *client, const struct kw_call *call);

    void (*on_partial)(struct kw_partial *partial);
    void (*on_notice)(struct kw_notice *notice);

    /* Returns what stands for the reply, which may be in `out`. One stage at most has this. */
    struct kw_str (*on_marked)(const struct kw_marked *marked, struct kw_buf *out);
};

/* `wants` is asked once for each command, and before it has a request, so it must be cheap. It is
 * no member, so that the linker can put it in line. */
#define KW_STAGE_DECLARE(id, name) \
    extern const struct kw_stage kw_##name##_stage; \
    bool kw_##name##_wants(struct kw_client *client, const struct kw_call *call);
KW_STAGES(KW_STAGE_DECLARE)
