/* Proof that each message arrived once and intact.
 *
 * A body is its serial number and then a window on a pool of random bytes, at a place that the number fixes.
 * So every byte can be compared on arrival, at the cost of a memcmp, and only a flag is kept for each message.
 * Its headers, key, group and tenant follow from the number too.
 */
#include "load.h"

enum { SERIAL_BYTES = 8, PLACES = 65521, STRIDE = 257 };

Ledger ledger;
static uint64_t first, room;
static u8 *pool, *seen;

static const u8 *filler(uint64_t serial) { return pool + serial * STRIDE % PLACES; }

static void make_room(void) {
    uint64_t before = room;
    room = 2 * ledger.issued + 4096;
    if (!(seen = realloc(seen, room))) die("out of memory", 0, 0);
    memset(seen + before, 0, room - before);
}

/* The pool is never seeded, so that one run can check what another put. */
void open_ledger(uint64_t first_serial, uint64_t already_put) {
    if (size < 2 * SERIAL_BYTES) die("a body must have 16 bytes or more", 0, 0);
    first = first_serial;
    ledger.issued = already_put;
    make_room();
    pool = malloc(PLACES + size);
    for (int i = 0; i < PLACES + size; i++) pool[i] = random();
}

uint64_t next_serial(void) { return first + ledger.issued; }

void new_body(void) {
    if (ledger.issued == room) make_room();
    uint64_t serial = first + ledger.issued++;
    big_endian(serial, SERIAL_BYTES);
    raw(filler(serial), size - SERIAL_BYTES);
}

char *trace_of(uint64_t serial, char *text) {
    strcpy(text, "00-00000000000000000000000000000000-0000000000000001-01");
    for (char *digit = text + 34; serial; serial >>= 4) *digit-- = "0123456789abcdef"[serial & 15];
    return text;
}
/* Multiplying modulo a prime scatters the keys and repeats none. */
char *key_of(uint64_t serial, char *text) {
    sprintf(text, "order-%lx", (serial + 1) * 2654435761 % 4294967291);
    return text;
}
char *group_name_of(uint64_t serial, char *text) {
    sprintf(text, "customer-%d", group_of(serial));
    return text;
}
/* Mixed well, since tenants that came in a fixed cycle would already be in the order of their turns. */
char *tenant_of(uint64_t serial, char *text) {
    uint64_t mixed = serial / tenant_run + 1;
    for (int round = 0; round < 3; round++) mixed *= 0x9e3779b97f4a7c15, mixed ^= mixed >> 32;
    sprintf(text, "tenant-%lu", mixed % tenants);
    return text;
}

static int labels_fit(const Delivery *it, uint64_t serial) {
    char text[LABEL_BYTES];
    if (it->headers != 2 * headers) return 0;
    if (headers && !(is(it->type, JOB_TYPE) && is(it->trace, trace_of(serial, text)))) return 0;
    if (keys ? !is(it->key, key_of(serial, text)) : it->key.length) return 0;
    if (tenants ? !is(it->tenant, tenant_of(serial, text)) : it->tenant.length) return 0;
    return groups ? is(it->group, group_name_of(serial, text)) : !it->group.length;
}

void check(const Delivery *it) {
    u8 *rest = (u8 *)it->body.bytes;
    uint64_t serial = it->body.length == (size_t)size ? number(&rest, SERIAL_BYTES) : UINT64_MAX;
    if (serial - first >= ledger.issued || memcmp(rest, filler(serial), size - SERIAL_BYTES) ||
        !labels_fit(it, serial)) {
        ledger.altered++;
    } else if (seen[serial - first]) {
        ledger.doubled++;
    } else {
        seen[serial - first] = 1;
        ledger.arrived++;
        if (groups) check_turn(it->queue, serial);
    }
}
