/* Commands that leave state on the connection, which from then on is the client's own. */
#pragma once

#include "proxy/conn/session/local_command.h"

/* Sends `call` on its own link, or on a Cluster on one to each primary. */
void kw_sticky_send(struct kw_local_command *errand, const struct kw_call *call);
