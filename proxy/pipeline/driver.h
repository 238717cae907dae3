/* Takes a client's commands through the stages to routing. */
#pragma once

#include "proxy/pipeline/request.h"

/* Returns false if the command must be offered again. */
bool kw_drive(struct kw_client *client, struct kw_call *call);

/* Answers a command that no stage is to see. */
void kw_drive_refusal(struct kw_client *client, const struct kw_call *call, struct kw_str reply);

void kw_drive_partial(struct kw_partial *partial);
