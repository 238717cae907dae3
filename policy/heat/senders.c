#include "policy/heat/senders.h"

static uint32_t lightest_place(const struct kw_top *top)
{
    uint32_t lightest = 0;
    for (uint32_t i = 1; i < KW_TOP_SIZE; i++)
        lightest = top->hits[i] < top->hits[lightest] ? i : lightest;
    return lightest;
}

static uint32_t top_add(struct kw_top *top, uint64_t id, float hits, float inherited)
{
    uint32_t place = 0;
    while (place < top->used && top->ids[place] != id)
        place++;
    if (place == KW_TOP_SIZE) {
        place = lightest_place(top);
        top->inherited[place] = top->hits[place];
    } else if (place == top->used) {
        top->used++;
        top->hits[place] = top->inherited[place] = 0;
    }
    top->ids[place] = id;
    top->hits[place] += hits;
    top->inherited[place] += inherited;
    top->total += hits;
    return place;
}

static void set_text(char *text, size_t size, const char *value)
{
    size_t len = strnlen(value, size - 1);
    memcpy(text, value, len);
    text[len] = '\0';
}

void kw_senders_add(struct kw_senders *senders, const struct kw_heat_sender *sender, uint32_t hits)
{
    uint32_t place = top_add(&senders->commands, (uintptr_t)sender->command, (float)hits, 0);
    senders->command_names[place] = sender->command;

    place = top_add(&senders->clients, sender->client_id, (float)hits, 0);
    struct kw_heat_client *client = &senders->client_names[place];
    set_text(client->address, sizeof client->address, sender->address);
    set_text(client->login, sizeof client->login, sender->login);
    set_text(client->name, sizeof client->name, sender->name);
}

static uint32_t top_take_over(struct kw_top *into, const struct kw_top *from, uint32_t place)
{
    return top_add(into, from->ids[place], from->hits[place], from->inherited[place]);
}

void kw_senders_move(struct kw_senders *into, struct kw_senders *from)
{
    for (uint32_t i = 0; i < from->commands.used; i++)
        into->command_names[top_take_over(&into->commands, &from->commands, i)] =
            from->command_names[i];
    for (uint32_t i = 0; i < from->clients.used; i++)
        into->client_names[top_take_over(&into->clients, &from->clients, i)] =
            from->client_names[i];
    from->commands.used = from->clients.used = 0;
    from->commands.total = from->clients.total = 0;
}

static void top_fade(struct kw_top *top)
{
    top->total /= 2;
    for (uint32_t i = 0; i < top->used; i++) {
        top->hits[i] /= 2;
        top->inherited[i] /= 2;
    }
}

void kw_senders_fade(struct kw_senders *senders)
{
    top_fade(&senders->commands);
    top_fade(&senders->clients);
}

double kw_top_share(const struct kw_top *top, uint32_t place)
{
    return top->total > 0 ? (top->hits[place] - top->inherited[place]) / top->total : 0;
}

void kw_top_rank(const struct kw_top *top, uint32_t places[KW_TOP_SIZE])
{
    for (uint32_t place = 0; place < top->used; place++) {
        uint32_t rank = place;
        for (; rank && kw_top_share(top, places[rank - 1]) < kw_top_share(top, place); rank--)
            places[rank] = places[rank - 1];
        places[rank] = place;
    }
}

const struct kw_heat_client *kw_senders_top_client(const struct kw_senders *senders)
{
    uint32_t places[KW_TOP_SIZE] = {0};
    kw_top_rank(&senders->clients, places);
    return &senders->client_names[places[0]];
}
