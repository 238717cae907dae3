/* Checks that a new link has reached a member of the Cluster, before it carries any command.
 *
 * The greeting asks CLUSTER MYID. If that id is new, or the link's login may not ask, the node's
 * slot map decides. It is read on the node's check link, which has the login that reads maps. An
 * answer there, to a question put after the new link was made, is from the same server.
 *
 * A server can also join another Cluster and keep its connections, so each node in use is asked
 * again every second. */
#pragma once

#include "proxy/conn/links/link.h"

/* Adds to a new link's greeting, and returns how many more replies that gets. */
uint32_t kw_member_check_ask(struct kw_link *link);

/* Judges a link whose login was accepted. `id` is the reply to that question, if it was put. Calls
 * kw_link_admit, now or later, or else ends the connection. */
void kw_member_check_begin(struct kw_link *link, struct kw_str hello, struct kw_str id);

void kw_member_check_tick(struct kw_worker *worker);

/* Call when the connection ends. */
void kw_member_check_cancel(struct kw_link *link);

/* What commands get that have waited in vain for a member at their node's address. */
#define KW_REPLY_NOT_A_MEMBER \
    KW_STR("-CLUSTERDOWN The server at the node's address is not in this Cluster; nothing was " \
           "sent\r\n")
