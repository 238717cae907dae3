/* What an operator can do about what a status shows. */
#pragma once

#include "conf/json.h"

/* Sets `advice` in a row of one of a status's lists, if there is any. */
void kw_advise(struct kw_str list, json_t *row);

/* Sentences about whatever in a proxy's own state needs attention. */
json_t *kw_notices(const json_t *status);
