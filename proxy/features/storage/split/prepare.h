/* Commands that go to Redis as they are although a key of theirs may be split.
 *
 * If the command needs a plain key, a script first merges a small split one, and puts up a fence
 * that asks every proxy not to split it for a moment. Should it be split all the same, the command
 * fails: by itself with WRONGTYPE, or through lua/plain.lua if it would have acted on the marker.
 */
#pragma once

#include "proxy/features/storage/split/state.h"

bool kw_prepare_ready(struct kw_request *request);
enum kw_verdict kw_prepare_run(struct kw_request *request);

/* For EXEC. A key may have been split, or a fence have lapsed, since a command was queued as it is.
 * The keys of such commands are prepared again, and the transaction aborted if that fails. */
bool kw_prepare_exec_ready(struct kw_request *request);
