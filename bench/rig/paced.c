/* Sends GETs at random moments, at a set mean rate, over a pool of connections. Latency counts from
 * when a request was due, so a slow server cannot shorten it by slowing the load.
 *
 * Usage: paced PORT CLIENTS RATE COUNT KEYS. Prints seconds, then p50 and p99 in milliseconds. */
#include "protocol/reply.h"

#include <arpa/inet.h>
#include <err.h>
#include <math.h>
#include <netinet/tcp.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/prctl.h>
#include <unistd.h>
#include <uv.h>

enum {
    MOST_CLIENTS = 100 * 1000,
    MOST_EVENTS = 1000,
    PATIENCE_S = 5
};

struct connection {
    int fd;
    uint64_t due_ns;
};

static struct connection pool[MOST_CLIENTS], *idle[MOST_CLIENTS];
static long idle_first, idle_count; /* a ring, so that each connection has its turn */

static void rest(struct connection *connection)
{
    idle[(idle_first + idle_count++) % MOST_CLIENTS] = connection;
}

static void open_pool(int poller, long port, long clients)
{
    struct sockaddr_in address = {AF_INET, htons(port), {htonl(INADDR_LOOPBACK)}, {0}};
    for (struct connection *each = pool; each < pool + clients; each++) {
        each->fd = socket(AF_INET, SOCK_STREAM, 0);
        if (each->fd < 0 || connect(each->fd, (struct sockaddr *)&address, sizeof address) ||
            setsockopt(each->fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int)) ||
            epoll_ctl(poller, EPOLL_CTL_ADD, each->fd, &(struct epoll_event){EPOLLIN, {each}}))
            err(1, "cannot connect");
        rest(each);
    }
}

static void ask(uint64_t due_ns, long key)
{
    struct connection *connection = idle[idle_first++ % MOST_CLIENTS];
    idle_count--;
    char request[64];
    int len = snprintf(request, sizeof request, "*2\r\n$3\r\nGET\r\n$16\r\nkey:%012ld\r\n", key);
    connection->due_ns = due_ns;
    if (write(connection->fd, request, (size_t)len) != len)
        err(1, "cannot write");
}

/* Returns the latency. */
static uint64_t take_reply(struct connection *connection)
{
    char reply[1024];
    ssize_t got = read(connection->fd, reply, sizeof reply);
    const char *at = reply;
    if (got <= 0 || reply[0] != '$' ||
        kw_scan(&(struct kw_scanner){0}, &at, reply + got) != KW_SCAN_DONE)
        errx(1, "a read did not give one whole value");
    rest(connection);
    return uv_hrtime() - connection->due_ns;
}

static int compare(const void *left, const void *right)
{
    uint64_t a = *(const uint64_t *)left, b = *(const uint64_t *)right;
    return (a > b) - (a < b);
}

static void run(int poller, long rate, long count, long keys, uint64_t *latencies)
{
    unsigned short seed[3] = {1, 2, 3};
    uint64_t due = uv_hrtime();
    for (long asked = 0, answered = 0; answered < count;) {
        uint64_t now = uv_hrtime();
        for (; asked < count && idle_count && due <= now; asked++) {
            ask(due, nrand48(seed) % keys);
            due += (uint64_t)(-log(1 - erand48(seed)) * 1e9 / (double)rate);
        }
        bool asks_next = asked < count && idle_count;
        struct timespec wait = {asks_next ? 0 : PATIENCE_S, asks_next ? (long)(due - now) : 0};
        struct epoll_event events[MOST_EVENTS];
        int ready = epoll_pwait2(poller, events, MOST_EVENTS, &wait, NULL);
        if (ready < 0 || (!ready && !asks_next))
            errx(1, "no reply came");
        for (int i = 0; i < ready; i++)
            latencies[answered++] = take_reply(events[i].data.ptr);
    }
}

int main(int argc, char **argv)
{
    int64_t port, clients, rate, count, keys;
    int64_t *const arguments[] = {&port, &clients, &rate, &count, &keys};
    for (int i = 0; i < (int)KW_COUNT(arguments); i++)
        if (i + 1 >= argc || !kw_str_to_int(kw_str_of(argv[i + 1]), arguments[i]) ||
            *arguments[i] < 1)
            errx(2, "usage: paced PORT CLIENTS RATE COUNT KEYS");
    if (clients > MOST_CLIENTS)
        errx(2, "at most %d clients", MOST_CLIENTS);
    int poller = epoll_create1(0);
    uint64_t *latencies = calloc((size_t)count, sizeof *latencies);
    if (poller < 0 || !latencies || prctl(PR_SET_TIMERSLACK, 1))
        err(1, "cannot start");
    open_pool(poller, port, clients);
    uint64_t began = uv_hrtime();
    run(poller, rate, count, keys, latencies);
    double seconds = (double)(uv_hrtime() - began) / 1e9;
    qsort(latencies, (size_t)count, sizeof *latencies, compare);
    uint64_t p50 = latencies[count / 2], p99 = latencies[count * 99 / 100];
    printf("%f %f %f\n", seconds, (double)p50 / 1e6, (double)p99 / 1e6);
    free(latencies);
    return 0;
}
