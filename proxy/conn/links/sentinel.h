/* Asks every Sentinel for the primary, several times a second, and believes the newest epoch.
 * Sentinel announces a switch only when the failover has ended, and until then the old primary
 * accepts writes that it will lose; asking shows the new one as soon as it is promoted. */
#pragma once

#include "proxy/runtime/worker.h"

KW_MUST_CHECK int kw_sentinels_start(struct kw_worker *worker);

/* These do nothing without Sentinels. */
void kw_sentinels_tick(struct kw_worker *worker);
void kw_sentinels_stop(struct kw_worker *worker);
