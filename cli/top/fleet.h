/* The statuses of several proxies as one. */
#pragma once

#include "conf/json.h"
#include "protocol/buf.h"

/* Adds a proxy to `fleet`, an object that starts empty. `status` is NULL for one that did not
 * answer, and is changed. Each row gets the `proxy` whose figure for it is highest. */
void kw_fleet_add(json_t *fleet, const char *proxy, json_t *status);

/* What tells a row from the others of its list, from one status to the next. */
void kw_fleet_identify(struct kw_buf *out, const json_t *row);
