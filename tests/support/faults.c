/* Preloaded into a process, this lets it fail its own file operations, step its own wall clock, and seem to be in a container or on Windows. */

#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

/* Only files whose path matches this glob are affected. */
char pattern[4096];
/* The process is killed before the operation at which this reaches zero. */
int kill_countdown;
/* If set, every operation fails with this errno. */
int failure;
/* While set, every operation waits, and says so in `is_holding`. */
volatile int holds, is_holding;
long clock_offset_seconds;
/* Counts the syncs, and makes each take so much longer. */
int syncs, sync_microseconds;

static int fails_at(const char *path) {
    if (fnmatch(pattern, path, 0)) return 0;
    if (__atomic_sub_fetch(&kill_countdown, 1, __ATOMIC_SEQ_CST) == 0) raise(SIGKILL);
    while (holds) {
        is_holding = 1;
        usleep(1000);
    }
    if (failure) errno = failure;
    return failure;
}

static int fails_on(int descriptor) {
    char link[64], path[4096] = "";
    snprintf(link, sizeof link, "/proc/self/fd/%d", descriptor);
    return pattern[0] && readlink(link, path, sizeof path - 1) > 0 && fails_at(path);
}

#define REAL(name) ((__typeof__(&name))dlsym(RTLD_NEXT, #name))

/* For a kill, the pages of zeros that the journal writes ahead are one step. */
static int is_more_zeros(const void *data, size_t size) {
    static const char zeros[4096];
    static __thread int were_zeros;
    int before = were_zeros;
    were_zeros = size == sizeof zeros && !memcmp(data, zeros, size);
    return before && were_zeros && kill_countdown > 0;
}

ssize_t write(int fd, const void *data, size_t size) {
    return !is_more_zeros(data, size) && fails_on(fd) ? -1 : REAL(write)(fd, data, size);
}
ssize_t pwrite(int fd, const void *data, size_t size, off_t at) {
    return fails_on(fd) ? -1 : REAL(pwrite)(fd, data, size, at);
}
ssize_t pwrite64(int fd, const void *data, size_t size, off64_t at) { return pwrite(fd, data, size, at); }
static int fails_to_sync(int fd) {
    __atomic_add_fetch(&syncs, 1, __ATOMIC_SEQ_CST);
    if (sync_microseconds) usleep(sync_microseconds);
    return fails_on(fd);
}
int fsync(int fd) { return fails_to_sync(fd) ? -1 : REAL(fsync)(fd); }
int fdatasync(int fd) {
    return fails_to_sync(fd) ? -1 : REAL(fdatasync)(fd);
}
int unlink(const char *path) { return fails_at(path) ? -1 : REAL(unlink)(path); }
int rmdir(const char *path) { return fails_at(path) ? -1 : REAL(rmdir)(path); }

/* With FAULTS_EXCLUSIVE, a file that is locked for writing cannot be opened again, as on Windows. */
static int unless_locked(const char *path, int fd) {
    struct flock lock = {.l_type = F_RDLCK};
    if (fd < 0 || !getenv("FAULTS_EXCLUSIVE") || fnmatch("*.duckdb", path, 0)) return fd;
    if (fcntl(fd, F_OFD_GETLK, &lock) || lock.l_type == F_UNLCK) return fd;
    close(fd);
    errno = EBUSY;
    return -1;
}

/* The folder in FAULTS_CONTAINER has the two tables that say in which control group the process is. */
int open64(const char *path, int flags, ...) {
    va_list rest;
    va_start(rest, flags);
    int mode = va_arg(rest, int);
    va_end(rest);
    char other[4096];
    const char *folder = getenv("FAULTS_CONTAINER");
    if (folder && (!strcmp(path, "/proc/self/cgroup") || !strcmp(path, "/proc/self/mountinfo"))) {
        snprintf(other, sizeof other, "%s%s", folder, strrchr(path, '/'));
        path = other;
    }
    return unless_locked(path, REAL(open64)(path, flags, mode));
}

int clock_gettime(clockid_t clock, struct timespec *time) {
    static __typeof__(&clock_gettime) real;
    if (!real) real = REAL(clock_gettime);
    int state = real(clock, time);
    if (clock == CLOCK_REALTIME) time->tv_sec += clock_offset_seconds;
    return state;
}
