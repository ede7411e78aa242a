/* For LD_PRELOAD: each call that syncs takes ADDED_SYNC_MS longer, whichever server makes it.
 * That begins with the first connection, since laying out a new log can take hundreds of syncs.
 * With DISK_MB_PER_S, a sync also takes as long as the bytes written since the last one need at that speed.
 * Servers that name the same file in DISK_LOCK share the disk: their delays follow one another. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/file.h>
#include <sys/uio.h>
#include <time.h>
#include <unistd.h>

static _Atomic int serving;
static _Atomic long long unsynced_bytes;

static void linger(int syncs) {
    if (!syncs || !serving) return;
    long long ns = atof(getenv("ADDED_SYNC_MS")) * 1e6;
    const char *speed = getenv("DISK_MB_PER_S"), *shared = getenv("DISK_LOCK");
    if (speed && atof(speed) > 0) ns += atomic_exchange(&unsynced_bytes, 0) * 1e3 / atof(speed);
    int lock = shared && *shared ? open(shared, O_RDONLY | O_CLOEXEC) : -1;
    while (lock >= 0 && flock(lock, LOCK_EX) && errno == EINTR) {}
    struct timespec left = {ns / 1000000000, ns % 1000000000};
    while (clock_nanosleep(CLOCK_MONOTONIC, 0, &left, &left) == EINTR) {}
    if (lock >= 0) close(lock);
}

static void writing(const struct iovec *pieces, int count, int flags) {
    for (int i = 0; serving && i < count; i++) unsynced_bytes += pieces[i].iov_len;
    linger(flags & (RWF_DSYNC | RWF_SYNC));
}

#define WRAP(type, name, parameters, arguments, before) \
    type name parameters {                              \
        static type(*real) parameters;                  \
        if (!real) real = dlsym(RTLD_NEXT, #name);      \
        before;                                         \
        return real arguments;                          \
    }

WRAP(int, accept, (int fd, void *peer, socklen_t *size), (fd, peer, size), serving = 1)
WRAP(int, accept4, (int fd, void *peer, socklen_t *size, int flags), (fd, peer, size, flags), serving = 1)
WRAP(int, fsync, (int fd), (fd), linger(1))
WRAP(int, fdatasync, (int fd), (fd), linger(1))
WRAP(ssize_t, pwritev2, (int fd, const struct iovec *pieces, int count, off_t at, int flags),
     (fd, pieces, count, at, flags), writing(pieces, count, flags))
#ifdef __GLIBC__
WRAP(ssize_t, pwritev64v2, (int fd, const struct iovec *pieces, int count, off64_t at, int flags),
     (fd, pieces, count, at, flags), writing(pieces, count, flags))
#endif
