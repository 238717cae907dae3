/* Commands that the table lacks, from modules and newer servers, as COMMAND INFO describes them. */
#pragma once

#include "proxy/conn/clients/client.h"

/* Classifies the call if Redis says that it works on data, and otherwise leaves it unknown. Returns
 * false, with the client parked, while Redis is being asked. */
bool kw_learn(struct kw_client *client, struct kw_call *call);

void kw_learned_free(struct kw_worker *worker);
