/* Helpers for jansson. Those that make a value return NULL if memory has run out. */
#pragma once

#include "protocol/str.h"

#include <jansson.h>

/* Bytes that are not printable UTF-8 become the text \xHH. */
json_t *kw_json_bytes(struct kw_str bytes);

/* As 2027-01-31T12:00:00Z. */
json_t *kw_json_time(int64_t unix_ms);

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
