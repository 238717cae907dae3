/* Whether a client's login may run the scripts and touch the buckets. Redis still checks every
 * command; this only chooses the way that will work. */
#pragma once

#include "policy/layout/forms.h"
#include "proxy/features/storage/split/state.h"

enum kw_rights {
    KW_RIGHTS_UNKNOWN = -1,
    KW_RIGHTS_NO_SCRIPTS,
    KW_RIGHTS_SOME_KEYS,
    KW_RIGHTS_ALL_KEYS,
};

/* A command with a split form, and what its client's login may do. */
struct kw_split_call {
    const struct kw_call *call;
    const struct kw_form *form;
    enum kw_rights rights;
    /* On a Cluster, if the script cannot run just now the command is tried as it is, so that a key
     * that is not split does not wait for its slot to migrate. */
    bool impatient;
    bool at_once; /* a whole read must not be put off to pages */
};

enum kw_rights kw_rights_of(const struct kw_client *client);

/* Parks the client until they are known. The call has a key. */
void kw_rights_ask(struct kw_client *client, const struct kw_call *call);

/* Redis has refused what they promised. */
void kw_rights_doubt(const struct kw_client *client);

/* Drops what has not been used for some time, or everything. */
void kw_rights_sweep(struct kw_split *split, bool all);
