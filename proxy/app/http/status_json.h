/* The text of KEYWEIR INFO as one JSON object, which `top`, the status page and /metrics all read.
 *
 *   commands:7                    "commands": 7
 *   latency_usec:p50=80,p99=190   "latency_usec": {"p50": 80, "p99": 190}
 *   hotkey0:key=a\x20b,qps=9      "hotkey": [{"key": "\"a b\"", "key_id": "a\\x20b", "qps": 9}]
 *
 * Every string in it is printable UTF-8. A `key` is written as redis-cli reads it, and cut if it is
 * long; its `key_id` is whole. Hot, big and rejected keys also get an `advice`, and
 * `notices` lists what needs attention. */
#pragma once

#include "protocol/buf.h"

#include <jansson.h>

/* Jansson takes NULL for an empty value everywhere, so running out of memory only loses fields. */
json_t *kw_status_parse(struct kw_str info);

/* 0 if it is absent. */
static inline double kw_json_number(const json_t *object, const char *name)
{
    return json_number_value(json_object_get(object, name));
}

/* Empty if it is absent. */
static inline const char *kw_json_text(const json_t *object, const char *name)
{
    const char *text = json_string_value(json_object_get(object, name));
    return text ? text : "";
}

#define KW_SCOPED_JSON(name) __attribute__((cleanup(json_decrefp))) json_t *name
