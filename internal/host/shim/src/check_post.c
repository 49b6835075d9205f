// Under --check: what must be recorded before a verb returns to the program.
#include "verbs.h"

#include <rdma/ib_user_verbs.h>
#include <rdma/rdma_user_rxe.h>
#include <string.h>

static THREAD uint32_t poster; // this thread's ID, once it has posted
static THREAD bool has_armed, posted_since_wait, takes_completions;
static bool someone_takes_completions;

static uint64_t mix(uint64_t sum, uint64_t word) {
    sum = (sum ^ word) * 0x9e3779b97f4a7c15;
    return sum << 29 | sum >> 35;
}

// digest is the same as in package check. It returns false if the buffer cannot be read.
static bool digest(const struct rxe_sge *spans, uint32_t count, __u64 *result) {
    static uint64_t large[8192]; // the thread's stack may be small, so one thread at a time borrows this
    static bool lent;
    bool borrowed = !__atomic_exchange_n(&lent, true, __ATOMIC_ACQUIRE), readable = true;
    uint64_t sum[4] = {0}, small[256], *words = borrowed ? large : small;
    size_t room = borrowed ? sizeof large : sizeof small;
    for (const struct rxe_sge *s = spans; s < spans + count; s++) {
        size_t end = s->length < MAX_DIGESTED ? s->length : MAX_DIGESTED;
        for (size_t at = 0, n; readable && at < end; at += n) {
            n = end - at < room ? end - at : room;
            memset(&words[(n - 1) / sizeof sum * 4], 0, sizeof sum);
            readable = peek(poster, words, s->addr + at, n) == n;
            for (uint64_t *w = words; w < words + (n + 7) / 8; w += 4)
                for (int lane = 0; lane < 4; lane++)
                    sum[lane] = mix(sum[lane], w[lane]);
        }
    }
    if (borrowed)
        __atomic_store_n(&lent, false, __ATOMIC_RELEASE);
    *result = mix(mix(mix(mix(0, sum[0]), sum[1]), sum[2]), sum[3]);
    return readable;
}

// stamp follows the provider's post. It writes each new request's site, thread and digest into fields of
// its slot that the kernel would use, and only then lets the supervisor have the request. It returns
// true if the supervisor must take the request before the post returns.
bool stamp(int fd, uint32_t handle) {
    struct checks *checks = &page_of(handle)->checks;
    uint64_t *address = &checks->send_rings[handle % HANDLES];
    int before = errno;
    poster = syscall(SYS_gettid);
    posted_since_wait = true;
    if (!LOAD(*address))
        call(OP_NOTE, fd, &(struct note){NOTE_FIND_RING, handle}, sizeof(struct note));
    struct rxe_queue_buf *ring = (void *)(LOAD(*address) & ~1ul);
    if (ring) {
        uint32_t *stamped = &ring->pad_1[0], *lock = &ring->pad_1[1], here = site();
        while (__atomic_exchange_n(lock, 1, __ATOMIC_ACQUIRE))
            syscall(SYS_sched_yield);
        uint32_t i = LOAD(*stamped),
                 room = ((1 << ring->log2_elem_size) - sizeof(struct rxe_send_wqe)) / sizeof(struct rxe_sge);
        for (uint32_t end = LOAD(ring->producer_index); i != end; i = (i + 1) & ring->index_mask) {
            struct rxe_send_wqe *slot = (void *)(ring->data + (i << ring->log2_elem_size));
            bool sends = slot->wr.opcode < IBV_WR_RDMA_READ || slot->wr.opcode == IBV_WR_SEND_WITH_INV;
            slot->mask = here;
            slot->ack_length = poster;
            slot->has_rd_atomic = !takes_completions && LOAD(someone_takes_completions);
            slot->last_psn = LOAD(checks->writes);
            slot->first_psn = sends && !(slot->wr.send_flags & IBV_SEND_INLINE) &&
                              slot->dma.num_sge <= room &&
                              digest(slot->dma.sge, slot->dma.num_sge, &slot->iova);
        }
        STORE(*stamped, i);
        __atomic_store_n(lock, 0, __ATOMIC_RELEASE);
    }
    errno = before;
    return !ring || LOAD(checks->synchronous);
}

// ---- A thread that posts and then waits has done all that it could do to its buffers ----

static void tell_of_wait(unsigned device, bool asleep, uint32_t progress) {
    STORE(pages[device]->checks.waiter, (uint64_t)asleep << 63 | (uint64_t)poster << 32 | progress);
    wake(device * HANDLES); // no QP has this handle
}

// The thread's latest post may not be held yet, and waiting until it is would cost a turn of the scheduler.
static bool awaits_hold(struct checks *checks) {
    return posted_since_wait || (poster && LOAD(checks->holding));
}

static void note_taker(void) {
    if (!takes_completions)
        STORE(someone_takes_completions, takes_completions = true);
}

void note_idle(uint32_t cq_handle, uint32_t progress) {
    note_taker();
    if (awaits_hold(&page_of(cq_handle)->checks))
        tell_of_wait(cq_handle / HANDLES % DEVICES, false, progress);
    posted_since_wait = false;
}

// A sleep counts as a wait only in a thread that arms CQs.
static void note_sleep(bool sleeps) {
    if (!sleeps || !has_armed)
        return;
    int before = errno;
    EACH_CHECKS(checks) {
        if (awaits_hold(checks))
            tell_of_wait(device, true, LOAD(pages[device]->progress));
    }
    posted_since_wait = false;
    errno = before;
}

#define SLEEP(type, name, sleeps, parameters, ...)                                                           \
    HOOK(type, name, LIST parameters) { return note_sleep(sleeps), NEXT(name)(__VA_ARGS__); }

// clang-format off
SLEEP(ssize_t, read, size == sizeof(struct ib_uverbs_comp_event_desc), (int fd, void *to, size_t size), fd, to, size)
SLEEP(int, poll, count && ms, (void *fds, unsigned long count, int ms), fds, count, ms)
SLEEP(int, epoll_wait, ms, (int fd, void *events, int room, int ms), fd, events, room, ms)
// clang-format on

// A signal handler may make the first of these calls, and dlsym is not safe there.
__attribute__((constructor)) static void find_sleeps(void) { (void)NEXT(read), (void)NEXT(poll); }

// The time that a thread spends in a call to the supervisor does not count against its hold.
void note_calling(bool calling) {
    if (poster)
        EACH_CHECKS(checks) { STORE(checks->callers[poster % CALLERS], calling ? poster : 0); }
}

// ---- The call stacks of the other verbs ----

void note_arming(uint32_t cq_handle) {
    has_armed = true;
    page_of(cq_handle)->checks.armed_at[cq_handle % HANDLES] = site();
}

void note_receives(uint32_t qp_handle, const void *requests) {
    struct page *page = page_of(qp_handle);
    for (const struct ibv_recv_wr *r = requests; page && r; r = r->next)
        for (int i = 0; i < r->num_sge && i < 32; i++)
            page->checks.receives[r->sg_list[i].addr * 0x9e3779b97f4a7c15 >> 48] =
                (struct receive){r->sg_list[i].addr, site()};
}

void note_cq_event(void *cq) {
    note_taker();
    uint32_t handle = ((struct ibv_cq *)cq)->handle;
    page_of(handle)->checks.read_at[handle % HANDLES] = site();
}

void note_async_event(void) {
    EACH_CHECKS(checks) { checks->async_read_at = site(); }
}

// Without --check, a request that is posted just before exit would usually have left.
__attribute__((destructor)) static void finish(void) {
    bool waiting = false;
    EACH_CHECKS(checks) { waiting |= LOAD(checks->holding) || LOAD(pages[device]->rung_top); }
    if (waiting)
        call(OP_INSPECT, -1, &(struct note){NOTE_EXITING}, sizeof(struct note));
}
