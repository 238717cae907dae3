/* Who sends a key's traffic, and with which commands: the heaviest few of each, from samples. */
#pragma once

#include "protocol/str.h"

enum {
    KW_TOP_SIZE = 16
};

/* The Space-Saving summary: whatever has more than a sixteenth of the total is in it. */
struct kw_top {
    uint32_t used;
    float total;
    uint64_t ids[KW_TOP_SIZE];
    float hits[KW_TOP_SIZE];      /* at most this many */
    float inherited[KW_TOP_SIZE]; /* of which these may be another's */
};

/* Each text is NUL-terminated, and cut short if need be. */
struct kw_heat_client {
    char address[48], login[32], name[48];
};

/* Zero first. */
struct kw_senders {
    struct kw_top commands, clients;
    const char *command_names[KW_TOP_SIZE];
    struct kw_heat_client client_names[KW_TOP_SIZE];
};

struct kw_heat_sender {
    const char *command; /* lives for ever */
    uint64_t client_id;
    const char *address, *login, *name;
};

void kw_senders_add(struct kw_senders *senders, const struct kw_heat_sender *sender, uint32_t hits);

/* Leaves `from` empty. */
void kw_senders_move(struct kw_senders *into, struct kw_senders *from);

/* Halves the weight of all that was seen so far. */
void kw_senders_fade(struct kw_senders *senders);

/* The part of the total that is certainly this place's. */
double kw_top_share(const struct kw_top *top, uint32_t place);

/* Fills `places` with the `used` places, the largest share first. */
void kw_top_rank(const struct kw_top *top, uint32_t places[KW_TOP_SIZE]);

/* Its texts are empty if there is none. */
const struct kw_heat_client *kw_senders_top_client(const struct kw_senders *senders);
