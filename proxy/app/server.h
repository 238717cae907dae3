/* Starting, reconfiguring and stopping the workers. */
#pragma once

#include "proxy/runtime/server.h"

enum {
    KW_MOST_WORKERS = 64 + 1
};

/* Serves until SIGTERM or SIGINT. Takes over the reference; returns the exit status. SIGHUP is
 * ignored until a feature watches it on the control worker's loop. */
int kw_server_run(struct kw_config *config);

/* Puts a configuration in force on every worker, with its TLS certificates read again. Call it
 * on the control worker; it takes its own references. Returns false,
 * with nothing changed and the reason in `problems`, if a certificate cannot be used, and with no
 * reason if memory ran out. With NULL for `problems` the certificates in use stay. */
KW_MUST_CHECK bool kw_server_publish(struct kw_worker *control, struct kw_config *config,
                                     struct kw_buf *problems);

/* Before any worker runs. Returns false with the reason in `problems`. */
KW_MUST_CHECK bool kw_server_load_certificates(struct kw_server *server, struct kw_buf *problems);

/* Watches for SIGTERM and SIGINT on the control worker's loop. A second one ends the wait. */
void kw_shutdown_watch(struct kw_server *server);

/* For the server. Returns NULL after logging why. */
struct kw_worker *kw_worker_new(struct kw_server *server, struct kw_config *config, unsigned index);
KW_MUST_CHECK int kw_worker_start(struct kw_worker *worker);
void kw_worker_quiet(struct kw_worker *worker);
void kw_worker_stop(struct kw_worker *worker);
void kw_worker_free(struct kw_worker *worker);
