// The verbs that adapters have and the rxe provider lacks.
#include "verbs.h"

#include <pthread.h>
#include <rdma/ib_user_verbs.h>
#include <rdma/rdma_user_rxe.h>
#include <stdlib.h>
#include <time.h>

static struct ibv_cq_ex *(*provider_create_cq_ex)(struct ibv_context *, struct ibv_cq_init_attr_ex *);
static struct ibv_qp *(*provider_create_qp_ex)(struct ibv_context *, struct ibv_qp_init_attr_ex *);
static int (*provider_dealloc_pd)(struct ibv_pd *);
static int (*cmd_rereg_mr)(struct ibv_mr *, uint32_t flags, void *address, size_t length, uint64_t iova,
                           int access, struct ibv_pd *, void *command, size_t, void *response, size_t);

// ---- Thread and parent domains: the device needs neither, so they only count their users ----

static struct domain {
    struct ibv_pd pd; // a parent domain has its PD's handle; a thread domain is just the context
    struct domain *next;
    void *uses[2];
} * domains;

static pthread_mutex_t domains_lock = PTHREAD_MUTEX_INITIALIZER;

static void *add_domain(struct domain wanted) {
    struct domain *made = malloc(sizeof *made);
    if (made) {
        pthread_mutex_lock(&domains_lock);
        *made = wanted;
        made->next = domains;
        domains = made;
        pthread_mutex_unlock(&domains_lock);
    }
    return made;
}

// remove_domain returns ENOENT for an ordinary PD that no parent domain uses.
static int remove_domain(void *object) {
    pthread_mutex_lock(&domains_lock);
    struct domain **found = NULL;
    bool used = false;
    for (struct domain **link = &domains; *link; link = &(*link)->next) {
        used |= (*link)->uses[0] == object || (*link)->uses[1] == object;
        found = *link == object ? link : found;
    }
    if (found && !used) {
        *found = (*found)->next;
        free(object);
    }
    pthread_mutex_unlock(&domains_lock);
    return used ? errno = EBUSY : found ? 0 : ENOENT;
}

static struct ibv_td *alloc_td(struct ibv_context *context, struct ibv_td_init_attr *attributes) {
    return attributes->comp_mask ? errno = EINVAL, NULL : add_domain((struct domain){{context}});
}

static int dealloc_td(struct ibv_td *td) { return remove_domain(td); }

// The queues lie in the device's memory, so a parent domain's allocator is never called.
static struct ibv_pd *alloc_parent_domain(struct ibv_context *context,
                                          struct ibv_parent_domain_init_attr *a) {
    enum { ALLOW_UNPROTECTED = 1 << 2 }; // rdma-core 65's permission for confidential guests, which needs nothing here
    uint32_t known =
        IBV_PARENT_DOMAIN_INIT_ATTR_ALLOCATORS | IBV_PARENT_DOMAIN_INIT_ATTR_PD_CONTEXT | ALLOW_UNPROTECTED;
    if (!a->pd || a->pd->context != context || (a->td && a->td->context != context) || a->comp_mask & ~known)
        return errno = EINVAL, NULL;
    return add_domain((struct domain){*a->pd, NULL, {a->pd, a->td}});
}

static int dealloc_pd(struct ibv_pd *pd) {
    int error = remove_domain(pd);
    return error == ENOENT ? provider_dealloc_pd(pd) : error;
}

// ---- Timestamps: the supervisor puts two in the spare end of each slot of a CQ that wants them ----

static size_t ring_at; // the place in the provider's CQ of its pointer to the ring

static const uint64_t *timestamps(struct ibv_cq_ex *cq) {
    struct rxe_queue_buf *ring = *(struct rxe_queue_buf **)((char *)cq + LOAD(ring_at));
    return (uint64_t *)(ring->data + (ring->consumer_index << ring->log2_elem_size) +
                        sizeof(struct ib_uverbs_wc));
}

static uint64_t read_timestamp(struct ibv_cq_ex *cq) { return timestamps(cq)[0]; }
static uint64_t read_wallclock(struct ibv_cq_ex *cq) { return timestamps(cq)[1]; }

// As on a ConnectX, the raw clock is a count of ticks in tv_nsec. Here a tick is a nanosecond.
static int query_rt_values(struct ibv_context *context, struct ibv_values_ex *values) {
    (void)context;
    if (values->comp_mask & ~IBV_VALUES_MASK_RAW_CLOCK)
        return EINVAL;
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    values->raw_clock = (struct timespec){.tv_nsec = now.tv_sec * 1000000000 + now.tv_nsec};
    return 0;
}

static struct ibv_cq_ex *create_cq_ex(struct ibv_context *context, struct ibv_cq_init_attr_ex *attributes) {
    uint64_t timed = IBV_WC_EX_WITH_COMPLETION_TIMESTAMP | IBV_WC_EX_WITH_COMPLETION_TIMESTAMP_WALLCLOCK;
    struct ibv_cq_init_attr_ex plain = *attributes;
    plain.wc_flags &= ~timed;
    struct ibv_cq_ex *cq = provider_create_cq_ex(context, &plain);
    if (!cq)
        return NULL;
    hook_extended_cq(cq);
    if (attributes->wc_flags & timed) {
        struct note note = {NOTE_TIMESTAMPS, cq->handle};
        if (call(OP_NOTE, context->cmd_fd, &note, sizeof note)) {
            int error = errno;
            ((int (*)(void *))(void *)context->ops._compat_destroy_cq)(cq);
            return errno = error, NULL;
        }
        STORE(ring_at, note.value);
        cq->read_completion_ts = read_timestamp;
        cq->read_completion_wallclock_ns = read_wallclock;
    }
    return cq;
}

// ---- The rest ----

static struct ibv_qp *create_qp_ex(struct ibv_context *context, struct ibv_qp_init_attr_ex *attributes) {
    struct ibv_qp *qp = provider_create_qp_ex(context, attributes);
    if (qp && attributes->comp_mask & IBV_QP_INIT_ATTR_SEND_OPS_FLAGS)
        hook_extended_qp((struct ibv_qp_ex *)qp);
    return qp;
}

static int rereg_mr(struct ibv_mr *mr, int flags, struct ibv_pd *pd, void *address, size_t length,
                    int access) {
    struct {
        struct ib_uverbs_cmd_hdr header;
        struct ib_uverbs_rereg_mr body;
    } command = {0};
    struct ib_uverbs_rereg_mr_resp response = {0};
    return cmd_rereg_mr(mr, flags, address, length, (uintptr_t)address, access, pd, &command, sizeof command,
                        &response, sizeof response);
}

void add_verbs(void **ours, void *const *table, const struct verbs_context *places, void *library) {
#define PLACE(member) ((uintptr_t)places->member - 1)
    uintptr_t create_cq_ex_place =
        PLACE(context.ops._compat_create_cq) + 1; // the table is in alphabetical order
    provider_create_cq_ex = table[create_cq_ex_place];
    provider_create_qp_ex = table[PLACE(create_qp_ex)];
    provider_dealloc_pd = table[PLACE(context.ops._compat_dealloc_pd)];
    cmd_rereg_mr = dlsym(library, "ibv_cmd_rereg_mr");
    ours[create_cq_ex_place] = provider_create_cq_ex ? create_cq_ex : NULL;
    ours[PLACE(create_qp_ex)] = provider_create_qp_ex ? create_qp_ex : NULL;
    ours[PLACE(context.ops._compat_dealloc_pd)] = dealloc_pd;
    ours[PLACE(context.ops._compat_rereg_mr)] = cmd_rereg_mr ? rereg_mr : NULL;
    ours[PLACE(advise_mr)] = dlsym(library, "ibv_cmd_advise_mr");
    ours[PLACE(alloc_td)] = alloc_td;
    ours[PLACE(dealloc_td)] = dealloc_td;
    ours[PLACE(alloc_parent_domain)] = alloc_parent_domain;
    ours[PLACE(query_rt_values)] = query_rt_values;
#ifdef CHECK
    ours[PLACE(context.ops._compat_cq_event)] = note_cq_event;
    ours[PLACE(context.ops._compat_async_event)] = note_async_event;
#endif
}
