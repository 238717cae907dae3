/* The hot-key stage, for commands that do not pass it. */
#pragma once

#include "proxy/conn/clients/client.h"

/* Counts a call's keys, and notes what it writes. */
bool kw_hot_count(struct kw_client *client, const struct kw_call *call);
