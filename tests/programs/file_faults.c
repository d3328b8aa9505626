/* Preloaded into the command to make its Nth change to the file system go wrong.
 *
 * KILL_AT=N ends the process there, after half of the bytes if it is a write.
 * FULL_AT=N fails that change and all later ones for want of space, but lets files be removed.
 * Either way the file that FAULT_MARK names is made, to show that the fault was reached. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#define REAL(name) ((__typeof__(&name))dlsym(RTLD_NEXT, #name))

static atomic_long changes;
static long kill_at, full_at;

__attribute__((constructor)) static void start(void) {
    kill_at = getenv("KILL_AT") ? atol(getenv("KILL_AT")) : 0;
    full_at = getenv("FULL_AT") ? atol(getenv("FULL_AT")) : 0;
    unsetenv("LD_PRELOAD"); /* The C compiler is not under test. */
}

static int is_due(void) {
    long number = ++changes;
    if (number != kill_at && !(full_at && number >= full_at)) return 0;
    REAL(mkdir)(getenv("FAULT_MARK"), 0700);
    return 1;
}

static int go_wrong(void) {
    if (kill_at) kill(getpid(), SIGKILL);
    errno = ENOSPC;
    return -1;
}

ssize_t write(int file, const void *bytes, size_t length) {
    struct stat status;
    if (fstat(file, &status) || !S_ISREG(status.st_mode) || !is_due())
        return REAL(write)(file, bytes, length);
    REAL(write)(file, bytes, length / 2);
    return go_wrong();
}

int open64(const char *path, int flags, ...) {
    if (!(flags & O_CREAT) && (flags & O_TMPFILE) != O_TMPFILE) return REAL(open64)(path, flags);
    va_list rest;
    va_start(rest, flags);
    mode_t mode = va_arg(rest, mode_t);
    va_end(rest);
    /* NO_TMPFILE plays a file system without unnamed files, such as NFS. */
    if ((flags & O_TMPFILE) == O_TMPFILE && getenv("NO_TMPFILE")) return errno = EOPNOTSUPP, -1;
    return is_due() ? go_wrong() : REAL(open64)(path, flags, mode);
}

int mkdir(const char *path, mode_t mode) { return is_due() ? go_wrong() : REAL(mkdir)(path, mode); }

int fsync(int file) { return is_due() ? go_wrong() : REAL(fsync)(file); }

int rename(const char *from, const char *to) {
    return is_due() ? go_wrong() : REAL(rename)(from, to);
}

int linkat(int from_folder, const char *from, int to_folder, const char *to, int flags) {
    return is_due() ? go_wrong() : REAL(linkat)(from_folder, from, to_folder, to, flags);
}

int unlink(const char *path) { return kill_at && is_due() ? go_wrong() : REAL(unlink)(path); }
