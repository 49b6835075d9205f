// The rxe provider's faults and gaps, which a program must not meet. "provider NAME" runs one check.
#include "checks.h"

#include <dlfcn.h>
#include <pthread.h>
#include <time.h>

static struct ibv_cq_ex *extended_cq(uint64_t flags) {
    struct ibv_cq_ex *made =
        CHECK(ibv_create_cq_ex(context, &(struct ibv_cq_init_attr_ex){.cqe = 15, .wc_flags = flags}));
    cq = ibv_cq_ex_to_cq(made);
    return made;
}

static int drained, id_sum;
enum { MESSAGES = 300 };

static void *drain(void *queue) {
    while (__atomic_load_n(&drained, __ATOMIC_SEQ_CST) < MESSAGES) {
        if (ibv_start_poll(queue, &(struct ibv_poll_cq_attr){0}))
            continue;
        do { // the lock guards id_sum
            id_sum += ((struct ibv_cq_ex *)queue)->wr_id;
            __atomic_fetch_add(&drained, 1, __ATOMIC_SEQ_CST);
        } while (!ibv_next_poll(queue));
        ibv_end_poll(queue);
    }
    return NULL;
}

static void drained_by_two_threads(void) {
    open_device();
    struct ibv_cq_ex *queue = extended_cq(0);
    connect_pair();
    pthread_t threads[2];
    for (int i = 0; i < 2; i++)
        CHECK(!pthread_create(&threads[i], NULL, drain, queue));
    for (int id = 1; id <= MESSAGES; id++) {
        while (id - __atomic_load_n(&drained, __ATOMIC_SEQ_CST) > 5)
            usleep(100);
        CHECK(!post(IBV_WR_RDMA_WRITE, id, 8));
    }
    for (int i = 0; i < 2; i++)
        pthread_join(threads[i], NULL);
    CHECK(drained == MESSAGES && id_sum == MESSAGES * (MESSAGES + 1) / 2);
    CHECK(ibv_start_poll(queue, &(struct ibv_poll_cq_attr){0}) == ENOENT);
}

static uint64_t device_clock(void) {
    struct ibv_values_ex values = {.comp_mask = IBV_VALUES_MASK_RAW_CLOCK};
    CHECK(!ibv_query_rt_values_ex(context, &values));
    return values.raw_clock.tv_nsec;
}

static void timestamps(void) {
    open_device();
    struct ibv_device_attr_ex attr;
    CHECK(!ibv_query_device_ex(context, NULL, &attr) && attr.hca_core_clock == 1000000 &&
          attr.completion_timestamp_mask);
    struct ibv_cq_ex *queue = extended_cq(IBV_WC_EX_WITH_COMPLETION_TIMESTAMP | IBV_WC_EX_WITH_IMM |
                                          IBV_WC_EX_WITH_COMPLETION_TIMESTAMP_WALLCLOCK);
    connect_pair();
    for (int round = 0; round < 20; round++) {
        uint64_t before = device_clock(), second = time(NULL);
        CHECK(!post_receive(1) && !post(IBV_WR_SEND_WITH_IMM, 2, 8));
        if (round == 10)
            CHECK(!ibv_resize_cq(cq, 100));
        for (int i = 0; i < 2; i++) {
            while (ibv_start_poll(queue, &(struct ibv_poll_cq_attr){0}))
                ;
            uint64_t stamp = ibv_wc_read_completion_ts(queue);
            CHECK(before < stamp && stamp < device_clock());
            CHECK(ibv_wc_read_completion_wallclock_ns(queue) / 1000000000 - second < 60);
            CHECK(!ibv_wc_read_imm_data(queue));
            ibv_end_poll(queue);
        }
    }
}

static void lists(void) {
    open_device();
    struct ibv_qp_ex *qp = extended_pair();
    struct ibv_data_buf pieces[] = {{"in ", 3}, {"three ", 6}, {"pieces", 7}},
                        long_ones[] = {{source->addr, 60}, {source->addr, 5000}};
    struct ibv_sge unequal[] = {{(uintptr_t)source->addr, 1, source->lkey},
                                {(uintptr_t)source->addr, 99, source->lkey}};
    CHECK(!post_receive(1));
    ibv_wr_start(qp), ibv_wr_send(qp), ibv_wr_set_inline_data_list(qp, 3, pieces);
    CHECK(!ibv_wr_complete(qp));
    CHECK(completion().byte_len == 16 && completion().status == IBV_WC_SUCCESS &&
          !strcmp(target->addr, "in three pieces"));
    CHECK(!post_receive(1));
    ibv_wr_start(qp), ibv_wr_send(qp), ibv_wr_set_sge_list(qp, 2, unequal);
    CHECK(!ibv_wr_complete(qp) && completion().byte_len == 100 && completion().status == IBV_WC_SUCCESS);
    ibv_wr_start(qp), ibv_wr_send(qp), ibv_wr_set_inline_data_list(qp, 2, long_ones);
    CHECK(ibv_wr_complete(qp) == ENOSPC);

    unequal[0].length = unequal[1].length = 1u << 31;
    struct ibv_send_wr *bad,
        wr = {.sg_list = unequal, .num_sge = 2, .opcode = IBV_WR_SEND, .send_flags = IBV_SEND_INLINE};
    CHECK(ibv_post_send(left, &wr, &bad) == EINVAL && bad == &wr);
}

static void unbind(void) {
    open_device(), connect_pair();
    struct ibv_mw *window = CHECK(ibv_alloc_mw(pd, IBV_MW_TYPE_1));
    CHECK(!ibv_bind_mw(left, window, &(struct ibv_mw_bind){0}) && completion().status == IBV_WC_SUCCESS);
}

static void reregistration(void) {
    open_device(), connect_pair();
    __typeof__(&ibv_rereg_mr) rereg =
        CHECK(dlvsym(dlopen("libibverbs.so.1", RTLD_NOW), "ibv_rereg_mr", "IBVERBS_1.1"));
    CHECK(!rereg(target, IBV_REREG_MR_CHANGE_TRANSLATION, NULL, calloc(1, SIZE), SIZE, 0));
    CHECK(!post(IBV_WR_RDMA_WRITE, 1, SIZE) && completion().status == IBV_WC_SUCCESS && arrived());
    CHECK(!rereg(target, IBV_REREG_MR_CHANGE_PD, ibv_alloc_pd(context), NULL, 0, 0));
    CHECK(!post(IBV_WR_RDMA_WRITE, 1, 8) && completion().status == IBV_WC_REM_ACCESS_ERR);
}

static void domains(void) {
    open_device();
    struct ibv_pd *plain = pd, *spare = CHECK(ibv_alloc_pd(context));
    struct ibv_td *td = CHECK(ibv_alloc_td(context, &(struct ibv_td_init_attr){0}));
    CHECK(!ibv_alloc_parent_domain(context, &(struct ibv_parent_domain_init_attr){.td = td}) &&
          errno == EINVAL);
    pd =
        CHECK(ibv_alloc_parent_domain(context, &(struct ibv_parent_domain_init_attr){.pd = plain, .td = td}));
    connect_pair();
    CHECK(!post(IBV_WR_RDMA_WRITE, 1, SIZE) && completion().status == IBV_WC_SUCCESS && arrived());
    CHECK(ibv_dealloc_td(td) == EBUSY && !ibv_destroy_qp(left) && !ibv_destroy_qp(right));
    CHECK(!ibv_dealloc_pd(pd) && !ibv_dealloc_td(td) && ibv_reg_mr(plain, source->addr, 8, 0));
    pd = CHECK(ibv_alloc_parent_domain(context, &(struct ibv_parent_domain_init_attr){.pd = spare}));
    CHECK(ibv_dealloc_pd(spare) == EBUSY && !ibv_dealloc_pd(pd) && !ibv_dealloc_pd(spare));
}

static void advice(void) {
    open_device();
    struct ibv_mr *lazy = CHECK(ibv_reg_mr(pd, source->addr, SIZE, ACCESS | IBV_ACCESS_ON_DEMAND));
    struct ibv_sge sge = {(uintptr_t)lazy->addr, SIZE, lazy->lkey};
    CHECK(!ibv_advise_mr(pd, IBV_ADVISE_MR_ADVICE_PREFETCH_WRITE, IBV_ADVISE_MR_FLAG_FLUSH, &sge, 1));
}

static void refused_posts(void) {
    open_device();
    right = new_qp();
    CHECK(post_receive(1) == EINVAL);
    connect_pair();
    struct ibv_sge sges[2] = {{(uintptr_t)source->addr, 8, source->lkey}};
    struct ibv_send_wr *bad, wr = {.sg_list = sges, .num_sge = 2, .opcode = IBV_WR_SEND};
    struct ibv_recv_wr *bad_receive, receive = {.sg_list = sges, .num_sge = 2};
    CHECK(ibv_post_send(left, &wr, &bad) == EINVAL && ibv_post_recv(right, &receive, &bad_receive) == EINVAL);
    wr.num_sge = 1, wr.opcode = IBV_WR_ATOMIC_FETCH_AND_ADD, wr.wr.atomic.remote_addr = 0x1004;
    CHECK(ibv_post_send(left, &wr, &bad) == EINVAL);
    wr.opcode = IBV_WR_SEND, wr.send_flags = IBV_SEND_INLINE, sges[0].length = 2000;
    CHECK(ibv_post_send(left, &wr, &bad) == EINVAL);
    for (int i = 0; i < 100; i++)
        CHECK(post(IBV_WR_SEND, 1, 8) == (i < 7 ? 0 : ENOMEM));
    srq = CHECK(ibv_create_srq(pd, &(struct ibv_srq_init_attr){.attr = {3, 1}}));
    for (int i = 0; i < 100; i++)
        CHECK(post_receive(1) == (i < 3 ? 0 : ENOMEM));
}

int main(int argc, char **argv) {
    CHECK(argc > 1);
    RUN(drained_by_two_threads);
    RUN(timestamps);
    RUN(lists);
    RUN(unbind);
    RUN(reregistration);
    RUN(domains);
    RUN(advice);
    RUN(refused_posts);
    return 2;
}
