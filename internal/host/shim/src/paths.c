// Moves the RDMA parts of /sys and /dev into the run's folder.
#include "shim.h"

#include <dirent.h>
#include <fcntl.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

enum { LONGEST = 512 };
enum { VERBS_MAJOR = 231, VERBS_MINOR = 192, CM_MAJOR = 10, CM_MINOR = 58 }; // as sysfs says

static bool starts(const char *path, const char *prefix) { return !strncmp(path, prefix, strlen(prefix)); }

static const char *move(const char *path, char *moved) {
    if (!path ||
        !(starts(path, "/sys/class/infiniband") || starts(path, "/sys/class/misc/rdma_cm") ||
          starts(path, "/dev/infiniband") || starts(path, "/sys/devices/pci5352:") ||
          starts(path, "/sys/bus/pci/devices/5352:")) ||
        strlen(folder) + strlen(path) >= LONGEST)
        return path;
    strcpy(stpcpy(moved, folder), path);
    return moved;
}

#define MOVED(path) move(path, __builtin_alloca(LONGEST))

// ---- Opening ----

// opening returns the device that path names, if any, and fills in its status. It has files that
// change brought up to date.
static int opening(int at, const char *path, struct stat *status) {
    if (!path)
        return 0;
    int before = errno, device = 0;
    if ((strstr(path, "uverbs") || strstr(path, "rdma_cm")) && !syscall(SYS_newfstatat, at, path, status, 0))
        device = device_of(status->st_mode);
    else if (starts(path, folder) && (strstr(path, "counters") || strstr(path, "state")))
        call(OP_REFRESH, -1, NULL, 0);
    errno = before;
    return device;
}

#define MODE_AFTER(flags)                                                                                    \
    ({                                                                                                       \
        va_list rest;                                                                                        \
        va_start(rest, flags);                                                                               \
        mode_t mode = flags & O_CREAT || (flags & O_TMPFILE) == O_TMPFILE ? va_arg(rest, mode_t) : 0;        \
        va_end(rest);                                                                                        \
        mode;                                                                                                \
    })

#define OPEN(name, at, parameters, ...)                                                                      \
    HOOK(int, name, LIST parameters) {                                                                       \
        path = MOVED(path);                                                                                  \
        struct stat status;                                                                                  \
        return opening(at, path, &status) ? open_device(&status, flags) : NEXT(name)(__VA_ARGS__);           \
    }
#define LIST(...) __VA_ARGS__

// clang-format off
OPEN(open, AT_FDCWD, (const char *path, int flags, ...), path, flags, MODE_AFTER(flags))
OPEN(open64, AT_FDCWD, (const char *path, int flags, ...), path, flags, MODE_AFTER(flags))
OPEN(__open_2, AT_FDCWD, (const char *path, int flags), path, flags)
OPEN(__open64_2, AT_FDCWD, (const char *path, int flags), path, flags)
OPEN(openat, at, (int at, const char *path, int flags, ...), at, path, flags, MODE_AFTER(flags))
OPEN(openat64, at, (int at, const char *path, int flags, ...), at, path, flags, MODE_AFTER(flags))
OPEN(__openat_2, at, (int at, const char *path, int flags), at, path, flags)
OPEN(__openat64_2, at, (int at, const char *path, int flags), at, path, flags)
// clang-format on

// ---- Status: the devices' stand-ins are reported as character devices ----

static int disguise(int result, struct stat *status) {
    int device = result ? 0 : device_of(status->st_mode);
    if (device) {
        status->st_mode = S_IFCHR | 0666;
        status->st_rdev = device == MODE_VERBS ? VERBS_MAJOR << 8 | (VERBS_MINOR + number_of(status->st_size))
                                               : CM_MAJOR << 8 | CM_MINOR;
        status->st_size = 0;
    }
    return result;
}

// Which of these glibc exports depends on its age, and programs probe for them. Where it lacks
// one, `direct` gives the arguments of the system call.
#define STAT_AS(name, parameters, direct, ...)                                                               \
    HOOK(int, name, LIST parameters) {                                                                       \
        __auto_type next = NEXT(name);                                                                       \
        return disguise(next ? next(__VA_ARGS__) : syscall(SYS_newfstatat, LIST direct), status);            \
    }
#define STAT(name, ...) STAT_AS(name, __VA_ARGS__) STAT_AS(name##64, __VA_ARGS__)
#define FOLLOWING (AT_FDCWD, MOVED(path), status, 0)
#define NOT_FOLLOWING (AT_FDCWD, MOVED(path), status, AT_SYMLINK_NOFOLLOW)
#define BY_FD (fd, "", status, AT_EMPTY_PATH)
#define RELATIVE (at, MOVED(path), status, flags)

// clang-format off
STAT(stat, (const char *path, struct stat *status), FOLLOWING, MOVED(path), status)
STAT(lstat, (const char *path, struct stat *status), NOT_FOLLOWING, MOVED(path), status)
STAT(fstat, (int fd, struct stat *status), BY_FD, fd, status)
STAT(fstatat, (int at, const char *path, struct stat *status, int flags), RELATIVE, at, MOVED(path), status, flags)
STAT(__xstat, (int v, const char *path, struct stat *status), FOLLOWING, v, MOVED(path), status)
STAT(__lxstat, (int v, const char *path, struct stat *status), NOT_FOLLOWING, v, MOVED(path), status)
STAT(__fxstat, (int v, int fd, struct stat *status), BY_FD, v, fd, status)
STAT(__fxstatat, (int v, int at, const char *path, struct stat *status, int flags), RELATIVE, v, at, MOVED(path), status, flags)
// clang-format on

HOOK(int, statx, int at, const char *path, int flags, unsigned mask, struct statx *status) {
    __auto_type next = NEXT(statx);
    path = MOVED(path);
    int result =
        next ? next(at, path, flags, mask, status) : syscall(SYS_statx, at, path, flags, mask, status);
    int device = result ? 0 : device_of(status->stx_mode);
    if (device) {
        status->stx_mode = S_IFCHR | 0666;
        status->stx_rdev_major = device == MODE_VERBS ? VERBS_MAJOR : CM_MAJOR;
        status->stx_rdev_minor = device == MODE_VERBS ? VERBS_MINOR + number_of(status->stx_size) : CM_MINOR;
        status->stx_size = 0;
    }
    return result;
}

// ---- Calls that only need the new path ----

static const char *fresh(const char *path) {
    opening(AT_FDCWD, path, &(struct stat){0});
    return path;
}

#define PASS(type, name, parameters, ...)                                                                    \
    HOOK(type, name, LIST parameters) { return NEXT(name)(__VA_ARGS__); }

// clang-format off
PASS(FILE *, fopen, (const char *path, const char *mode), fresh(MOVED(path)), mode)
PASS(FILE *, fopen64, (const char *path, const char *mode), fresh(MOVED(path)), mode)
PASS(DIR *, opendir, (const char *path), fresh(MOVED(path)))
PASS(int, chdir, (const char *path), fresh(MOVED(path)))
PASS(int, scandir, (const char *path, void *list, void *keep, void *order), MOVED(path), list, keep, order)
PASS(int, scandir64, (const char *path, void *list, void *keep, void *order), MOVED(path), list, keep, order)
PASS(int, access, (const char *path, int mode), MOVED(path), mode)
PASS(int, eaccess, (const char *path, int mode), MOVED(path), mode)
PASS(int, euidaccess, (const char *path, int mode), MOVED(path), mode)
PASS(int, faccessat, (int at, const char *path, int mode, int flags), at, MOVED(path), mode, flags)
PASS(ssize_t, readlink, (const char *path, char *to, size_t size), MOVED(path), to, size)
PASS(ssize_t, readlinkat, (int at, const char *path, char *to, size_t size), at, MOVED(path), to, size)
PASS(ssize_t, getxattr, (const char *path, const char *name, void *to, size_t size), MOVED(path), name, to, size)
PASS(ssize_t, lgetxattr, (const char *path, const char *name, void *to, size_t size), MOVED(path), name, to, size)
PASS(ssize_t, listxattr, (const char *path, char *to, size_t size), MOVED(path), to, size)
PASS(ssize_t, llistxattr, (const char *path, char *to, size_t size), MOVED(path), to, size)
PASS(char *, __realpath_chk, (const char *path, char *to, size_t size), MOVED(path), to, size)
PASS(char *, canonicalize_file_name, (const char *path), MOVED(path))
// clang-format on

// On an old glibc, dlsym finds the realpath that cannot allocate its result.
HOOK(char *, realpath, const char *path, char *to) {
    return to ? NEXT(realpath)(MOVED(path), to) : hook_canonicalize_file_name(path);
}
