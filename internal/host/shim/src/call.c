// Calls to the supervisor. Each has a connection of its own, so threads and forks need no care.
// They use bare system calls, at which a thread cannot be cancelled.
#include "shim.h"

#include <fcntl.h>
#include <sched.h>
#include <signal.h>
#include <stdarg.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/un.h>

// The supervisor writes the folder's name over this text in each run's copy of the library.
char folder[96] = "@SOFTRDMA_FOLDER@";
__attribute__((used)) static const char source_digest[] = SOURCE_DIGEST;

struct page *pages[DEVICES];

long kernel(long number, ...) {
    va_list rest;
    va_start(rest, number);
    long a[6], result;
    for (int i = 0; i < 6; i++)
        a[i] = va_arg(rest, long);
    va_end(rest);
    // clang-format off
#ifdef __x86_64__
    register long r10 __asm__("r10") = a[3], r8 __asm__("r8") = a[4], r9 __asm__("r9") = a[5];
    __asm__ volatile("syscall" : "=a"(result) : "0"(number), "D"(a[0]), "S"(a[1]), "d"(a[2]), "r"(r10), "r"(r8), "r"(r9)
                     : "rcx", "r11", "memory");
#else
    register long x8 __asm__("x8") = number, x0 __asm__("x0") = a[0], x1 __asm__("x1") = a[1], x2 __asm__("x2") = a[2],
                  x3 __asm__("x3") = a[3], x4 __asm__("x4") = a[4], x5 __asm__("x5") = a[5];
    __asm__ volatile("svc 0" : "+r"(x0) : "r"(x8), "r"(x1), "r"(x2), "r"(x3), "r"(x4), "r"(x5) : "memory");
    result = x0;
#endif
    // clang-format on
    return result < 0 && result > -4096 ? fail(-result) : result;
}

// guard returns the address of a page that only this process image has: it lies at a random
// place, and neither fork nor exec keeps it. The supervisor starts every access to the process's
// memory there, so an access that comes too late fails before it touches a stranger.
static uint64_t guard(void) {
    enum { PID_BITS = 22, PAGE_BITS = 12 };
    static uint64_t known; // the page's number and its owner, in one word so that threads agree
    uint64_t pid = syscall(SYS_getpid), seen = LOAD(known), random = 0;
    if (seen % (1 << PID_BITS) != pid) {
        syscall(SYS_getrandom, &random, sizeof random, 0);
        uint64_t hint = 1ul << 45 | (random >> 19 & ~0xfffful);
        long made =
            syscall(SYS_mmap, hint, 1ul, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0ul);
        if (made == -1)
            return 0;
        syscall(SYS_madvise, made, 1ul, MADV_DONTFORK);
        __sync_bool_compare_and_swap(&known, seen, (uint64_t)made >> PAGE_BITS << PID_BITS | pid);
    }
    return LOAD(known) >> PID_BITS << PAGE_BITS;
}

union rights {
    struct cmsghdr header;
    char space[CMSG_SPACE(sizeof(int))];
};

// transmit sends one message, and with it fd unless that is negative.
static bool transmit(int connection, void *data, size_t length, int fd) {
    union rights rights = {{CMSG_LEN(sizeof fd), SOL_SOCKET, SCM_RIGHTS}};
    memcpy(CMSG_DATA(&rights.header), &fd, sizeof fd);
    struct msghdr message = {.msg_iov = &(struct iovec){data, length},
                             .msg_iovlen = 1,
                             .msg_control = &rights,
                             .msg_controllen = fd < 0 ? 0 : sizeof rights};
    return TEMP_FAILURE_RETRY(syscall(SYS_sendmsg, connection, &message, MSG_NOSIGNAL)) >= 0;
}

// receive reads one order, and sets fd to the descriptor that came with it, or to -1.
static bool receive(int connection, struct order *order, int *fd) {
    union rights rights;
    struct msghdr message = {.msg_iov = &(struct iovec){order, sizeof *order},
                             .msg_iovlen = 1,
                             .msg_control = &rights,
                             .msg_controllen = sizeof rights};
    if (TEMP_FAILURE_RETRY(syscall(SYS_recvmsg, connection, &message, MSG_CMSG_CLOEXEC)) != sizeof *order)
        return false;
    *fd = -1;
    if (message.msg_controllen >= CMSG_LEN(sizeof *fd))
        memcpy(fd, CMSG_DATA(&rights.header), sizeof *fd);
    return true;
}

// converse makes a request and obeys the answer. It returns an errno.
static int converse(int connection, struct request *request, int fd) {
    struct sockaddr_un to = {.sun_family = AF_UNIX};
    strcpy(stpcpy(to.sun_path, folder), "/shim");
    if (TEMP_FAILURE_RETRY(syscall(SYS_connect, connection, &to, sizeof to)) ||
        !transmit(connection, request, sizeof *request, fd))
        return ENODEV;
    for (struct order order; receive(connection, &order, &fd);) {
        switch (order.kind) {
        case ORDER_RETURN:
            return order.value;
        case ORDER_INSTALL:
            if (fd < 0)
                return EMFILE;
            memcpy((void *)order.address, &fd, sizeof fd);
            break;
        case ORDER_LEND:
            // If the descriptor is not open, the supervisor chooses the errno.
            if (!transmit(connection, "", 1, order.value) && !transmit(connection, "", 1, -1))
                return EBADF;
            break;
        case ORDER_WATCH:
            watch((void *)order.address);
            break;
        }
    }
    return ENODEV;
}

struct errand {
    struct request request;
    int fd, error;
};

// run_errand returns false if there is no descriptor for a connection.
static bool run_errand(struct errand *errand) {
    int connection = syscall(SYS_socket, AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0);
    if (connection < 0) {
        errand->error = errno;
        return false;
    }
    errand->error = converse(connection, &errand->request, errand->fd);
    syscall(SYS_close, connection);
    return true;
}

static int deputy(void *argument) {
    struct errand *errand = argument;
    syscall(SYS_close, errand->fd == STDERR_FILENO ? STDOUT_FILENO : STDERR_FILENO);
    return run_errand(errand);
}

// delegate serves a process that has no descriptor to spare, which on Linux would not need one.
// While the caller waits, a thread with its own copy of the descriptor table frees a place there.
__attribute__((noinline)) static void delegate(struct errand *errand) {
    _Alignas(16) char stack[16 << 10];
    uint64_t all = -1, before;
    syscall(SYS_rt_sigprocmask, SIG_SETMASK, &all, &before, sizeof all);
    clone(deputy, stack + sizeof stack, CLONE_VM | CLONE_FS | CLONE_SIGHAND | CLONE_THREAD | CLONE_VFORK,
          errand);
    syscall(SYS_rt_sigprocmask, SIG_SETMASK, &before, NULL, sizeof before);
}

static int call_device(unsigned device, enum op op, int fd, const void *address, size_t length) {
    int before = errno;
    struct page *shared = LOAD(pages[device]);
    // A child of vfork shares its parent's variables, so it must not make a guard.
    uint64_t mapped = op == OP_EXEC ? (uintptr_t)address : guard();
    uint32_t here = op == OP_WRITE || op == OP_IOCTL ? CHECKED(site()) : 0;
    struct errand errand = {{op, shared ? shared->id : 0, mapped, (uintptr_t)address, length, device, here},
                            fd};
    CHECKED(note_calling(true));
    if (!run_errand(&errand) && errand.error == EMFILE)
        delegate(&errand);
    CHECKED(note_calling(false));
    errno = errand.error ? errand.error : before;
    return errand.error ? -1 : 0;
}

// call returns 0 with errno as it was, or -1.
int call(enum op op, int fd, const void *address, size_t length) {
    struct stat status;
    bool known = fd >= 0 && !syscall(SYS_fstat, fd, &status);
    return call_device(known ? number_of(status.st_size) : 0, op, fd, address, length);
}

// map_page gives the process its page for a device. The mapping alone keeps the page alive, and forks
// share it. The page of an unplugged device stays mapped, since another thread may be using it.
static int map_page(unsigned device) {
    struct page *old = LOAD(pages[device]);
    if (old && !LOAD(old->unplugged))
        return 0;
    int fd = -1;
    if (call_device(device, OP_OPEN_PAGE, -1, &fd, sizeof fd))
        return -1;
    long made = syscall(SYS_mmap, 0, sizeof *old, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    syscall(SYS_close, fd);
    if (made == -1)
        return -1;
    if (!__atomic_compare_exchange_n(&pages[device], &old, (struct page *)made, false, __ATOMIC_SEQ_CST,
                                     __ATOMIC_SEQ_CST))
        syscall(SYS_munmap, made, sizeof *old); // another thread was first
    CHECKED(watch_memory(device));
    return 0;
}

int open_device(const struct stat *stand_in, int flags) {
    int fd = -1, mode = device_of(stand_in->st_mode);
    unsigned device = number_of(stand_in->st_size);
    if (mode == MODE_VERBS && map_page(device))
        return -1;
    if (call_device(device, mode == MODE_VERBS ? OP_OPEN_VERBS : OP_OPEN_CM, -1, &fd, sizeof fd))
        return -1;
    if (!(flags & O_CLOEXEC))
        syscall(SYS_fcntl, fd, F_SETFD, 0);
    if (flags & O_NONBLOCK)
        syscall(SYS_fcntl, fd, F_SETFL, O_NONBLOCK | O_APPEND);
    return fd;
}
