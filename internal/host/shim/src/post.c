// Posting: the provider's faults are mended, and the supervisor hears of each request that it refuses.
#include "verbs.h"

#include <string.h>

// refused passes on the provider's result. A program may retry a full queue without pause, so a
// thread tells of the same full queue only once.
static int refused(int error, enum note_kind kind, struct ibv_context *context, uint32_t handle,
                   void *request) {
    static THREAD struct note last;
    if (error && (error == EINVAL || kind != last.kind || handle != last.handle || last.value == EINVAL)) {
        int before = errno;
        last = (struct note){kind, handle, (uintptr_t)request, error};
        call(OP_NOTE, context->cmd_fd, &last, sizeof last);
        errno = before;
    }
    return error;
}

// Before rdma-core 65 the provider adds up lengths in 32 bits, and may then copy gigabytes inline.
static bool wraps(struct ibv_send_wr *request) {
    uint64_t total = 0;
    for (int i = 0; request->send_flags & IBV_SEND_INLINE && i < request->num_sge; i++)
        total += request->sg_list[i].length;
    return total > UINT32_MAX;
}

// reclaim has the supervisor free the send slots whose completions the program has polled.
static void reclaim(struct ibv_qp *qp) {
    if (has_bit(page_of(qp->handle)->holding, qp->handle)) {
        int before = errno;
        struct note note = {NOTE_RECLAIM, qp->handle};
        call(OP_NOTE, qp->context->cmd_fd, &note, sizeof note);
        errno = before;
    }
}

static int post_send(struct ibv_qp *qp, struct ibv_send_wr *requests, struct ibv_send_wr **bad) {
    struct ibv_send_wr **link = &requests;
    while (*link && !wraps(*link))
        link = &(*link)->next;
    struct ibv_send_wr *huge = bad ? *link : NULL;
    if (huge)
        *link = NULL;
    int error = requests || !huge ? provider.ops.post_send(qp, requests, bad) : 0;
    if (error == ENOMEM && bad && *bad && page_of(qp->handle)->holds_slots) {
        reclaim(qp);
        error = provider.ops.post_send(qp, *bad, bad);
    }
    if (huge) {
        *link = huge;
        if (!error)
            error = EINVAL, *bad = huge;
    }
    // With no bad request, it is the doorbell that failed, and the supervisor has said why.
    return error && bad && *bad ? refused(error, NOTE_SEND_REFUSED, qp->context, qp->handle, *bad) : error;
}

static int post_recv(struct ibv_qp *qp, struct ibv_recv_wr *requests, struct ibv_recv_wr **bad) {
    CHECKED(note_receives(qp->handle, requests));
    int error = provider.ops.post_recv(qp, requests, bad);
    __atomic_thread_fence(__ATOMIC_SEQ_CST);
    if (has_bit(page_of(qp->handle)->flushing, qp->handle))
        ring(qp->handle);
    if (error && bad && !*bad)
        *bad = requests; // the provider names none if it refuses the whole list
    return refused(error, NOTE_RECV_REFUSED, qp->context, qp->handle, error && bad ? *bad : NULL);
}

static int post_srq_recv(struct ibv_srq *srq, struct ibv_recv_wr *requests, struct ibv_recv_wr **bad) {
    CHECKED(note_shared_receives(requests));
    int error = provider.ops.post_srq_recv(srq, requests, bad);
    return refused(error, NOTE_SRQ_REFUSED, srq->context, srq->handle, error ? *bad : NULL);
}

// A bind of no region withdraws a window, and the provider follows the null pointer.
static int bind_mw(struct ibv_qp *qp, struct ibv_mw *window, struct ibv_mw_bind *bind) {
    struct ibv_mw_bind whole = *bind;
    whole.bind_info.mr = bind->bind_info.mr ?: &(struct ibv_mr){0};
    struct ibv_send_wr request = {.opcode = IBV_WR_BIND_MW, .bind_mw.bind_info = whole.bind_info};
    reclaim(qp);
    int error = provider.ops.bind_mw(qp, window, &whole);
    return refused(error, NOTE_SEND_REFUSED, qp->context, qp->handle, &request);
}

void hook_posts(struct ibv_context_ops *ops) {
    REPLACE(ops->post_send, provider.ops.post_send, post_send);
    REPLACE(ops->post_recv, provider.ops.post_recv, post_recv);
    REPLACE(ops->post_srq_recv, provider.ops.post_srq_recv, post_srq_recv);
    REPLACE(ops->bind_mw, provider.ops.bind_mw, bind_mw);
}

// ---- The extended QP ----

// Before rdma-core 65 the provider's version posts a message of no bytes.
static void set_inline_data_list(struct ibv_qp_ex *qp, size_t count, const struct ibv_data_buf *pieces) {
    char whole[MAX_INLINE];
    size_t total = 0;
    for (size_t i = 0; i < count && total <= sizeof whole; total += pieces[i++].length)
        if (pieces[i].length <= sizeof whole - total)
            memcpy(whole + total, pieces[i].addr, pieces[i].length);
    qp->wr_set_inline_data(qp, whole, total); // which refuses a long one before it copies
}

// A batch that does not fit cannot be posted again, so its room is reclaimed beforehand.
static void start(struct ibv_qp_ex *qp) {
    reclaim(&qp->qp_base);
    provider.qp.wr_start(qp);
}

static int complete(struct ibv_qp_ex *qp) {
    int error = provider.qp.wr_complete(qp);
    return error == ENOSPC ? refused(error, NOTE_BATCH_REFUSED, qp->qp_base.context, qp->qp_base.handle, NULL)
                           : error;
}

void hook_extended_qp(struct ibv_qp_ex *qp) {
    REPLACE(qp->wr_set_inline_data_list, provider.qp.wr_set_inline_data_list, set_inline_data_list);
    REPLACE(qp->wr_start, provider.qp.wr_start, start);
    REPLACE(qp->wr_complete, provider.qp.wr_complete, complete);
}
