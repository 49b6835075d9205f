// Under --check: what must be recorded before a verb returns to the program.
#include "verbs.h"

#include <rdma/rdma_user_rxe.h>
#include <string.h>

static THREAD bool has_posted;

static uint64_t mix(uint64_t sum, uint64_t word) {
    sum = (sum ^ word) * 0x9e3779b97f4a7c15;
    return sum << 29 | sum >> 35;
}

// digest is the same as in package check. It returns false if the buffer cannot be read.
static bool digest(long thread, const struct rxe_sge *spans, uint32_t count, __u64 *result) {
    uint64_t sum[4] = {0}, words[2048];
    for (const struct rxe_sge *s = spans; s < spans + count; s++) {
        for (size_t at = 0, end = s->length < MAX_DIGESTED ? s->length : MAX_DIGESTED, n; at < end; at += n) {
            n = end - at < sizeof words ? end - at : sizeof words;
            memset(&words[(n - 1) / sizeof sum * 4], 0, sizeof sum);
            if (peek(thread, words, s->addr + at, n) != n)
                return false;
            for (uint64_t *w = words; w < words + (n + 7) / 8; w += 4)
                for (int lane = 0; lane < 4; lane++)
                    sum[lane] = mix(sum[lane], w[lane]);
        }
    }
    *result = mix(mix(mix(mix(0, sum[0]), sum[1]), sum[2]), sum[3]);
    return true;
}

// stamp follows the provider's post. It writes each new request's site and digest into fields of
// its slot that the kernel would use, and only then lets the supervisor have the request. It returns
// true if the supervisor must take the request before the post returns.
bool stamp(int fd, uint32_t handle) {
    struct checks *checks = &page_of(handle)->checks;
    uint64_t *address = &checks->send_rings[handle % HANDLES];
    int before = errno;
    long thread = checks->poster = syscall(SYS_gettid);
    has_posted = true;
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
            slot->last_psn = LOAD(checks->writes);
            slot->first_psn = sends && !(slot->wr.send_flags & IBV_SEND_INLINE) &&
                              slot->dma.num_sge <= room &&
                              digest(thread, slot->dma.sge, slot->dma.num_sge, &slot->iova);
        }
        STORE(*stamped, i);
        __atomic_store_n(lock, 0, __ATOMIC_RELEASE);
    }
    errno = before;
    return !ring || LOAD(checks->synchronous);
}

// A thread that posts and then finds a CQ empty has done all that it could do to its buffers.
void note_idle(uint32_t cq_handle, uint32_t progress) {
    struct checks *checks = &page_of(cq_handle)->checks;
    if (has_posted && LOAD(checks->holding)) {
        STORE(checks->idle, 1ul << 32 | progress);
        wake(cq_handle - cq_handle % HANDLES); // no QP has this handle
    }
}

void note_arming(uint32_t cq_handle) { page_of(cq_handle)->checks.armed_at[cq_handle % HANDLES] = site(); }

void note_receives(uint32_t qp_handle, const void *requests) {
    struct page *page = page_of(qp_handle);
    for (const struct ibv_recv_wr *r = requests; page && r; r = r->next)
        for (int i = 0; i < r->num_sge && i < 32; i++)
            page->checks.receives[r->sg_list[i].addr * 0x9e3779b97f4a7c15 >> 48] =
                (struct receive){r->sg_list[i].addr, site()};
}

void note_cq_event(void *cq) {
    uint32_t handle = ((struct ibv_cq *)cq)->handle;
    page_of(handle)->checks.read_at[handle % HANDLES] = site();
}

void note_async_event(void) {
    for (int device = 0; device < DEVICES; device++)
        if (pages[device])
            pages[device]->checks.async_read_at = site();
}

// Without --check, a request that is posted just before exit would usually have left.
__attribute__((destructor)) static void finish(void) {
    bool waiting = false;
    for (int device = 0; device < DEVICES; device++)
        waiting |= pages[device] && (LOAD(pages[device]->checks.holding) || LOAD(pages[device]->rung_top));
    if (waiting)
        call(OP_INSPECT, -1, &(struct note){NOTE_EXITING}, sizeof(struct note));
}
