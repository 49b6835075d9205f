// The calls that a program makes on the device files, and the two by which it looks for devices.
#include "shim.h"

#include <ifaddrs.h>
#include <stdarg.h>
#include <string.h>

enum { RDMA_VERBS_IOCTL = 0xc0181b01, VERBS_POST_SEND = 28, CM_GET_EVENT = 12 };

// The provider says that it has queued sends by posting an empty list.
struct doorbell {
    uint32_t command;
    uint16_t in_words, out_words;
    uint64_t response;
    uint32_t qp_handle, wr_count, sge_count, wqe_size;
};

// Descriptors that were the verbs device when last seen. The mark outlives close, so it only
// says where a write that looks like a doorbell in every field may be taken for one.
static bool was_verbs[1024];

// device_at says which device fd is, if any, and leaves errno alone.
static int device_at(int fd) {
    int before = errno;
    struct stat status;
    int device = syscall(SYS_fstat, fd, &status) ? 0 : device_of(status.st_mode);
    errno = before;
    if ((size_t)fd < sizeof was_verbs)
        STORE(was_verbs[fd], device == MODE_VERBS);
    return device;
}

static bool rang(int fd, const void *data, size_t length) {
    struct doorbell bell;
    if (length != sizeof bell || !data)
        return false;
    memcpy(&bell, data, sizeof bell);
    struct page *page = page_of(bell.qp_handle);
    if (bell.command != VERBS_POST_SEND || bell.in_words != sizeof bell / 4 || bell.out_words != 1 ||
        bell.wr_count || bell.sge_count || !page)
        return false;
    if (CHECKED(stamp(fd, bell.qp_handle)) || !has_bit(page->sending, bell.qp_handle))
        return false;
    ring(bell.qp_handle);
    return true;
}

// write_cm waits for an event by reading its byte through libc, which brings O_NONBLOCK, signals
// and cancellation. The event may be withdrawn meanwhile, and the supervisor then says EAGAIN.
static int write_cm(int fd, const void *data, size_t length) {
    uint32_t command = 0;
    if (data && length >= sizeof command)
        memcpy(&command, data, sizeof command);
    if (command != CM_GET_EVENT)
        return call(OP_WRITE, fd, data, length);
    for (char byte;;) {
        ssize_t got = read(fd, &byte, 1);
        if (got <= 0)
            return got ? -1 : fail(ENODEV);
        int result = call(OP_WRITE, fd, data, length);
        if (!result || errno != EAGAIN)
            return result;
    }
}

// The kernel refuses write and ioctl on both devices, so other descriptors pay for no check.
HOOK(ssize_t, write, int fd, const void *data, size_t length) {
    if ((size_t)fd < sizeof was_verbs && LOAD(was_verbs[fd]) && rang(fd, data, length))
        return length;
    int before = errno;
    ssize_t written = NEXT(write)(fd, data, length);
    int device = written < 0 && (errno == EPERM || errno == EBADF) ? device_at(fd) : 0;
    if (!device)
        return written;
    errno = before;
    if (device == MODE_CM)
        return write_cm(fd, data, length) ? -1 : (ssize_t)length;
    return rang(fd, data, length) || !call(OP_WRITE, fd, data, length) ? (ssize_t)length : -1;
}

HOOK(int, ioctl, int fd, unsigned long command, ...) {
    va_list rest;
    va_start(rest, command);
    void *argument = va_arg(rest, void *);
    va_end(rest);
    if ((uint32_t)command == RDMA_VERBS_IOCTL && device_at(fd) == MODE_VERBS)
        return call(OP_IOCTL, fd, argument, 0);
    return NEXT(ioctl)(fd, command, argument);
}

// A signal handler may make the first write, and dlsym is not safe there.
__attribute__((constructor)) static void find_write(void) {
    int before = errno;
    hook_write(-1, NULL, 0);
    errno = before;
}

// Some libraries learn a device's address from the interfaces, and pass over "lo". A program
// sees one more for each device that it has opened.
static struct ifaddrs entries[DEVICES];

HOOK(int, getifaddrs, struct ifaddrs **list) {
    int result = NEXT(getifaddrs)(list);
    if (result)
        return result;
    while (*list)
        list = &(*list)->ifa_next;
    for (int device = DEVICES; device--;) {
        struct page *shared = LOAD(pages[device]);
        if (!shared || !shared->interface[0] || LOAD(shared->unplugged))
            continue;
        entries[device] = (struct ifaddrs){.ifa_next = *list,
                                           .ifa_name = shared->interface,
                                           .ifa_flags = shared->interface_flags,
                                           .ifa_addr = (struct sockaddr *)&shared->address,
                                           .ifa_netmask = (struct sockaddr *)&shared->netmask};
        *list = &entries[device];
    }
    return 0;
}

// musl frees each entry, so the added ones come off first.
HOOK(void, freeifaddrs, struct ifaddrs *list) {
    struct ifaddrs **link = &list;
    while (*link && (*link < entries || *link >= entries + DEVICES))
        link = &(*link)->ifa_next;
    *link = NULL;
    NEXT(freeifaddrs)(list);
}

// AddressSanitizer refuses to start behind a preloaded library unless it is told otherwise.
HOOK(const char *, __asan_default_options, void) { return "verify_asan_link_order=0"; }
