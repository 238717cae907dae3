/* Client-side caching. Redis does the tracking, on the client's own link; the proxy only translates
 * the id in REDIRECT between its client and that client's link. */
#pragma once

#include "proxy/conn/clients/client.h"

/* Passes on a RESP3 push that is no pub/sub frame. */
void kw_tracking_push(struct kw_client *client, struct kw_str frame);
