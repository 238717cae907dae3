/* Fills an offload's copies a small piece at a time, if the nodes can bear them. */
#pragma once

#include "proxy/features/hotkeys/offload.h"

#define KW_NO_ROOM_FOR_COPIES "a node has no memory to spare for a copy"

/* In the end the copies are the offload's sources, or it has given up. */
void kw_copier_start(struct kw_offload *offload);
