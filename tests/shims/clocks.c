// Preloaded, it gives one process other clocks. WALL_OFFSET_FILE holds seconds to add to the wall
// clock, and may change at any time. MONOTONIC_PPM makes the monotonic clock run that much fast.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <fcntl.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

// Opened at the start, as a sandbox may forbid it later.
static int offset_file = -1;

__attribute__((constructor)) static void open_offset(void) {
    const char *path = getenv("WALL_OFFSET_FILE");
    if (path) offset_file = open(path, O_RDONLY | O_CLOEXEC);
}

int clock_gettime(clockid_t clock, struct timespec *time) {
    static int (*real)(clockid_t, struct timespec *);
    if (!real) real = dlsym(RTLD_NEXT, "clock_gettime");
    int failed = real(clock, time);
    const char *ppm = getenv("MONOTONIC_PPM");
    if (clock == CLOCK_REALTIME && offset_file >= 0) {
        char text[32] = {0};
        if (pread(offset_file, text, sizeof text - 1, 0) > 0) time->tv_sec += atol(text);
    } else if (clock == CLOCK_MONOTONIC && ppm) {
        long long ns = time->tv_sec * 1000000000LL + time->tv_nsec;
        ns += ns / 1000 * atol(ppm) / 1000;
        *time = (struct timespec){ns / 1000000000, ns % 1000000000};
    }
    return failed;
}
