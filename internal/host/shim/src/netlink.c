// RDMA netlink. The program gets a Unix socket that is connected to the supervisor, and that carries
// the same datagrams. Only its address gives it away, so these hooks mend the calls that deal in
// addresses. Sending needs no hook: a connected socket ignores the destination.
#include "shim.h"

#include <fcntl.h>
#include <linux/netlink.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>

enum { PORT_ID = 4791 }; // of every socket; the supervisor addresses its replies to it

// is_netlink leaves errno alone. The peer's name is the path that the supervisor bound, and a node of a
// cluster knows that folder by another path.
static bool is_netlink(int fd) {
    int before = errno;
    struct sockaddr_un peer = {0};
    socklen_t size = sizeof peer - 1;
    bool found = !syscall(SYS_getpeername, fd, &peer, &size) && peer.sun_family == AF_UNIX &&
                 strstr(peer.sun_path, "/softrdma-run-") && !strcmp(strrchr(peer.sun_path, '/'), "/nl");
    errno = before;
    return found;
}

// disguise replaces an address that a call has just stored, if fd stands in for a netlink socket.
// Room is what the caller had for the address. Only a Unix socket pays for the check.
static void disguise(int fd, void *address, socklen_t room, socklen_t *size, uint32_t port) {
    struct sockaddr_nl netlink = {.nl_family = AF_NETLINK, .nl_pid = port};
    if (room >= sizeof netlink && *size >= sizeof(sa_family_t) && *(sa_family_t *)address == AF_UNIX &&
        is_netlink(fd)) {
        memcpy(address, &netlink, sizeof netlink);
        *size = sizeof netlink;
    }
}

// If the supervisor cannot be reached, the libraries look in sysfs, as on a kernel without RDMA netlink.
HOOK(int, socket, int domain, int type, int protocol) {
    if (domain != AF_NETLINK || protocol != NETLINK_RDMA)
        return NEXT(socket)(domain, type, protocol);
    int kind = type & ~(SOCK_CLOEXEC | SOCK_NONBLOCK);
    if (kind != SOCK_RAW && kind != SOCK_DGRAM)
        return fail(ESOCKTNOSUPPORT);
    int fd = syscall(SYS_socket, AF_UNIX, SOCK_SEQPACKET | (type & SOCK_CLOEXEC), 0);
    if (fd < 0)
        return -1;
    struct sockaddr_un to = {.sun_family = AF_UNIX};
    strcpy(stpcpy(to.sun_path, folder), "/nl");
    if (TEMP_FAILURE_RETRY(syscall(SYS_connect, fd, &to, sizeof to))) {
        syscall(SYS_close, fd);
        return fail(EPROTONOSUPPORT);
    }
    if (type & SOCK_NONBLOCK)
        syscall(SYS_fcntl, fd, F_SETFL, O_NONBLOCK);
    return fd;
}

HOOK(int, bind, int fd, const struct sockaddr *address, socklen_t size) {
    int result = NEXT(bind)(fd, address, size);
    return result && errno == EINVAL && is_netlink(fd) ? 0 : result;
}

// Netlink's options only trim acknowledgements, or subscribe to notices of which none is sent.
HOOK(int, setsockopt, int fd, int level, int name, const void *value, socklen_t size) {
    return level == SOL_NETLINK && is_netlink(fd) ? 0 : NEXT(setsockopt)(fd, level, name, value, size);
}

HOOK(int, getsockname, int fd, struct sockaddr *address, socklen_t *size) {
    socklen_t room = address && size ? *size : 0;
    int result = NEXT(getsockname)(fd, address, size);
    if (!result)
        disguise(fd, address, room, size, PORT_ID);
    return result;
}

HOOK(ssize_t, recvmsg, int fd, struct msghdr *message, int flags) {
    socklen_t room = message && message->msg_name ? message->msg_namelen : 0;
    ssize_t result = NEXT(recvmsg)(fd, message, flags);
    if (result >= 0)
        disguise(fd, message->msg_name, room, &message->msg_namelen, 0);
    return result;
}

HOOK(ssize_t, recvfrom, int fd, void *data, size_t length, int flags, struct sockaddr *from,
     socklen_t *size) {
    socklen_t room = from && size ? *size : 0;
    ssize_t result = NEXT(recvfrom)(fd, data, length, flags, from, size);
    if (result >= 0)
        disguise(fd, from, room, size, 0);
    return result;
}

// A signal handler may be the first to receive, and dlsym is not safe there.
__attribute__((constructor)) static void find_receivers(void) {
    (void)NEXT(recvmsg);
    (void)NEXT(recvfrom);
}
