/* Reads a client's commands and dispatches as many as may go now; the rest stay in its buffer. */
#pragma once

#include "proxy/conn/clients/client.h"

void kw_client_read(struct kw_client *client);

/* Dispatches what the buffer holds. */
void kw_client_catch_up(struct kw_client *client);

/* Acts on the client's state once it has dispatched what it can: reads on, or winds up. */
void kw_client_settle(struct kw_client *client);
