/* Redis does not always give a command one reply. Where it copies a client's text into an error,
 * line ends and all, that client can add replies or begin one that takes in those behind it.
 *
 * So an exchange with KW_PARCEL_UNTRUSTED is followed, in the same batch, by a proof: a command
 * whose reply repeats a new random token. What comes before the token is that exchange's, whatever
 * it looks like, and the next exchange's replies start after it. */
#pragma once

#include "proxy/upstream/exchange.h"

/* Adds the proofs to the unsent batch as it leaves. Returns false if memory has run out. */
KW_MUST_CHECK bool kw_proofs_add(struct kw_link *link);

enum kw_proof_status {
    KW_PROOF_AHEAD,
    KW_PROOF_FOUND,
    KW_PROOF_COUNTED, /* it has no token: it is the frame after the exchange's replies */
    KW_PROOF_HOPELESS /* no reply on this link can be told from another any more */
};

struct kw_proof_search {
    enum kw_proof_status status;
    size_t start; /* bytes of the input that are surely the exchange's */
    size_t end;   /* of the proof's reply, if it was found */
};

/* Looks in the link's unread input for the reply to its first exchange's proof. */
struct kw_proof_search kw_proof_find(struct kw_link *link, struct kw_str input);
