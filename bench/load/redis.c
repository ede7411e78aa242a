/* Redis Streams over RESP2: XADD (pipelined for a batch), XREADGROUP and XACKDEL, in the group "g". */
#include "load.h"

/* How deep an entry's id and its fields lie in the reply to XREADGROUP. */
enum { ID_DEPTH = 4, FIELDS_DEPTH = 4 };

static int greet(Conn *c, int round) { return 0; }

static void bulk(const char *text) { TEXT("$%zu\r\n%s\r\n", strlen(text), text); }
static const char *stream(Conn *c) {
    static char names[JOB_QUEUES][300];
    if (!jobs) return queue;
    if (!*names[c->queue]) snprintf(names[c->queue], sizeof *names, "%s-%d", queue, c->queue);
    return names[c->queue];
}

static int put(Conn *c) {
    char trace[LABEL_BYTES];
    u8 *head = o;
    TEXT("*%d\r\n$4\r\nXADD\r\n$%zu\r\n%s\r\n$1\r\n*\r\n", 5 + 4 * headers, strlen(stream(c)), stream(c));
    if (headers) bulk(TYPE_HEADER), bulk(JOB_TYPE), bulk(TRACE_HEADER), bulk(trace_of(next_serial(), trace));
    TEXT("$1\r\nb\r\n$%d\r\n", size);
    size_t length = o - head;
    for (int i = 0; i < c->want; i++) {
        if (i) raw(head, length); /* only jobs have headers, and they come singly */
        new_body(), raw("\r\n", 2);
    }
    return c->want;
}
static int take(Conn *c) {
    if (jobs && !sweeping)
        TEXT("XREADGROUP GROUP g c%d COUNT 1 BLOCK %d STREAMS %s >\r\n", c->number, JOB_WAIT_MS, stream(c));
    else TEXT("XREADGROUP GROUP g c COUNT %d STREAMS %s >\r\n", c->want, stream(c));
    return 1;
}
static int ack(Conn *c) {
    TEXT("XACKDEL %s g IDS %d", stream(c), c->taken);
    for (int i = 0; i < c->taken; i++) *o++ = ' ', raw(c->ids[i], strlen(c->ids[i]));
    TEXT("\r\n");
    return 1;
}

/* Checks the `count` names and values of an entry, which has arrived whole, and returns their end. */
static u8 *entry(Conn *c, u8 *p, long count) {
    Delivery found = {.headers = count / 2 - 1};
    Span name = {0};
    for (long i = 0; i < count; i++) {
        char *line_end;
        Span text = {.length = strtol((char *)p + 1, &line_end, 10)};
        text.bytes = (u8 *)line_end + 2;
        p = (u8 *)text.bytes + text.length + 2;
        if (i % 2 == 0) name = text;
        else if (is(name, "b")) found.body = text;
        else if (is(name, TYPE_HEADER)) found.type = text;
        else if (is(name, TRACE_HEADER)) found.trace = text;
    }
    check(&found);
    c->taken++;
    return p;
}
/* Returns the end of one value. Without a connection it only measures. */
static u8 *walk(Conn *c, u8 *p, u8 *end, int depth) {
    u8 *next = memchr(p, '\n', end - p);
    if (!next++) return 0;
    long count = atol((char *)p + 1);
    if (*p == '-') die("error reply", p, end - p);
    if (*p == ':' && count != 1) die("short ack", p, end - p);
    if (*p == '$') {
        if (count + 2 > end - next) return 0;
        if (c && depth == ID_DEPTH) *(u8 *)mempcpy(c->ids[c->taken], next, count) = 0;
        return next + count + 2;
    }
    if (c && depth == FIELDS_DEPTH) return entry(c, next, count);
    for (long i = 0; *p == '*' && next && i < count; i++) next = walk(c, next, end, depth + 1);
    return next;
}
static u8 *reply(Conn *c, u8 *from, u8 *end) {
    u8 *next = walk(0, from, end, 0);
    return next && c->step == TAKE ? walk(c, from, end, 0) : next;
}

const Protocol redis = {"redis", 0, greet, put, take, ack, reply};
