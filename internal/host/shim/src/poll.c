// The fast path: doorbells and the arming of CQs go through the page, and a program that polls
// an empty CQ shares its processor with the engine that would fill it.
#include "verbs.h"

#include <linux/futex.h>
#include <poll.h>
#include <time.h>

enum {
    // A library polls its CQs in turn, and the next may hold a completion. So the first empty polls seldom yield.
    EAGER_POLLS = 64,
    EAGER_POLLS_BEFORE_YIELD = 8,
    POLLS_BEFORE_WAIT = 64,
    POLLS_BEFORE_CROWDED_WAIT = 16,
    POLLS_BEFORE_CHECK = 1024,
    WAIT_NS = 200 * 1000,
    SLOW_YIELD_NS = 500 * 1000,
    SHORTEST_CROWDED_NS = 250 * 1000,
    LONGEST_CROWDED_NS = 64 * 1000 * 1000,
};

static THREAD struct {
    unsigned empty_polls;
    bool streaming;        // it has rung since it last polled, so it is not yet waiting for an answer
    int64_t crowded_until; // a yield hands a whole time slice to a stranger until then
    int64_t crowded_for;   // and that pause grows while it keeps happening
} thread;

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

void wake(uint32_t handle) {
    struct page *page = page_of(handle);
    handle %= HANDLES;
    set_bit(page->rung, handle);
    set_bit(page->rung_middle, handle / 64);
    set_bit(&page->rung_top, handle / 64 / 64);
    if (LOAD(page->asleep) && __atomic_exchange_n(&page->asleep, 0, __ATOMIC_SEQ_CST)) {
        __atomic_fetch_add(&page->alarm, 1, __ATOMIC_SEQ_CST);
        syscall(SYS_futex, &page->alarm, FUTEX_WAKE, 1);
    }
}

void ring(uint32_t handle) {
    wake(handle);
    thread.empty_polls = 0;
    // Under --check the request is held until the thread waits, so the engine has nothing to do yet.
    if (page_of(handle)->may_yield && !thread.streaming && !CHECKED(true))
        yield();
    thread.streaming = true;
}

// idle follows an empty poll, before which the page's progress was `seen`. It returns false if
// nothing will ever come: the supervisor holds the other end of the context's event pipe.
static bool idle(struct ibv_context *context, uint32_t cq_handle, uint32_t seen) {
    int before = errno;
    struct page *page = page_of(cq_handle);
    CHECKED(note_idle(cq_handle, seen));
    unsigned polls = ++thread.empty_polls;
    if (polls % POLLS_BEFORE_CHECK == 0) {
        struct pollfd events = {.fd = context->async_fd};
        if (syscall(SYS_ppoll, &events, 1, &(struct timespec){0}, NULL, 0) == 1 && events.revents & POLLHUP)
            STORE(orphaned, true);
    }
    if (page->may_yield && polls <= EAGER_POLLS) {
        if (polls % EAGER_POLLS_BEFORE_YIELD == 0)
            yield();
    } else if (page->may_yield && polls % (yield() ? POLLS_BEFORE_WAIT : POLLS_BEFORE_CROWDED_WAIT) == 0) {
        STORE(page->waiting, 1);
        syscall(SYS_futex, &page->progress, FUTEX_WAIT, seen, &(struct timespec){.tv_nsec = WAIT_NS});
    }
    errno = before;
    return !LOAD(orphaned);
}

// poll_live is the provider's poll, less the completions that the supervisor has purged.
static int poll_live(struct ibv_cq *cq, int count, struct ibv_wc *completions) {
    for (int kept = 0;;) {
        int found = provider.ops.poll_cq(cq, count - kept, completions + kept), end = kept + found;
        for (int i = kept; i < end; i++)
            if (completions[i].status != (enum ibv_wc_status)PURGED && kept++ != i)
                completions[kept - 1] = completions[i];
        if (kept >= end)
            return kept ?: found;
    }
}

static int poll_cq(struct ibv_cq *cq, int count, struct ibv_wc *completions) {
    struct page *page = page_of(cq->handle);
    uint32_t seen = LOAD(page->progress);
    thread.streaming = false;
    int found = poll_live(cq, count, completions);
    if (found)
        thread.empty_polls = 0;
    else if (!idle(cq->context, cq->handle, seen))
        return -EIO;
    return found;
}

static int req_notify_cq(struct ibv_cq *cq, int solicited_only) {
    CHECKED(note_arming(cq->handle));
    uint32_t how = solicited_only ? ARMED_SOLICITED : ARMED_ALL;
    __atomic_fetch_or(&page_of(cq->handle)->armed[cq->handle % HANDLES], how, __ATOMIC_SEQ_CST);
    return 0;
}

// ---- The extended CQ ----
//
// The provider's next_poll is never called. At the end of the queue it skips an entry before
// rdma-core 55, and in later versions gives up a lock that end_poll gives up again. So each completion
// is a start_poll and an end_poll of the provider's, under a lock in the CQ's unused comp_mask.

enum { LOCKED = 1, OPEN = 2 };

static int open_entry(struct ibv_cq_ex *cq, struct ibv_poll_cq_attr *attributes) {
    int result;
    while (!(result = provider.cq.start_poll(cq, attributes)) && cq->status == (enum ibv_wc_status)PURGED)
        provider.cq.end_poll(cq);
    __atomic_store_n(&cq->comp_mask, result ? LOCKED : LOCKED | OPEN, __ATOMIC_RELAXED);
    return result;
}

static void close_entry(struct ibv_cq_ex *cq) {
    if (LOAD(cq->comp_mask) != LOCKED)
        provider.cq.end_poll(cq);
}

static int next_poll(struct ibv_cq_ex *cq) {
    close_entry(cq);
    return open_entry(cq, &(struct ibv_poll_cq_attr){0});
}

static void end_poll(struct ibv_cq_ex *cq) {
    close_entry(cq);
    __atomic_store_n(&cq->comp_mask, 0, __ATOMIC_RELEASE);
}

static int start_poll(struct ibv_cq_ex *cq, struct ibv_poll_cq_attr *attributes) {
    struct page *page = page_of(cq->handle);
    uint32_t seen = LOAD(page->progress);
    thread.streaming = false;
    while (!__sync_bool_compare_and_swap(&cq->comp_mask, 0, LOCKED))
        syscall(SYS_sched_yield);
    int result = open_entry(cq, attributes);
    if (result)
        end_poll(cq);
    if (result != ENOENT)
        thread.empty_polls = 0;
    else if (!idle(cq->context, cq->handle, seen))
        return EIO;
    return result;
}

void hook_extended_cq(struct ibv_cq_ex *cq) {
    REPLACE(cq->end_poll, provider.cq.end_poll, end_poll);
    REPLACE(cq->next_poll, provider.cq.next_poll, next_poll);
    REPLACE(cq->start_poll, provider.cq.start_poll, start_poll);
}

void hook_polls(struct ibv_context_ops *ops) {
    REPLACE(ops->poll_cq, provider.ops.poll_cq, poll_cq);
    REPLACE(ops->req_notify_cq, provider.ops.req_notify_cq, req_notify_cq);
}
