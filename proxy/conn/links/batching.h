/* When a link's unsent batch leaves. Holding commands back saves system calls here and in Redis,
 * and is worth it only where they would hardly get their replies sooner. */
#pragma once

#include "proxy/conn/links/link.h"

/* If not, the link is written again when that may have changed. */
bool kw_batch_may_go(struct kw_link *link);

/* Call when a batch is about to leave, and when the link has read. */
void kw_batch_left(struct kw_link *link);
void kw_batch_heard(struct kw_link *link, size_t bytes);

/* Call just before the loop sleeps. While a link holds commands back, new ones could only wait too,
 * so this sleeps on that link alone, for 200 us at most. While Redis has hundreds of commands to
 * work off, sleep through a part of that. */
void kw_batch_sleep(struct kw_worker *worker);
