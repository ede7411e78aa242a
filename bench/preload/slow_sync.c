/* For LD_PRELOAD: each call that syncs takes ADDED_SYNC_MS longer, whichever server makes it.
 * That begins with the first connection, since laying out a new log can take hundreds of syncs. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <stdlib.h>
#include <sys/uio.h>
#include <time.h>
#include <unistd.h>

static _Atomic int serving;

static void linger(int syncs) {
    if (!syncs || !serving) return;
    long long ns = atof(getenv("ADDED_SYNC_MS")) * 1e6;
    struct timespec left = {ns / 1000000000, ns % 1000000000};
    while (clock_nanosleep(CLOCK_MONOTONIC, 0, &left, &left) == EINTR) {}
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
     (fd, pieces, count, at, flags), linger(flags & (RWF_DSYNC | RWF_SYNC)))
#ifdef __GLIBC__
WRAP(ssize_t, pwritev64v2, (int fd, const struct iovec *pieces, int count, off64_t at, int flags),
     (fd, pieces, count, at, flags), linger(flags & (RWF_DSYNC | RWF_SYNC)))
#endif
