#include "protocol/hash.h"

unsigned char kw_hash_secret[XXH3_SECRET_SIZE_MIN];

void kw_hash_seed(struct kw_str seed)
{
    XXH3_generateSecret(kw_hash_secret, sizeof kw_hash_secret, seed.ptr, seed.len);
}
