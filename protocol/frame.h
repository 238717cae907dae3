/* Finds commands in a client's bytes. It accepts no frame that Redis would call a protocol error,
 * since that would end a link which other clients share. */
#pragma once

#include "protocol/buf.h"
#include "protocol/call.h"

enum {
    KW_LONGEST_INLINE = 64 * 1024,
    /* Redis's limits for a client that has yet to log in. */
    KW_GUEST_ARGUMENTS = 10,
    KW_GUEST_BULK = 16 * 1024,
};

/* Room for the arguments of one command, reused for the next. Zero it first. */
struct kw_arguments {
    struct kw_str *items;
    uint32_t capacity;
    struct kw_buf rewritten; /* an inline command as an array */
    char error[40];
};

/* How far a command that came in pieces has been read, so that the cost stays linear. */
struct kw_framer {
    size_t next;   /* offset of the next header; past the input while a value is arriving */
    uint32_t left; /* headers still to come */
};

enum kw_frame_status {
    KW_FRAME_CALL,
    KW_FRAME_EMPTY, /* a blank line or an empty array, which gets no reply */
    KW_FRAME_MORE,
    KW_FRAME_ERROR /* final; arguments->error has Redis's words for it */
};

struct kw_frame {
    struct kw_call call; /* not yet classified */
    size_t size;         /* input taken, for KW_FRAME_CALL and KW_FRAME_EMPTY */
    uint32_t known;      /* see kw_frame_peek */
};

/* `input` starts at the command's first byte each time. A guest has the tighter limits. */
enum kw_frame_status kw_frame_next(struct kw_framer *framer, struct kw_arguments *arguments,
                                   struct kw_str input, bool guest, struct kw_frame *frame);

/* Describes an unfinished array: call.argc is what it declares, and the first `known` arguments
 * have a length. The last of them has a NULL ptr if its bytes are still arriving. */
void kw_frame_peek(struct kw_arguments *arguments, struct kw_str input, struct kw_frame *frame);

/* Throws away what *input holds of the unfinished array. Returns KW_FRAME_EMPTY at its end. */
enum kw_frame_status kw_frame_discard(struct kw_framer *framer, struct kw_arguments *arguments,
                                      struct kw_str *input);

void kw_arguments_free(struct kw_arguments *arguments);
