#include "proxy/cli/cli.h"

int main(int argc, char **argv)
{
    return kw_cli_main(argc, argv);
}
