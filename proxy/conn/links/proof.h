/* Redis does not always give a command one reply. Where it copies a client's text into an error,
 * line ends and all, that client can add replies or begin one that takes in those behind it.
 *
 * So an in-flight entry with KW_SEND_UNTRUSTED is followed, in the same batch, by a proof: a
 * command whose reply repeats a new random token. What comes before the token is that entry's,
 * whatever it looks like, and the next entry's replies start after it. */
#pragma once

#include "proxy/conn/links/inflight.h"

/* Adds the proofs to the unsent batch as it leaves. Returns false if memory has run out. */
KW_MUST_CHECK bool kw_proofs_add(struct kw_link *link);

enum kw_proof_status {
    KW_PROOF_AHEAD,
    KW_PROOF_FOUND,
    KW_PROOF_COUNTED, /* it has no token: it is the frame after the in-flight entry's replies */
    KW_PROOF_HOPELESS /* no reply on this link can be told from another any more */
};

struct kw_proof_search {
    enum kw_proof_status status;
    size_t start; /* bytes of the input that are surely the in-flight entry's */
    size_t end;   /* of the proof's reply, if it was found */
};

/* Looks in the link's unread input for the reply to its first in-flight entry's proof. */
struct kw_proof_search kw_proof_find(struct kw_link *link, struct kw_str input);
