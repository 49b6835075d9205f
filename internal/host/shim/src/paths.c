// Moves the RDMA parts of /sys and /dev into the run's folder.
#include "shim.h"

#include <dirent.h>
#include <fcntl.h>
#include <glob.h>
#include <limits.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

enum { VERBS_MAJOR = 231, VERBS_MINOR = 192, CM_MAJOR = 10, CM_MINOR = 58 }; // as sysfs says

// In each of these folders, the names that start so are moved.
static const struct place {
    const char *parent, *name;
} places[] = {{"/sys/class/", "infiniband"},
              {"/sys/class/misc/", "rdma_cm"},
              {"/dev/", "infiniband"},
              {"/sys/devices/", "pci5352:"},
              {"/sys/bus/pci/devices/", "5352:"}};

// The process may have a descriptor or its working folder inside the run's folder.
static bool visited;

static bool starts(const char *path, const char *prefix) { return !strncmp(path, prefix, strlen(prefix)); }

// is_folder reports whether the first bytes of path name a folder. The kernel follows the spelling.
static bool is_folder(int at, const char *path, size_t length, const char *wanted) {
    if (length == strlen(wanted) && starts(path, wanted))
        return true;
    char prefix[length + 2];
    strcpy(mempcpy(prefix, path, length), ".");
    int before = errno;
    struct stat a, b;
    bool found = !syscall(SYS_newfstatat, at, prefix, &a, 0) && !syscall(SYS_newfstatat, at, wanted, &b, 0);
    errno = before;
    return found && a.st_dev == b.st_dev && a.st_ino == b.st_ino;
}

// move returns the path to use, which it may build in the PATH_MAX bytes at `moved`.
static const char *move(int at, const char *path, char *moved) {
    if (strlen(folder) + strlen(path) + sizeof "/sys/bus/pci/devices/" > PATH_MAX)
        return path;
    for (const char *name = path; *name; name = strchrnul(name, '/'), name += *name == '/') {
        for (const struct place *p = places; p < places + sizeof places / sizeof *p; p++) {
            if (!starts(name, p->name) || !is_folder(at, path, name - path, p->parent))
                continue;
            const char *rest = strchrnul(name, '/');
            bool back = starts(rest, "/../") || !strcmp(rest, "/..");
            rest = back ? rest + strlen("/..") : name;
            size_t head = (back ? 0 : strlen(folder)) + strlen(p->parent);
            memmove(moved + head, rest, strlen(rest) + 1); // path may be `moved` itself
            memcpy(back ? moved : stpcpy(moved, folder), p->parent, strlen(p->parent));
            STORE(visited, true);
            return back ? move(at, moved, moved) : moved;
        }
    }
    return path;
}

static bool suspect(const char *path) {
    return path && (strstr(path, "infiniband") || strstr(path, "rdma_cm") || strstr(path, "5352:"));
}

#define MOVED_AT(at, path) (suspect(path) ? move(at, path, __builtin_alloca(PATH_MAX)) : path)
#define MOVED(path) MOVED_AT(AT_FDCWD, path)

// restore takes the run's folder off a path that goes back to the program.
static char *restore(char *path) {
    char *rest = path && starts(path, folder) ? path + strlen(folder) : NULL;
    if (rest && (starts(rest, "/sys/") || starts(rest, "/dev/")))
        memmove(path, rest, strlen(rest) + 1);
    return path;
}

// inside reports whether a path lies in the run's folder.
static bool inside(int at, const char *path) {
    if (*path == '/' || !LOAD(visited))
        return starts(path, folder);
    char link[48] = "/proc/thread-self/cwd", start[128] = "";
    if (at != AT_FDCWD)
        snprintf(link, sizeof link, "/proc/thread-self/fd/%d", at);
    syscall(SYS_readlinkat, AT_FDCWD, link, start, sizeof start - 1);
    return starts(start, folder);
}

__attribute__((constructor)) static void find_working_folder(void) {
    int before = errno;
    char path[512];
    if (syscall(SYS_getcwd, path, sizeof path) > 0 && starts(path, folder))
        STORE(visited, true);
    errno = before;
}

// ---- Opening ----

// opening returns the device that path names, if any, and fills in its status. It has files that
// change brought up to date.
static int opening(int at, const char *path, struct stat *status) {
    if (!path)
        return 0;
    int before = errno, device = 0;
    if ((strstr(path, "uverbs") || strstr(path, "rdma_cm")) && !syscall(SYS_newfstatat, at, path, status, 0))
        device = device_of(status->st_mode);
    else if ((*path != '/' || strstr(path, "counters") || strstr(path, "state") || strstr(path, "gids")) &&
             inside(at, path))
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
        path = MOVED_AT(at, path);                                                                           \
        struct stat status;                                                                                  \
        return opening(at, path, &status) ? open_device(&status, flags) : NEXT(name)(__VA_ARGS__);           \
    }

// clang-format off
OPEN(open, AT_FDCWD, (const char *path, int flags, ...), path, flags, MODE_AFTER(flags))
OPEN(open64, AT_FDCWD, (const char *path, int flags, ...), path, flags, MODE_AFTER(flags))
OPEN(__open, AT_FDCWD, (const char *path, int flags, ...), path, flags, MODE_AFTER(flags))
OPEN(__open64, AT_FDCWD, (const char *path, int flags, ...), path, flags, MODE_AFTER(flags))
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
#define RELATIVE (at, MOVED_AT(at, path), status, flags)

// clang-format off
STAT(stat, (const char *path, struct stat *status), FOLLOWING, MOVED(path), status)
STAT(lstat, (const char *path, struct stat *status), NOT_FOLLOWING, MOVED(path), status)
STAT(fstat, (int fd, struct stat *status), BY_FD, fd, status)
STAT(fstatat, (int at, const char *path, struct stat *status, int flags), RELATIVE, at, MOVED_AT(at, path), status, flags)
STAT(__xstat, (int v, const char *path, struct stat *status), FOLLOWING, v, MOVED(path), status)
STAT(__lxstat, (int v, const char *path, struct stat *status), NOT_FOLLOWING, v, MOVED(path), status)
STAT(__fxstat, (int v, int fd, struct stat *status), BY_FD, v, fd, status)
STAT(__fxstatat, (int v, int at, const char *path, struct stat *status, int flags), RELATIVE, v, at, MOVED_AT(at, path), status, flags)
// clang-format on

static int disguise_statx(int result, struct statx *status) {
    int device = result ? 0 : device_of(status->stx_mode);
    if (device) {
        status->stx_mode = S_IFCHR | 0666;
        status->stx_rdev_major = device == MODE_VERBS ? VERBS_MAJOR : CM_MAJOR;
        status->stx_rdev_minor = device == MODE_VERBS ? VERBS_MINOR + number_of(status->stx_size) : CM_MINOR;
        status->stx_size = 0;
    }
    return result;
}

HOOK(int, statx, int at, const char *path, int flags, unsigned mask, struct statx *status) {
    __auto_type next = NEXT(statx);
    path = MOVED_AT(at, path);
    int result =
        next ? next(at, path, flags, mask, status) : syscall(SYS_statx, at, path, flags, mask, status);
    return disguise_statx(result, status);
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
PASS(FILE *, freopen, (const char *path, const char *mode, FILE *file), fresh(MOVED(path)), mode, file)
PASS(FILE *, freopen64, (const char *path, const char *mode, FILE *file), fresh(MOVED(path)), mode, file)
PASS(int, posix_spawn_file_actions_addopen, (void *list, int fd, const char *path, int flags, mode_t mode), list, fd, fresh(MOVED(path)), flags, mode)
PASS(int, posix_spawn_file_actions_addchdir_np, (void *list, const char *path), list, MOVED(path))
PASS(DIR *, opendir, (const char *path), MOVED(path))
PASS(int, chdir, (const char *path), MOVED(path))
PASS(int, scandirat, (int at, const char *path, void *list, void *keep, void *order), at, MOVED_AT(at, path), list, keep, order)
PASS(int, scandirat64, (int at, const char *path, void *list, void *keep, void *order), at, MOVED_AT(at, path), list, keep, order)
PASS(int, ftw, (const char *path, void *visit, int depth), MOVED(path), visit, depth)
PASS(int, ftw64, (const char *path, void *visit, int depth), MOVED(path), visit, depth)
PASS(int, nftw, (const char *path, void *visit, int depth, int flags), MOVED(path), visit, depth, flags)
PASS(int, nftw64, (const char *path, void *visit, int depth, int flags), MOVED(path), visit, depth, flags)
PASS(int, statfs, (const char *path, void *status), MOVED(path), status)
PASS(int, statfs64, (const char *path, void *status), MOVED(path), status)
PASS(int, statvfs, (const char *path, void *status), MOVED(path), status)
PASS(int, statvfs64, (const char *path, void *status), MOVED(path), status)
PASS(long, pathconf, (const char *path, int name), MOVED(path), name)
PASS(int, inotify_add_watch, (int fd, const char *path, uint32_t mask), fd, MOVED(path), mask)
PASS(ssize_t, __readlink_chk, (const char *path, char *to, size_t size, size_t room), MOVED(path), to, size, room)
PASS(ssize_t, __readlinkat_chk, (int at, const char *path, char *to, size_t size, size_t room), at, MOVED_AT(at, path), to, size, room)
PASS(int, scandir, (const char *path, void *list, void *keep, void *order), MOVED(path), list, keep, order)
PASS(int, scandir64, (const char *path, void *list, void *keep, void *order), MOVED(path), list, keep, order)
PASS(int, access, (const char *path, int mode), MOVED(path), mode)
PASS(int, eaccess, (const char *path, int mode), MOVED(path), mode)
PASS(int, euidaccess, (const char *path, int mode), MOVED(path), mode)
PASS(int, faccessat, (int at, const char *path, int mode, int flags), at, MOVED_AT(at, path), mode, flags)
PASS(ssize_t, readlink, (const char *path, char *to, size_t size), MOVED(path), to, size)
PASS(ssize_t, readlinkat, (int at, const char *path, char *to, size_t size), at, MOVED_AT(at, path), to, size)
PASS(ssize_t, getxattr, (const char *path, const char *name, void *to, size_t size), MOVED(path), name, to, size)
PASS(ssize_t, lgetxattr, (const char *path, const char *name, void *to, size_t size), MOVED(path), name, to, size)
PASS(ssize_t, listxattr, (const char *path, char *to, size_t size), MOVED(path), to, size)
PASS(ssize_t, llistxattr, (const char *path, char *to, size_t size), MOVED(path), to, size)
// clang-format on

// ---- Calls that return paths ----

// On an old glibc, dlsym finds the realpath that cannot allocate its result.
HOOK(char *, realpath, const char *path, char *to) {
    char *found = restore(NEXT(realpath)(MOVED(path), to ? to : __builtin_alloca(PATH_MAX)));
    return found && !to ? strdup(found) : found;
}

HOOK(char *, canonicalize_file_name, const char *path) { return hook_realpath(path, NULL); }

HOOK(char *, __realpath_chk, const char *path, char *to, size_t size) {
    return restore(NEXT(__realpath_chk)(MOVED(path), to, size));
}

// libc's own walks open their folders without passing through the hooks.
#define GLOB(name)                                                                                           \
    HOOK(int, name, const char *path, int flags, void *on_error, glob_t *found) {                            \
        const char *moved = MOVED(path);                                                                     \
        int result = NEXT(name)(moved, flags, on_error, found);                                              \
        for (size_t i = 0; !result && moved != path && i < found->gl_pathc; i++)                             \
            restore(found->gl_pathv[i + (flags & GLOB_DOOFFS ? found->gl_offs : 0)]);                        \
        return result;                                                                                       \
    }
GLOB(glob)
GLOB(glob64)

#define FTS_OPEN(name)                                                                                       \
    HOOK(void *, name, const char *const *paths, int options, void *order) {                                 \
        size_t count = 0;                                                                                    \
        while (paths[count])                                                                                 \
            count++;                                                                                         \
        const char **moved = __builtin_alloca((count + 1) * sizeof *moved);                                  \
        for (size_t i = 0; i <= count; i++)                                                                  \
            moved[i] = MOVED(paths[i]);                                                                      \
        return NEXT(name)(moved, options, order);                                                            \
    }
FTS_OPEN(fts_open)
FTS_OPEN(fts64_open)

// ---- libuv and others make some of these calls by number ----

HOOK(long, syscall, long number, long a, long b, long c, long d, long e, long f) {
    const char *path = (const char *)b;
    struct stat status;
    switch (number) {
#ifdef SYS_open
    case SYS_open:
        return hook_syscall(SYS_openat, AT_FDCWD, a, b, c, 0, 0);
    case SYS_stat:
    case SYS_lstat:
        return hook_syscall(SYS_newfstatat, AT_FDCWD, a, b, number == SYS_lstat ? AT_SYMLINK_NOFOLLOW : 0, 0,
                            0);
    case SYS_access:
    case SYS_readlink:
        return syscall(number, MOVED((const char *)a), b, c);
#endif
    case SYS_openat:
        path = MOVED_AT(a, path);
        return opening(a, path, &status) ? open_device(&status, c) : syscall(number, a, path, c, d);
    case SYS_newfstatat:
        return disguise(syscall(number, a, MOVED_AT(a, path), c, d), (struct stat *)c);
    case SYS_statx:
        return disguise_statx(syscall(number, a, MOVED_AT(a, path), c, d, e), (struct statx *)e);
    case SYS_openat2:
    case SYS_faccessat:
    case SYS_faccessat2:
    case SYS_readlinkat:
        return syscall(number, a, MOVED_AT(a, path), c, d);
    }
#ifdef CHECK
    return watched_syscall(number, a, b, c, d, e, f);
#else
    return syscall(number, a, b, c, d, e, f);
#endif
}
