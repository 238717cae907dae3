/* The running proxy: its workers, listeners and signals. */
#pragma once

#include "proxy/conn/cluster/members.h"
#include "proxy/runtime/worker.h"

#include <stdatomic.h>

struct kw_server {
    struct kw_worker **workers; /* `threads` that serve clients, then the control worker */
    unsigned threads;
    struct kw_worker *control;
    uint64_t started_ms;
    struct kw_listeners *listeners; /* on workers[0] */
    atomic_uint_fast64_t last_client_id, client_count, trouble_logged_ms;
    atomic_uint broadcasts;
    struct kw_members members; /* of the Cluster */
    bool leaving;              /* a shutdown has begun; for the control worker */
};

/* Serves until SIGTERM or SIGINT. Takes over the reference; returns the exit status. SIGHUP is
 * ignored until a feature watches it on the control worker's loop. */
int kw_server_run(struct kw_config *config);

/* Puts a configuration in force on every worker, with its TLS certificates read again, and then
 * calls `published`. Call it on the control worker; it takes its own references. Returns false,
 * with nothing changed and the reason in `problems`, if a certificate cannot be used. With
 * NULL for `problems` the certificates in use stay. */
KW_MUST_CHECK bool kw_server_publish(struct kw_worker *control, struct kw_config *config,
                                     struct kw_buf *problems, void (*published)(void *context),
                                     void *context);
