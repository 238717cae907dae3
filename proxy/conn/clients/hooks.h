/* What connections need from the layers above them. proxy/pipeline defines these. */
#pragma once

#include "proxy/conn/clients/client.h"
#include "proxy/conn/clients/notice.h"

/* Read what the client has sent, or go on with what is in its buffer, and dispatch as many commands
 * as may go now. */
void kw_client_read(struct kw_client *client);
void kw_client_catch_up(struct kw_client *client);

/* The client is about to be freed. */
void kw_client_leave(struct kw_client *client);

void kw_stages_notice(struct kw_notice *notice);

/* Returns what stands for the reply, which may be in `out`. */
struct kw_str kw_stages_rewrite(const struct kw_marked *marked, struct kw_buf *out);

/* The handlers of KEYWEIR and INFO. */
void kw_admin_run(struct kw_client *client, const struct kw_call *call, struct kw_waiter *to);
void kw_info_run(struct kw_client *client, const struct kw_call *call, struct kw_waiter *to);
