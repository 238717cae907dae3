/* Patterns in the registry, for a form that any write may put a key in. Each is stored under the
 * form's `registry_prefix`, in db 0 as well as in its own db, so that a proxy knows of it before a
 * SWAPDB or MOVE brings the keys. */
#pragma once

#include "proxy/shared/forms.h"
#include "proxy/shared/registry.h"

typedef bool kw_glob_test(struct kw_str glob, struct kw_str subject);

/* Whether the form has a pattern, in the lease's db or in db 0, that passes the test if given. */
bool kw_patterns_any(const struct kw_lease *lease, const struct kw_stored_form *form,
                     kw_glob_test *test, struct kw_str subject);

/* Lists `glob` unless a pattern matches the key already. Parks the client, and says no, until every
 * proxy knows of the pattern, or it turns out that they cannot be told. */
bool kw_pattern_ready(struct kw_client *client, const struct kw_stored_form *form,
                      struct kw_str key, struct kw_str glob);

/* Whether the key may be stored in the form now. If so, its pattern counts as used. */
bool kw_pattern_use(struct kw_client *client, const struct kw_stored_form *form, struct kw_str key);

/* The key has been found in the form: lists its pattern again if Redis has lost it. If none is
 * known it lists `glob`, or returns false if that is NULL. */
bool kw_pattern_restore(struct kw_lease *lease, const struct kw_stored_form *form,
                        struct kw_str key, const struct kw_str *glob);

/* For registry.c. Takes in all the registry's fields; returns false if memory ran out. */
KW_MUST_CHECK bool kw_lease_update_patterns(struct kw_lease *lease, struct kw_value fields);
void kw_lease_free_patterns(struct kw_lease *lease);
