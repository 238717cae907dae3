/* MOVED, ASK, TRYAGAIN and CLUSTERDOWN: the replies that say a command did not run here and now. */
#pragma once

#include "proxy/conn/links/inflight.h"

/* The first such reply among these, or an empty string. */
struct kw_str kw_redirect_find(struct kw_str replies);

/* Sees the replies to the link's first in-flight entry, which has just left it. Returns true if it
 * has taken the entry over. */
bool kw_redirect(struct kw_link *link, struct kw_inflight *inflight, struct kw_str replies);
