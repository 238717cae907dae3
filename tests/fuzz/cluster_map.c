/* The reply to CLUSTER SLOTS. The worker has no loop, so nothing connects to the nodes it names. */
#include "proxy/conn/cluster/topology.c" // NOLINT(bugprone-suspicious-include): take_map is static
#include "tests/fuzz/fuzz.h"

static void check_map(const struct kw_worker *worker)
{
    uint32_t owned = 0;
    for (int slot = 0; slot < KW_SLOTS; slot += 127)
        assert(kw_backend_node(worker, slot));
    for (struct kw_node *node = NULL; (node = kw_backend_next_primary(worker, node));) {
        assert(kw_backend_node(worker, node->first_slot) == node);
        owned += node->slots;
    }
    assert(owned <= KW_SLOTS);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct kw_str reply = fuzz_input(data, size);
    if (!is_one_reply(reply))
        return 0;
    struct kw_worker worker = {0};
    struct kw_topology *topology = calloc(1, sizeof *topology);
    assert(topology);
    topology->worker = &worker;
    worker.backend = &(struct kw_backend){
        .worker = &worker, .clustered = true, .topology = topology, .owners = topology->owners};
    worker.backend->primary = kw_backend_find(&worker, KW_STR("seed"), 1);
    take_map(topology, worker.backend->primary, kw_value_of(reply).items);
    check_map(&worker);
    kw_backend_stop(&worker);
    return 0;
}
