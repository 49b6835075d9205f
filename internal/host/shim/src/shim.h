// The shim carries a program's RDMA system calls to the supervisor. Read its files in this order:
//
//   call.c, device.c           a call on a device file goes to the supervisor
//   poll.c, post.c             doorbells, polls and posts, which are too frequent for such calls
//   paths.c, netlink.c         the program finds the device in /sys, /dev and netlink
//   provider.c, extra_verbs.c  the way in to the rxe provider, and the verbs that it lacks
//   exec.c                     a program that cannot reach the device is reported
//   check_*.c                  only under --check: call stacks, digests and lost memory
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <netinet/in.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

// ---- The contract with the supervisor, mirrored in ../protocol.go and ../page.go ----

enum op {
    OP_OPEN_VERBS,
    OP_OPEN_CM,
    OP_OPEN_PAGE,
    OP_WRITE,
    OP_IOCTL,
    OP_REFRESH,
    OP_NOTE,
    OP_EXEC,
    OP_INSPECT,
    OP_LOSE
};

// A request opens a connection. The descriptor that it concerns travels with it.
struct request {
    uint32_t op, page;
    uint64_t guard, address, length;
    uint32_t device; // the number of the verbs device, if the call concerns one
    uint32_t site;   // under --check, the number of the call stack
};

// The supervisor answers with orders, of which ORDER_RETURN is the last.
enum order_kind {
    ORDER_RETURN,  // the call ends with errno `value`
    ORDER_INSTALL, // keep the attached descriptor, and store its number at `address`
    ORDER_LEND,    // send descriptor `value`
    ORDER_WATCH,   // hook the calls on the ibv_cq at `address`
};

struct order {
    uint32_t kind;
    int32_t value;
    uint64_t address;
};

// A note tells of something that has happened inside the program.
enum note_kind {
    NOTE_SEND_REFUSED,  // by the provider, with errno `value`; the request is at `address`
    NOTE_BATCH_REFUSED, // the same for ibv_wr_complete
    NOTE_RECV_REFUSED,
    NOTE_SRQ_REFUSED,
    NOTE_TIMESTAMPS, // a CQ wants them; the answer in `value` locates its ring
    NOTE_RECLAIM,    // a QP's completions may have been polled, which frees its send slots
    NOTE_FIND_RING,  // fill in a QP's entry of send_rings
    // The rest go by OP_INSPECT, to no one context.
    NOTE_STACK, // `handle` return addresses lie at `address`; the answer in `value` is their site
    NOTE_EXITING,
};

struct note {
    uint32_t kind, handle;
    uint64_t address, value;
};

// OP_LOSE tells of memory that has lost its pages. ../checks.go explains the members.
enum loss_kind { LOSS_FREED, LOSS_UNMAPPED, LOSS_REPLACED, LOSS_TRIMMED, LOSS_DETACHED };

struct loss {
    uint32_t kind, site;
    uint64_t block, start, end, newest_region;
};

// OP_EXEC tells of a program that is about to start. Each member is the address of a string, or 0.
struct launch {
    const char *name, *search, *preload; // the last two are PATH, if it counts, and the new LD_PRELOAD
};

// Permission bits that mark the two device files and their descriptors.
enum { MODE_VERBS = 01601, MODE_CM = 01602 };

// The handle of a QP or a CQ is its device's number times HANDLES, plus its place in the page.
enum { DEVICES = 32, HANDLES = 1 << 18 };

enum { MAX_INLINE = 1024, MAX_SPANS = 32 }; // of one request, as in package roce

enum { MARKS = 1 << 20, REGION_SHIFT = 20, MIDDLE_SHIFT = 4, MAX_DIGESTED = 16 << 20, CALLERS = 64 };

// The part of a page that only --check uses. ../checks.go explains the members.
struct checks {
    uint32_t holding, synchronous, async_read_at, writes, callers[CALLERS];
    uint64_t waiter, newest_region, send_rings[HANDLES];
    uint32_t armed_at[HANDLES], read_at[HANDLES];
    struct receive {
        uint64_t address, site;
    } receives[1 << 16];
    uint64_t regions[MARKS / 64], middles[MARKS / 64];
};

// A page is memory shared with one device, for calls too frequent for a connection.
struct page {
    uint32_t id;
    uint32_t may_yield;
    char interface[16]; // empty if a visible interface already holds the device's address
    uint32_t interface_flags;
    struct sockaddr_in6 address, netmask;
    uint32_t unplugged;              // whatever has the device's number now needs a new page
    uint32_t holds_slots;            // a send slot is free only once its completion has been polled
    _Alignas(128) uint32_t asleep;   // the engine will not look at the doorbells by itself
    uint32_t alarm;                  // a futex that wakes it
    _Alignas(128) uint32_t progress; // a futex that the engine bumps after completions
    uint32_t waiting;                // someone may be waiting on it
    _Alignas(128) uint64_t rung_top; // doorbells: a tree of bits, by QP handle
    uint64_t rung_middle[HANDLES / 64 / 64];
    _Alignas(4096) uint64_t rung[HANDLES / 64];
    uint64_t sending[HANDLES / 64];  // QPs that take sends; the others' doorbells are calls, which fail
    uint64_t flushing[HANDLES / 64]; // QPs whose receives need a doorbell too
    uint64_t holding[HANDLES / 64];  // QPs whose send slots wait for a poll, or for NOTE_RECLAIM after it
    uint32_t armed[HANDLES];         // by CQ handle
    struct checks checks;
};

enum { PURGED = 0x7fffffff }; // the status of a completion to skip, because its QP is gone
enum { ARMED_SOLICITED = 1, ARMED_ALL = 2 };

// ---- Shared between the shim's files ----

extern char folder[];               // the host's private folder
extern struct page *pages[DEVICES]; // each null until the program opens that device

int call(enum op op, int fd, const void *address, size_t length);
int open_device(const struct stat *stand_in, int flags);
void wake(uint32_t qp_handle); // sets a doorbell's bit, and wakes the engine
void ring(uint32_t qp_handle); // the same, and offers the engine the processor
void watch(void *cq);

// The files check_*.c are only in the library that --check preloads. CHECKED is a call into them.
#ifdef CHECK
#define CHECKED(call) (call)
#else
#define CHECKED(call) (0 ? (call) : (__typeof__(call))0)
#endif

// EACH_CHECKS repeats a statement for each device that the program has opened.
extern unsigned devices_opened; // one more than the highest number among them
#define EACH_CHECKS(name)                                                                                    \
    for (unsigned device = 0; device < LOAD(devices_opened); device++)                                       \
        for (struct checks *name = LOAD(pages[device]) ? &pages[device]->checks : NULL; name; name = NULL)

uint32_t site(void);
size_t peek(long thread, void *to, uintptr_t from, size_t length);
void watch_memory(unsigned device);
long watched_syscall(long number, long a, long b, long c, long d, long e, long f);
bool stamp(int fd, uint32_t qp_handle);
uint32_t note_posting(bool *delegated);
void note_calling(bool calling);
void note_idle(uint32_t cq_handle, uint32_t progress);
void note_arming(uint32_t cq_handle);
void note_receives(uint32_t qp_handle, const void *requests);
void note_shared_receives(const void *requests);
void note_cq_event(void *cq);
void note_async_event(void);

// The shim hooks libc's syscall, so its own system calls go straight to the kernel.
long kernel(long number, ...);
#define syscall(...) kernel(__VA_ARGS__)

#define LOAD(x) __atomic_load_n(&(x), __ATOMIC_SEQ_CST)
#define STORE(x, value) __atomic_store_n(&(x), value, __ATOMIC_SEQ_CST)

// HOOK defines the exported function `name`, whatever libc's headers make of that name.
#define HOOK(type, name, ...)                                                                                \
    static void *next_##name __attribute__((unused));                                                        \
    __attribute__((visibility("default"))) type hook_##name(__VA_ARGS__) __asm__(#name);                     \
    type hook_##name(__VA_ARGS__)

#define LIST(...) __VA_ARGS__

// THREAD marks a variable of each thread. This model needs no allocation at its first use.
#define THREAD __thread __attribute__((tls_model("initial-exec")))

// NEXT is the function that a hook hides.
#define NEXT(name) ((__typeof__(&hook_##name))find_next(&next_##name, #name))

static inline void *find_next(void **next, const char *name) {
    if (!LOAD(*next))
        STORE(*next, dlsym(RTLD_NEXT, name));
    return LOAD(*next);
}

static inline struct page *page_of(uint32_t handle) { return LOAD(pages[handle / HANDLES % DEVICES]); }

static inline bool has_bit(uint64_t *words, uint32_t handle) {
    return LOAD(words[handle % HANDLES / 64]) >> handle % 64 & 1;
}

// number_of returns the number of a verbs device, given the size of its stand-in or its descriptor.
static inline unsigned number_of(uint64_t size) { return size % DEVICES; }

static inline int fail(int error) {
    errno = error;
    return -1;
}

// device_of returns MODE_VERBS or MODE_CM if st_mode is that of a device file, or else 0.
static inline int device_of(mode_t mode) {
    int bits = mode & 07777;
    return (S_ISREG(mode) || S_ISFIFO(mode)) && (bits == MODE_VERBS || bits == MODE_CM) ? bits : 0;
}
