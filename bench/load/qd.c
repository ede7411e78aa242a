/* qd: length-prefixed msgpack. */
#include "load.h"

#include <sys/random.h>

static u8 *frame;
static Delivery found;

static void str(const char *text) {
    size_t length = strlen(text);
    if (length < 32) *o++ = 0xa0 | length;
    else if (length < 256) *o++ = 0xd9, *o++ = length;
    else *o++ = 0xda, big_endian(length, 2);
    raw(text, length);
}
static void integer(uint64_t value) { *o++ = 0xcf; big_endian(value, 8); }
static void body(void) { *o++ = 0xc6; big_endian(size, 4); new_body(); }

static void begin(int tag, const char *op, int arguments) {
    frame = o;
    o += 4;
    *o++ = 0x93;
    if (tag < 128) *o++ = tag;
    else *o++ = 0xcd, big_endian(tag, 2);
    str(op);
    *o++ = 0x80 | arguments;
}
static int end(void) {
    u8 *last = o;
    o = frame;
    big_endian(last - frame - 4, 4);
    o = last;
    return 1;
}
static void name_queue(int index) {
    char name[300];
    if (spread) snprintf(name, sizeof name, "%s-%d", queue, index);
    str("queue");
    str(spread ? name : queue);
}
/* `earlier` requests of this connection are still unanswered, and hold the floor down. */
static void name_once(Conn *c, int earlier) {
    if (!once) return;
    str("once");
    raw("\x93\xc4\x10", 3);
    raw(c->client, sizeof c->client);
    integer(++c->seq);
    integer(c->seq - earlier);
}

static void name_tenant(uint64_t serial) {
    char text[LABEL_BYTES];
    if (tenants) str("tenant"), str(tenant_of(serial, text));
}
static void name_flow(void) {
    if (flow) str("flow"), str(queue);
}
static void label(uint64_t serial) {
    char text[LABEL_BYTES];
    if (headers) {
        str("headers"), *o++ = 0x82;
        str(TYPE_HEADER), str(JOB_TYPE), str(TRACE_HEADER), str(trace_of(serial, text));
    }
    if (keys) str("key"), str(key_of(serial, text));
    if (groups) str("group"), str(group_name_of(serial, text));
    name_tenant(serial);
}

static int greet(Conn *c, int round) {
    if (round) return 0;
    if (getrandom(c->client, sizeof c->client, 0) < 0) die("no random bytes", 0, 0);
    const char *token = getenv("LOAD_TOKEN");
    begin(1, "hello", token ? 2 : 1);
    str("version"), integer(1);
    if (token) str("token"), str(token);
    return end();
}

static int put_singly(Conn *c) {
    for (int i = 0; i < c->want; i++) {
        uint64_t serial = next_serial();
        begin(i, "put", 2 + headers + keys + groups + !!tenants + !!keep_ms + flow + once);
        name_queue(jobs ? c->queue : spread ? ledger.issued % spread : 0);
        str("body"), body();
        label(serial);
        if (keep_ms) str("keep_ms"), integer(keep_ms);
        name_flow();
        name_once(c, i);
        end();
    }
    return c->want;
}
static int put(Conn *c) {
    if (spread || c->want == 1) return put_singly(c);
    begin(1, "put", 2 + !!tenants + flow + once);
    name_queue(0);
    name_tenant(next_serial());
    name_flow();
    str("bodies"), *o++ = 0xdc, big_endian(c->want, 2);
    for (int i = 0; i < c->want; i++) body();
    name_once(c, 0);
    return end();
}
static int take(Conn *c) {
    begin(1, "take", 2);
    name_queue(c->queue);
    if (jobs && !sweeping) str("wait_ms"), integer(JOB_WAIT_MS);
    else str("max"), integer(c->want);
    return end();
}
static int ack(Conn *c) {
    int has_result = results && jobs && !sweeping;
    begin(1, "ack", 2 + has_result + once);
    if (has_result) str("result"), str("{\"sent\":true,\"receipt\":\"0123456789abcdef0123456789abcdef\"}");
    str("lease"), integer(c->lease);
    if (jobs && !sweeping) str("ids"), *o++ = 0x91, integer(c->id);
    else str("all"), *o++ = 0xc3;
    name_once(c, 0);
    return end();
}

/* Steps over one value, acting on the keys that matter. Returns an integer's value, or else a length. */
static uint64_t walk(Conn *c, u8 **p) {
    u8 type = *(*p)++;
    uint64_t count;
    if (type < 0x80 || type >= 0xe0 || type == 0xc0 || type == 0xc2 || type == 0xc3) return type;
    if (type >= 0xcc && type <= 0xd3) return number(p, 1 << (type & 3));
    if (type == 0xca || type == 0xcb) return number(p, type == 0xca ? 4 : 8);
    if ((type & 0xe0) == 0xa0) return *p += type & 31, type & 31;
    if ((type >= 0xc4 && type <= 0xc6) || (type >= 0xd9 && type <= 0xdb)) {
        count = number(p, 1 << (type - (type < 0xd9 ? 0xc4 : 0xd9)));
        return *p += count, count;
    }
    int map = (type & 0xf0) == 0x80 || type >= 0xde, is_message = 0;
    count = type < 0xa0 ? type & 15u : number(p, type & 1 ? 4 : 2);
    for (uint64_t i = 0; i < count; i++) {
        Span key = {0};
        if (map) key.length = walk(c, p), key.bytes = *p - key.length;
        uint64_t value = walk(c, p);
        if (!map || c->step == IDLE) continue; /* the greeting names limits with the same words */
        Span text = {*p - value, value};
        if (is(key, "body")) found.body = text, is_message = 1;
        else if (is(key, "id")) c->id = value;
        else if (is(key, "headers")) found.headers = value;
        else if (is(key, TYPE_HEADER)) found.type = text;
        else if (is(key, TRACE_HEADER)) found.trace = text;
        else if (is(key, "key")) found.key = text;
        else if (is(key, "group")) found.group = text;
        else if (is(key, "tenant")) found.tenant = text;
        else if (is(key, "lease")) c->lease = value;
        else if (is(key, "count") && value != (uint64_t)c->taken) die("short ack", key.bytes, *p - key.bytes);
    }
    if (is_message) {
        found.queue = c->queue;
        check(&found);
        found = (Delivery){0};
        c->taken++;
    }
    return count;
}
static u8 *reply(Conn *c, u8 *from, u8 *end) {
    u8 *p = from;
    if (end - p < 4) return 0;
    uint64_t length = number(&p, 4);
    if (length > (uint64_t)(end - p)) return 0;
    p++;
    walk(c, &p); /* the tag */
    if (*p++ != 0xc0) die("error reply", from, end - from);
    walk(c, &p);
    return p;
}

const Protocol qd = {"qd", 0, greet, put, take, ack, reply};
