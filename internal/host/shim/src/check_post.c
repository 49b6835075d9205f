// Under --check: what must be recorded before a verb returns to the program.
#include "verbs.h"

#include <rdma/rdma_user_rxe.h>
#include <string.h>

static uint64_t mix(uint64_t sum, uint64_t word) {
    sum = (sum ^ word) * 0x9e3779b97f4a7c15;
    return sum << 29 | sum >> 35;
}

// digest is the same as in package check. It returns false if the buffer cannot be read.
static bool digest(long thread, const struct rxe_sge *spans, uint32_t count, __u64 *result) {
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
            readable = peek(thread, words, s->addr + at, n) == n;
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
    bool delegated;
    uint32_t poster = note_posting(&delegated);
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
            slot->has_rd_atomic = delegated;
            slot->last_psn = LOAD(checks->writes);
            slot->first_psn = sends && !(slot->wr.send_flags & IBV_SEND_INLINE) &&
                              slot->dma.num_sge <= room &&
                              digest(poster, slot->dma.sge, slot->dma.num_sge, &slot->iova);
        }
        STORE(*stamped, i);
        __atomic_store_n(lock, 0, __ATOMIC_RELEASE);
    }
    errno = before;
    return !ring || LOAD(checks->synchronous);
}

// ---- The call stacks of the other verbs ----

static void record_receives(struct checks *checks, const struct ibv_recv_wr *requests) {
    for (const struct ibv_recv_wr *r = requests; r; r = r->next)
        for (int i = 0; i < r->num_sge && i < MAX_SPANS; i++)
            checks->receives[r->sg_list[i].addr * 0x9e3779b97f4a7c15 >> 48] =
                (struct receive){r->sg_list[i].addr, site()};
}

void note_receives(uint32_t qp_handle, const void *requests) {
    struct page *page = page_of(qp_handle);
    if (page)
        record_receives(&page->checks, requests);
}

// An SRQ's handle does not say which device has the SRQ.
void note_shared_receives(const void *requests) {
    EACH_CHECKS(checks) { record_receives(checks, requests); }
}

void note_async_event(void) {
    EACH_CHECKS(checks) { checks->async_read_at = site(); }
}
