// The fast path: doorbells and the arming of CQs go through the page, and a program that polls
// an empty CQ shares its processor with the engine that would fill it.
#include "shim.h"

#include <linux/futex.h>
#include <poll.h>
#include <pthread.h>
#include <time.h>

// The parts of libibverbs' public structures that are used here. Its inline functions call
// through these tables, so their layout cannot change.
struct cq;
struct qp;

struct context {
    void *device, *ops_before[11];
    int (*poll_cq)(struct cq *, int count, void *completions);
    int (*req_notify_cq)(struct cq *, int solicited_only);
    void *ops_between[13];
    int (*post_recv)(struct qp *, void *requests, void *bad);
    void *ops_after[5];
    int cmd_fd, async_fd;
};

struct cq {
    struct context *context;
    void *channel, *cq_context;
    uint32_t handle, cqe;
    pthread_mutex_t mutex;
    pthread_cond_t cond;
    uint32_t events_completed[2];
    uint32_t comp_mask, status; // from here on, only in an extended CQ
    uint64_t wr_id;
    int (*start_poll)(struct cq *, void *attributes);
};

struct qp {
    void *pointers[6];
    uint32_t handle;
};

enum {
    POLLS_BEFORE_WAIT = 64,
    POLLS_BEFORE_CROWDED_WAIT = 16,
    POLLS_BEFORE_CHECK = 1024,
    WAIT_NS = 200 * 1000,
    SLOW_YIELD_NS = 500 * 1000,
    SHORTEST_CROWDED_NS = 250 * 1000,
    LONGEST_CROWDED_NS = 64 * 1000 * 1000,
};

static __thread __attribute__((tls_model("initial-exec"))) struct {
    unsigned empty_polls;
    bool streaming;        // it has rung since it last polled, so it is not yet waiting for an answer
    int64_t crowded_until; // a yield hands a whole time slice to a stranger until then
    int64_t crowded_for;   // and that pause grows while it keeps happening
} thread;

static struct context provider; // the functions that the hooks replaced
static int (*provider_start_poll)(struct cq *, void *);
static bool orphaned; // the supervisor is gone

static int64_t now(void) {
    struct timespec t;
    clock_gettime(CLOCK_MONOTONIC, &t);
    return t.tv_sec * 1000000000 + t.tv_nsec;
}

// yield offers the processor, unless that has lately proved costly.
static bool yield(void) {
    int64_t start = now();
    if (start < thread.crowded_until)
        return false;
    syscall(SYS_sched_yield);
    int64_t end = now();
    if (end - start > SLOW_YIELD_NS) {
        if (start > thread.crowded_until + SLOW_YIELD_NS)
            thread.crowded_for = SHORTEST_CROWDED_NS;
        else if (thread.crowded_for < LONGEST_CROWDED_NS)
            thread.crowded_for *= 4;
        thread.crowded_until = end + thread.crowded_for;
    }
    return true;
}

static void set_bit(uint64_t *words, uint32_t n) {
    __atomic_fetch_or(&words[n / 64], 1ul << n % 64, __ATOMIC_SEQ_CST);
}

void ring(uint32_t handle) {
    struct page *page = page_of(handle);
    handle %= HANDLES;
    set_bit(page->rung, handle);
    set_bit(page->rung_middle, handle / 64);
    set_bit(&page->rung_top, handle / 64 / 64);
    if (LOAD(page->asleep) && __atomic_exchange_n(&page->asleep, 0, __ATOMIC_SEQ_CST)) {
        __atomic_fetch_add(&page->alarm, 1, __ATOMIC_SEQ_CST);
        syscall(SYS_futex, &page->alarm, FUTEX_WAKE, 1);
    }
    thread.empty_polls = 0;
    if (page->may_yield && !thread.streaming)
        yield();
    thread.streaming = true;
}

// idle follows an empty poll, before which the page's progress was `seen`. It returns false if
// nothing will ever come: the supervisor holds the other end of the context's event pipe.
static bool idle(struct context *context, struct page *page, uint32_t seen) {
    int before = errno;
    unsigned polls = ++thread.empty_polls;
    if (polls % POLLS_BEFORE_CHECK == 0) {
        struct pollfd events = {.fd = context->async_fd};
        if (syscall(SYS_ppoll, &events, 1, &(struct timespec){0}, NULL, 0) == 1 && events.revents & POLLHUP)
            STORE(orphaned, true);
    }
    if (page->may_yield && polls % (yield() ? POLLS_BEFORE_WAIT : POLLS_BEFORE_CROWDED_WAIT) == 0) {
        STORE(page->waiting, 1);
        syscall(SYS_futex, &page->progress, FUTEX_WAIT, seen, &(struct timespec){.tv_nsec = WAIT_NS});
    }
    errno = before;
    return !LOAD(orphaned);
}

static int poll_cq(struct cq *cq, int count, void *completions) {
    struct page *page = page_of(cq->handle);
    uint32_t seen = LOAD(page->progress);
    thread.streaming = false;
    int found = provider.poll_cq(cq, count, completions);
    if (found)
        thread.empty_polls = 0;
    else if (!idle(cq->context, page, seen))
        return -EIO;
    return found;
}

static int start_poll(struct cq *cq, void *attributes) {
    struct page *page = page_of(cq->handle);
    uint32_t seen = LOAD(page->progress);
    thread.streaming = false;
    int result = provider_start_poll(cq, attributes);
    if (result != ENOENT)
        thread.empty_polls = 0;
    else if (!idle(cq->context, page, seen))
        return EIO;
    return result;
}

static int req_notify_cq(struct cq *cq, int solicited_only) {
    uint32_t how = solicited_only ? ARMED_SOLICITED : ARMED_ALL;
    __atomic_fetch_or(&page_of(cq->handle)->armed[cq->handle % HANDLES], how, __ATOMIC_SEQ_CST);
    return 0;
}

static int post_recv(struct qp *qp, void *requests, void *bad) {
    int result = provider.post_recv(qp, requests, bad);
    __atomic_thread_fence(__ATOMIC_SEQ_CST);
    if (has_bit(page_of(qp->handle)->flushing, qp->handle))
        ring(qp->handle);
    return result;
}

// REPLACE puts hook in slot. All contexts have one provider, so one saved function serves them.
#define REPLACE(slot, saved, hook)                                                                           \
    do {                                                                                                     \
        __typeof__(slot) found = LOAD(slot);                                                                 \
        if (found != hook && (!LOAD(saved) || LOAD(saved) == found)) {                                       \
            STORE(saved, found);                                                                             \
            STORE(slot, hook);                                                                               \
        }                                                                                                    \
    } while (0)

static bool same_library(void *a, void *b) {
    Dl_info of_a, of_b;
    return a && dladdr(a, &of_a) && dladdr(b, &of_b) && of_a.dli_fbase == of_b.dli_fbase;
}

void watch(void *address) {
    struct cq *cq = address;
    REPLACE(cq->context->poll_cq, provider.poll_cq, poll_cq);
    REPLACE(cq->context->req_notify_cq, provider.req_notify_cq, req_notify_cq);
    REPLACE(cq->context->post_recv, provider.post_recv, post_recv);
    if (same_library(cq->start_poll, provider.poll_cq))
        REPLACE(cq->start_poll, provider_start_poll, start_poll);
}
