/* Commands that wait in Redis, each on a dedicated link. */
#pragma once

#include "proxy/conn/session/local_command.h"

/* Bracket the wait. */
void kw_blocking_begin(struct kw_client *client);
void kw_blocking_end(struct kw_client *client);

/* Ends a blocked client's wait as a timeout would. Call it again until that has happened. */
void kw_blocking_interrupt(struct kw_client *client);
