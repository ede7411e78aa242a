/* One load generator for qd and its peers, so that the client is never the variable. Linux only.
 *
 *   load NAME=VALUE ...
 *
 *   protocol, host, port, queue   where to connect; qd's token, if any, is in LOAD_TOKEN
 *   mode         put; cycle: put, take and acknowledge; drain: take and acknowledge what another run put;
 *                job (qd and Redis): on four queues, a quarter of the connections put and the rest wait for work,
 *                with `headers` and `once`; keyed: a job that also has, for qd, a key and a group
 *   connections, batch, size      each connection has one batch of bodies of `size` bytes in flight
 *   seconds, count                start no more after this long, or this many messages, or at SIGTERM
 *   rate         start this many messages a second on a fixed schedule, instead of as fast as replies come
 *   first        the serial number of the first message
 *   spread       qd: each message is a request of its own, to the next of this many queues
 *   once         qd: puts and acks carry `once`
 *   headers      each single put has two headers, of which one is its own
 *   keys         qd: each single put has a key of its own
 *   keep_ms      qd: each single put asks to be kept for this long
 *   tenants      qd: each put has a random one of this many tenants
 *   tenant_run   qd: this many messages in a row share their tenant; for puts in batches, give `batch`
 *   flow         qd: each put joins the flow that is named as `queue` is
 *   results      qd: each ack of a job has a result
 *   least_ms     fail if a put is answered sooner than this
 *   keep         leave the queue as it is at the end, instead of sweeping it empty to check every message
 *   samples      a file for the latencies, as native 32-bit microseconds
 *
 * A latency is one round trip. With `rate` it is a whole operation, counted from when the schedule said to
 * start it. Prints a JSON line when connected, one when the timed part ends, and one with the verdict. After
 * each of the first two it awaits a byte on standard input, so that the caller can read the server's CPU time.
 */
#include "load.h"

#include <math.h>
#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <signal.h>
#include <sys/epoll.h>
#include <sys/timerfd.h>
#include <time.h>
#include <unistd.h>

enum { SWEEP_BATCH = 100, SILENCE_S = 60, PUSH_PATIENCE_S = 5, FRAMING_BYTES = 512, CROWD = 128 };

const char *queue;
int size, spread, once, jobs, headers, keys, groups, results, flow, sweeping;
uint64_t polls, keep_ms, tenants, tenant_run;
u8 *o;

static char **arguments;
static const Protocol *protocol;
static Step first_step, last_step;
static int connections, batch, busy, poller;
static int workers; /* those that are still at work */
static int crowd = CROWD; /* jobs still to be put after the last worker has stopped */
static Conn *conns, **idle; /* idle[0 .. connections - busy) */
static u8 *out;
static double rate, start, deadline, heard, least_s;
static uint64_t count, started, done;
static FILE *samples;
static volatile sig_atomic_t stopped;

void die(const char *why, const u8 *bytes, size_t length) {
    fprintf(stderr, "%s%s", why, length ? ": " : "");
    for (size_t i = 0; i < length && i < 240; i++) fputc(bytes[i] >= 32 && bytes[i] < 127 ? bytes[i] : '.', stderr);
    fputc('\n', stderr);
    exit(1);
}
static const char *text(const char *name, const char *fallback) {
    size_t length = strlen(name);
    for (char **word = arguments; *word; word++)
        if (!strncmp(*word, name, length) && (*word)[length] == '=') return *word + length + 1;
    if (!fallback) die("missing argument", (u8 *)name, length);
    return fallback;
}
static double value(const char *name, const char *fallback) { return atof(text(name, fallback)); }
static void stop(int signal_number) { stopped = 1; }
static double now(void) {
    struct timespec t;
    clock_gettime(CLOCK_MONOTONIC, &t);
    return t.tv_sec + t.tv_nsec / 1e9;
}
static void record(double since) {
    uint32_t microseconds = (now() - since) * 1e6;
    fwrite_unlocked(&microseconds, sizeof microseconds, 1, samples);
}

/* Sockets */

static void flush(Conn *c) {
    ssize_t written;
    for (u8 *p = out; p < o; p += written)
        if ((written = send(c->fd, p, o - p, MSG_NOSIGNAL)) <= 0) die("the server closed the connection", 0, 0);
    o = out;
}
static void receive(Conn *c) {
    if (c->have == c->room && !(c->in = realloc(c->in, (c->room *= 2) + FRAMING_BYTES))) die("out of memory", 0, 0);
    ssize_t length = read(c->fd, c->in + c->have, c->room - c->have);
    if (length <= 0) die("the server closed the connection or fell silent", 0, 0);
    c->have += length;
    for (u8 *next; c->at < c->have && (next = protocol->reply(c, c->in + c->at, c->in + c->have)); c->due--)
        c->at = next - c->in;
    if (c->at) memmove(c->in, c->in + c->at, c->have -= c->at);
    c->at = 0;
}
static void dial(Conn *c) {
    struct addrinfo *to, hints = {.ai_socktype = SOCK_STREAM};
    if (getaddrinfo(text("host", 0), text("port", 0), &hints, &to)) die("unknown host", 0, 0);
    for (; to; to = to->ai_next, close(c->fd))
        if (!connect(c->fd = socket(to->ai_family, SOCK_STREAM, 0), to->ai_addr, to->ai_addrlen)) break;
    if (!to) die("cannot connect", 0, 0);
    setsockopt(c->fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    setsockopt(c->fd, SOL_SOCKET, SO_RCVTIMEO, &(struct timeval){SILENCE_S, 0}, sizeof(struct timeval));
    c->room = (size_t)batch * (size + FRAMING_BYTES);
    c->in = malloc(c->room + FRAMING_BYTES); /* slack, since keys are compared at a fixed length */
    c->step = IDLE;
    c->number = c - conns;
    for (int round = 0; (c->due = protocol->greet(c, round)); round++)
        for (flush(c); c->due;) receive(c);
    epoll_ctl(poller, EPOLL_CTL_ADD, c->fd, &(struct epoll_event){EPOLLIN, {.ptr = c}});
}

/* Operations: each is the steps from `first_step` to `last_step` on one connection. */

static void send_step(Conn *c, Step step) {
    c->step = step;
    if (!rate) c->sent = now();
    c->serial = next_serial();
    c->due += (step == PUT ? protocol->put : step == TAKE ? protocol->take : protocol->ack)(c);
    flush(c);
}
static int answered(Conn *c) {
    int unfilled = protocol->pushes && c->step == TAKE && !sweeping && c->taken < c->want;
    return c->step != IDLE && !c->due && !unfilled;
}
static void rest(Conn *c) {
    c->step = IDLE;
    idle[connections - busy--] = c;
}
static void sweep_step(Conn *c) {
    if (ledger.doubled + ledger.altered > ledger.issued) die("the queue never empties", 0, 0);
    if (c->step == TAKE && c->taken) return send_step(c, ACK);
    if (c->step == TAKE && (c->queue += connections) >= spread) return rest(c);
    c->want = batch > SWEEP_BATCH ? batch : SWEEP_BATCH;
    send_step(c, TAKE);
}
static void timed_step(Conn *c) {
    int empty = c->step == TAKE && !c->taken;
    if (c->step != last_step && !empty) return send_step(c, c->step + 1);
    if (rate) record(c->sent);
    rest(c);
}
/* Past the deadline each worker stops after one more job, so puts go on until no take is left waiting. */
static void job_step(Conn *c) {
    if (c->step == PUT) {
        if (groups) note_confirmed(c->serial);
        return workers || crowd-- > 0 ? send_step(c, PUT) : rest(c);
    }
    if (c->taken) return send_step(c, ACK);
    if (deadline) return send_step(c, TAKE);
    workers--;
    rest(c);
}
static void start_jobs(void) {
    busy = connections, workers = connections - connections / 4;
    for (Conn *c = conns; c < conns + connections; c++) {
        c->want = 1, c->queue = c->number % JOB_QUEUES;
        send_step(c, c->number < connections - workers ? PUT : TAKE);
    }
}
static void advance(Conn *c) {
    while (answered(c)) {
        if (c->step == PUT && heard - c->sent < least_s) die("a put took less than the time added to a sync", 0, 0);
        if (!sweeping && c->step == last_step) done += c->step == PUT ? c->want : c->taken;
        if (c->step == ACK) c->taken = 0;
        (sweeping ? sweep_step : jobs ? job_step : timed_step)(c);
    }
}
static double scheduled(void) { return start + started / rate; }
static void start_operations(void) {
    while (busy < connections && started < count && (!rate || scheduled() <= now())) {
        Conn *c = idle[connections - ++busy];
        c->want = count - started < (uint64_t)batch ? (int)(count - started) : batch;
        if (rate) c->sent = scheduled();
        started += c->want;
        send_step(c, first_step);
    }
}
static void serve(void) {
    struct epoll_event ready[256];
    int events = epoll_wait(poller, ready, 256, 20);
    polls++;
    for (int i = 0; i < events; i++) {
        Conn *c = ready[i].data.ptr;
        if (!c) continue; /* the schedule's timer */
        receive(c);
        heard = now();
        if (answered(c) && !rate && !sweeping) record(c->sent);
        advance(c);
        if (!sweeping && heard < deadline) start_operations();
    }
    if (busy && now() - heard > SILENCE_S) die("the server fell silent", 0, 0);
}

/* Phases */

static void run_timed(void) {
    int timer = timerfd_create(CLOCK_MONOTONIC, 0);
    epoll_ctl(poller, EPOLL_CTL_ADD, timer, &(struct epoll_event){EPOLLIN | EPOLLET, {0}});
    heard = start = now();
    deadline = start + value("seconds", "inf");
    if (jobs) start_jobs();
    while (!stopped && now() < deadline && (busy || started < count)) {
        start_operations();
        if (rate && busy < connections) {
            double at = scheduled();
            struct itimerspec next = {.it_value = {at, (at - floor(at)) * 1e9}};
            timerfd_settime(timer, TFD_TIMER_ABSTIME, &next, 0);
        }
        serve();
    }
    deadline = 0;
    /* Work under way has taken time, so it counts. A take that waits might never end, though. */
    while (busy && !rate && !jobs && !(protocol->pushes && last_step == ACK)) serve();
    double end = now();
    close(timer);
    printf("{\"messages\": %lu, \"seconds\": %.6f}\n", done, end - start);
    /* What is overdue or under way has waited at least this long. Leaving it out would hide a stall. */
    for (Conn *c = conns; c < conns + connections; c++)
        if (c->step != IDLE) record(c->sent);
    for (; rate && started < count && scheduled() < end; started += batch) record(scheduled());
    fclose(samples);
    samples = fopen("/dev/null", "w");
}
static void sweep_once(void) {
    for (Conn *c = conns; c < conns + connections; c++) {
        c->queue = spread ? (c - conns) % spread : 0;
        if (protocol->pushes && c->step == TAKE) send_step(c, TAKE);
        if (c->step == IDLE) sweep_step(c);
    }
    for (busy = connections; busy;) serve();
}
/* An empty take is final, except where deliveries are pushed and some may still be on their way. */
static void sweep(void) {
    crowd_groups();
    while (jobs && busy) serve();
    sweeping = 1;
    double progress = now();
    for (int pass = 0;; pass++) {
        uint64_t before = ledger.arrived;
        sweep_once();
        if (ledger.arrived > before) progress = now();
        int awaited = protocol->pushes && ledger.arrived < ledger.issued && now() - progress < PUSH_PATIENCE_S;
        if (pass && !awaited) return;
    }
}

static void configure(void) {
    const Protocol *known[] = {&qd, &redis, &beanstalkd, &rabbitmq};
    for (size_t i = 0; i < sizeof known / sizeof *known; i++)
        if (!strcmp(known[i]->name, text("protocol", 0))) protocol = known[i];
    const char *mode = text("mode", 0);
    first_step = strcmp(mode, "drain") ? PUT : TAKE;
    last_step = strcmp(mode, "put") ? ACK : PUT;
    queue = text("queue", 0);
    connections = value("connections", 0), batch = value("batch", 0), size = value("size", 0);
    spread = value("spread", "0"), once = value("once", "0"), rate = value("rate", "0");
    keep_ms = value("keep_ms", "0"), results = value("results", "0"), flow = value("flow", "0");
    tenants = value("tenants", "0"), tenant_run = value("tenant_run", "1");
    headers = value("headers", "0"), keys = value("keys", "0"), least_s = value("least_ms", "0") / 1000;
    if ((jobs = !strcmp(mode, "job") || !strcmp(mode, "keyed"))) {
        spread = JOB_QUEUES, once = headers = 1;
        keys = groups = protocol == &qd && !strcmp(mode, "keyed");
        if (rate || batch != 1 || connections < 4 * JOB_QUEUES) die("see the top of load.c", 0, 0);
    }
    count = value("count", first_step == TAKE ? 0 : "1e18");
    if (!protocol || connections < 1 || batch < 1 || batch > MAX_BATCH || !tenant_run)
        die("see the top of load.c", 0, 0);
    if (!(samples = fopen(text("samples", 0), "w"))) die("cannot write the samples", 0, 0);
    open_ledger(value("first", "0"), first_step == TAKE ? count : 0);
}

int main(int argc, char **argv) {
    arguments = argv + 1;
    configure();
    setlinebuf(stdout);
    signal(SIGTERM, stop);
    o = out = malloc((size_t)MAX_BATCH * (size + FRAMING_BYTES));
    conns = calloc(connections, sizeof *conns), idle = calloc(connections, sizeof *idle);
    poller = epoll_create1(0);
    for (int i = 0; i < connections; i++) dial(idle[i] = conns + i);
    puts("{}");
    getchar();
    run_timed();
    getchar();
    int keep = value("keep", "0");
    if (!keep) sweep();
    while (busy) serve();
    uint64_t lost = keep && last_step == PUT ? 0 : ledger.issued - ledger.arrived;
    printf("{\"lost\": %lu, \"doubled\": %lu, \"altered\": %lu, \"misordered\": %lu, \"overlapped\": %lu}\n",
           lost, ledger.doubled, ledger.altered, ledger.misordered, ledger.overlapped);
}
