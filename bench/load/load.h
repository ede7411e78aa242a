/* What the load loop (load.c), the checks (check.c, groups.c) and the four protocols share. */
#define _GNU_SOURCE
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef unsigned char u8;
enum { MAX_BATCH = 1000, ID_BYTES = 32, JOB_QUEUES = 4, JOB_WAIT_MS = 60000 };
typedef enum { PUT, TAKE, ACK, IDLE } Step;

typedef struct {
    int fd, number;
    Step step;
    int due;          /* replies still awaited */
    int want, taken;  /* messages that this step asks for; messages held and not yet acknowledged */
    int queue;        /* the one it takes from, or puts jobs to, where there are several */
    uint64_t serial;  /* of the job that it is putting */
    uint64_t id;      /* qd's, of the last message taken */
    double sent;      /* when the latency of this step began */
    u8 *in;
    size_t have, at, room;
    uint64_t lease;   /* qd's lease, or AMQP's last delivery tag */
    uint64_t seq;     /* qd's `once` counter, or AMQP's count of confirmed publishes */
    u8 client[16];
    char ids[MAX_BATCH][ID_BYTES];
    int consuming;
} Conn;

/* `greet`, `put`, `take` and `ack` append requests to the output and return how many replies they draw. */
typedef struct {
    const char *name;
    int pushes; /* the server delivers unasked */
    int (*greet)(Conn *, int round); /* called with round 0, 1, ... until it returns 0 */
    int (*put)(Conn *), (*take)(Conn *), (*ack)(Conn *);
    /* Handles one reply and returns its end, or NULL, having changed nothing, if more bytes are needed. */
    u8 *(*reply)(Conn *, u8 *from, u8 *end);
} Protocol;
extern const Protocol qd, redis, beanstalkd, rabbitmq;

/* load.c */
extern const char *queue;
extern int size, spread, once, jobs, headers, keys, groups, results, flow, sweeping;
extern uint64_t keep_ms, tenants, tenant_run;
extern uint64_t polls;
extern u8 *o; /* the end of the output */
#define TEXT(...) (o += sprintf((char *)o, __VA_ARGS__))
_Noreturn void die(const char *why, const u8 *bytes, size_t count);
static inline void raw(const void *bytes, size_t count) { o = mempcpy(o, bytes, count); }
static inline void big_endian(uint64_t value, int width) { while (width--) *o++ = value >> 8 * width; }
static inline uint64_t number(u8 **from, int width) {
    uint64_t value = 0;
    while (width--) value = value << 8 | *(*from)++;
    return value;
}

/* check.c */
#define TYPE_HEADER "job-type"
#define TRACE_HEADER "traceparent"
#define JOB_TYPE "send-mail"
enum { LABEL_BYTES = 64 };
typedef struct { const u8 *bytes; size_t length; } Span;
typedef struct { Span body, type, trace, key, group, tenant; int headers, queue; } Delivery;
typedef struct { uint64_t issued, arrived, doubled, altered, misordered, overlapped; } Ledger;
extern Ledger ledger;
static inline int is(Span span, const char *text) {
    return span.length == strlen(text) && !memcmp(span.bytes, text, span.length);
}
void open_ledger(uint64_t first, uint64_t already_put);
uint64_t next_serial(void);
void new_body(void); /* appends the next message's body to the output */
/* Each writes a label of that message to `text`, and returns it. */
char *trace_of(uint64_t serial, char *text), *key_of(uint64_t serial, char *text);
char *group_name_of(uint64_t serial, char *text), *tenant_of(uint64_t serial, char *text);
void check(const Delivery *);
static inline void check_body(const u8 *body, size_t length) { check(&(Delivery){{body, length}}); }

/* groups.c */
int group_of(uint64_t serial);
void crowd_groups(void); /* messages from now on share a few groups */
void note_confirmed(uint64_t serial);
void check_turn(int queue_index, uint64_t serial);
