/* A relief's private links. They outlast its stand-ins, so that a write costs no new connection. */
#pragma once

#include "proxy/conn/links/link.h"

struct kw_relief;

enum kw_line_use {
    KW_LINE_READ_RESP2,
    KW_LINE_READ_RESP3,
    KW_LINE_WATCH
};

/* Opened if need be; NULL if that fails. The stand-in is told before the link goes. */
struct kw_link *kw_line_to(struct kw_relief *relief, struct kw_node *node, enum kw_line_use use);

/* Closes those that are idle or hang. */
void kw_lines_tick(struct kw_relief *relief);

void kw_lines_close(struct kw_relief *relief);
