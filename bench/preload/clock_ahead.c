/* For LD_PRELOAD: the wall clock is ahead by the seconds in the file CLOCK_AHEAD_FILE, which may change. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <fcntl.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

static volatile int64_t *ahead_s;

__attribute__((constructor)) static void map_file(void) {
    int file = open(getenv("CLOCK_AHEAD_FILE"), O_RDONLY);
    if ((ahead_s = mmap(0, sizeof *ahead_s, PROT_READ, MAP_SHARED, file, 0)) == MAP_FAILED) abort();
    close(file);
}

int clock_gettime(clockid_t clock, struct timespec *time) {
    static int (*real)(clockid_t, struct timespec *);
    if (!real) real = dlsym(RTLD_NEXT, "clock_gettime");
    int failed = real(clock, time);
    if (!failed && clock == CLOCK_REALTIME && ahead_s) time->tv_sec += *ahead_s;
    return failed;
}
