#include "cli/cli.h"
#include "protocol/hash.h"

#include <stdio.h>
#include <sys/random.h>

int main(int argc, char **argv)
{
    char seed[32];
    if (getentropy(seed, sizeof seed)) {
        perror("keyweir: cannot get random bytes");
        return EXIT_FAILURE;
    }
    kw_hash_seed((struct kw_str){seed, sizeof seed});
    return kw_cli_main(argc, argv);
}
