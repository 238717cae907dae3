/* The payload of a RESTORE. */
#include "policy/limits/dump.h"
#include "tests/fuzz/fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    assert(kw_key_type_name(kw_dump_read(fuzz_input(data, size)).type));
    return 0;
}
