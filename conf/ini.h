/* Reads an INI file with inih, around its limits on lines and section names. */
#pragma once

#include "protocol/buf.h"

/* Each is told the line's number. */
struct kw_ini_handler {
    void (*section)(void *context, unsigned line, struct kw_str title);
    /* The value still has its quotes and its comment. */
    void (*option)(void *context, unsigned line, struct kw_str name, struct kw_str value);
    void (*mistake)(void *context, unsigned line, const char *cause);
};

/* Reads a whole file as UTF-8. Returns the reason for failing, or NULL. A pipe can be read only
 * once, and may never end, so `only_regular` refuses it. */
const char *kw_ini_read(const char *path, bool only_regular, struct kw_buf *text);

/* A handler may parse another text meanwhile. */
void kw_ini_parse(struct kw_str text, const struct kw_ini_handler *handler, void *context);
