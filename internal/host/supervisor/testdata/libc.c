// Reaches sysfs by every route that the C library has. It builds with glibc and with musl.
#define _GNU_SOURCE
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <ftw.h>
#include <glob.h>
#include <ifaddrs.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/inotify.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <sys/syscall.h>
#include <sys/xattr.h>
#include <unistd.h>
#ifdef __GLIBC__
#include <fts.h>
#endif

#define CHECK(condition)                                                                                     \
    ((condition) || (printf("line %d: %s (errno: %m)\n", __LINE__, #condition), exit(1), 0))
#define DEVICE "/sys/class/infiniband/rxe0"

static int is_description(const char *path, const struct stat *status, int kind, struct FTW *place) {
    return !strcmp(path + place->base, "node_desc");
}

static int is_any(const char *path, const struct stat *status, int kind) {
    (void)path, (void)status, (void)kind;
    return 1;
}

int main(void) {
    const char *spellings[] = {"//sys//class/./infiniband/rxe0/node_desc",
                               "/sys/kernel/../class/infiniband/rxe0/node_desc",
                               "/sys/class/infiniband/../infiniband_verbs/uverbs0/ibdev",
                               "/proc/self/root/dev/infiniband",
                               "class/infiniband/rxe0/node_desc",
                               "../sys/class/misc/rdma_cm/abi_version",
                               "/sys/class/infiniband/../net/lo",
                               DEVICE "/device/numa_node"};
    CHECK(!chdir("/sys"));
    for (size_t i = 0; i < sizeof spellings / sizeof *spellings; i++)
        CHECK(!access(spellings[i], R_OK) || !puts(spellings[i]));
    CHECK(access("/sys/kernel/infiniband", F_OK));
    CHECK(openat(open("/sys/class", O_RDONLY), "infiniband/rxe0/node_desc", O_RDONLY) >= 0);
    CHECK(syscall(SYS_openat, AT_FDCWD, DEVICE "/node_desc", O_RDONLY) >= 0);
    CHECK(!statvfs(DEVICE, &(struct statvfs){0}));
    CHECK(freopen(DEVICE "/node_desc", "r", stdin) && getchar() == 's');
    CHECK(nftw(DEVICE "/.", is_description, 8, FTW_PHYS) == 1);
    CHECK(ftw(DEVICE "/ports", is_any, 8) == 1);
    CHECK(pathconf(DEVICE, _PC_LINK_MAX) > 0);
    CHECK(inotify_add_watch(inotify_init(), DEVICE "/ports", IN_CREATE) >= 0);
    CHECK(listxattr(DEVICE, NULL, 0) >= 0 || errno != ENOENT);
    CHECK(getxattr(DEVICE, "user.none", NULL, 0) < 0 && errno != ENOENT);
    struct dirent **entries;
    CHECK(scandir(DEVICE "/ports", &entries, NULL, alphasort) == 3);

    glob_t found;
    CHECK(!glob("/sys/class/infiniband/*/ports/*/state", 0, NULL, &found) && found.gl_pathc == 1);
    CHECK(!strcmp(found.gl_pathv[0], DEVICE "/ports/1/state"));
    globfree(&found);
    char *real = realpath(DEVICE "/node_desc", NULL);
    CHECK(real && !strncmp(real, "/sys/devices/", strlen("/sys/devices/")) && !access(real, R_OK));
    free(real);
    CHECK(!strcmp(realpath("/sys/.", NULL), "/sys") && !realpath("/no/such/file", NULL));
#ifdef __GLIBC__
    CHECK(scandirat(AT_FDCWD, DEVICE "/ports", &entries, NULL, alphasort) == 3);
    CHECK(fts_read(fts_open((char *[]){DEVICE, NULL}, FTS_LOGICAL, NULL))->fts_info == FTS_D);
#endif

    CHECK(open("/dev/infiniband/uverbs0", O_RDWR) >= 0);
    for (int round = 0; round < 3; round++) {
        struct ifaddrs *list, *last;
        CHECK(!getifaddrs(&list));
        for (last = list; last->ifa_next;)
            last = last->ifa_next;
        CHECK(!strcmp(last->ifa_name, "lo:rxe0"));
        freeifaddrs(list);
    }
    return 0;
}
