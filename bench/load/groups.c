/* Proof that each group of each queue is delivered in order and one at a time, as far as a client can tell.
 *
 * Order: one message is before another if its put was confirmed before the other's was sent.
 * One at a time: an ack is sent only after the poll that found its message, so the next of the group cannot be
 * found by the same poll.
 */
#include "load.h"

enum { GROUPS = 1000, FEW_GROUPS = 4 };

typedef struct { uint64_t past_latest, poll; } Group;
static Group known[JOB_QUEUES][GROUPS];
static uint64_t crowded_from = UINT64_MAX, room;
static uint64_t *first_after; /* by serial number: the first that was sent after its confirmation, or 0 */

int group_of(uint64_t serial) { return serial % (serial < crowded_from ? GROUPS : FEW_GROUPS); }

/* While workers keep up, no two of a group meet in a queue, and a server that ignored groups would pass. */
void crowd_groups(void) { crowded_from = ledger.issued; }

void note_confirmed(uint64_t serial) {
    if (serial >= room) {
        uint64_t before = room;
        room = 2 * serial + 4096;
        if (!(first_after = realloc(first_after, room * sizeof *first_after))) die("out of memory", 0, 0);
        memset(first_after + before, 0, (room - before) * sizeof *first_after);
    }
    first_after[serial] = ledger.issued;
}

void check_turn(int queue_index, uint64_t serial) {
    Group *group = &known[queue_index][group_of(serial)];
    ledger.misordered += serial < room && first_after[serial] && first_after[serial] < group->past_latest;
    ledger.overlapped += group->poll == polls;
    group->poll = polls;
    if (serial >= group->past_latest) group->past_latest = serial + 1;
}
