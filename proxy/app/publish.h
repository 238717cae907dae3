/* Giving the workers their first configuration; kw_server_publish gives them later ones. */
#pragma once

#include "proxy/runtime/server.h"

/* Before any worker runs. Returns false with the reason in `problems`. */
KW_MUST_CHECK bool kw_server_load_certificates(struct kw_server *server, struct kw_buf *problems);
