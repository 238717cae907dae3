/* A report as one JSON object, for the status page. `top` makes the same of INFO's lines:
 *
 *   commands:7                    "commands": 7
 *   latency_usec:p50=80,p99=190   "latency_usec": {"p50": 80, "p99": 190}
 *   hotkey0:key=a\x20b,qps=9      "hotkey": [{"key": "\"a b\"", "key_id": "a\\x20b", "qps": 9}]
 *
 * Every string in it is printable UTF-8. Hot, big and rejected keys also get an `advice`, and
 * `notices` lists what needs attention. */
#pragma once

#include "conf/json.h"
#include "proxy/pipeline/report.h"

/* Jansson takes NULL for an empty value everywhere, so running out of memory only loses fields. */
json_t *kw_render_json(const struct kw_report *report);

/* Sets `key`, as redis-cli reads it and cut if it is long, and `key_id`, whole and as in INFO. */
void kw_status_set_key(json_t *row, struct kw_str key);

/* Sets `advice` in a row of one of a status's lists, if there is any. */
void kw_advise(struct kw_str list, json_t *row);

/* Sentences about whatever in a proxy's own state needs attention. */
json_t *kw_notices(const json_t *status);
