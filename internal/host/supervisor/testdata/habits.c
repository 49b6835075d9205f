// What a profile changes.
#include "verbs.h"

static void identity(void) {
    struct ibv_port_attr port;
    struct ibv_gid_entry gids[8];
    DO(ibv_query_port(context, 1, &port));
    SAY("%s %#x %s speed %d,", ibv_get_device_name(context->device), device.vendor_id, device.fw_ver, port.active_speed);
    for (int i = 0, n = ibv_query_gid_table(context, gids, 8, 0); i < n; i++)
        SAY("%s/v%d", gids[i].gid.raw[0] == 0xfe ? "fe80" : "IPv4", gids[i].gid_type);
}

// The granted sizes can be asked for again, as programs do that reuse their attributes.
static void largest_objects(void) {
    a.cq = NEED(ibv_create_cq(context, device.max_cqe, NULL, NULL, 0));
    MAKES(ibv_create_cq(context, a.cq->cqe + 1, NULL, NULL, 0));
    shape.cap = (struct ibv_qp_cap){device.max_qp_wr, device.max_qp_wr, device.max_sge, device.max_sge};
    make(&a), shape.cap = a.cap, make(&b), connect_end(&a), connect_end(&b), exchange(8);
}

static void features(void) {
    pair();
    MAKES(ibv_create_qp(pd, &(struct ibv_qp_init_attr){.send_cq = a.cq, .recv_cq = a.cq, .qp_type = IBV_QPT_UC}));
    MAKES(ibv_create_srq(pd, &(struct ibv_srq_init_attr){.attr = {1, 1}})), MAKES(ibv_alloc_mw(pd, IBV_MW_TYPE_1));
    MAKES(ibv_reg_mr(pd, a.memory, SIZE, IBV_ACCESS_ON_DEMAND));
    MAKES(ibv_create_cq_ex(context, &(struct ibv_cq_init_attr_ex){.cqe = 1, .wc_flags = IBV_WC_EX_WITH_COMPLETION_TIMESTAMP}));
    GIVES(ibv_rereg_mr(a.mr, IBV_REREG_MR_CHANGE_ACCESS, NULL, NULL, 0, ACCESS)), GIVES(move(&b, IBV_QPS_SQD, 0));
    perform(request(IBV_WR_ATOMIC_FETCH_AND_ADD, 8));
}

static void inline_search(void) {
    make(&a);
    struct ibv_qp_init_attr init = {.send_cq = a.cq, .recv_cq = a.cq, .qp_type = IBV_QPT_RC, .cap = {1, 1, 1, 1, 110}};
    while (!ibv_create_qp(pd, &init))
        init.cap.max_inline_data--;
    SAY("%d", init.cap.max_inline_data);
}

static void memlock(void) {
    char *memory = map(2 * SIZE, PROT_READ | PROT_WRITE);
    DO(setrlimit(RLIMIT_MEMLOCK, &(struct rlimit){SIZE, SIZE}));
    MAKES(ibv_reg_mr(pd, memory + 1, SIZE, 0)); // which takes one page more
    struct ibv_mr *mr = NEED(ibv_reg_mr(pd, memory, SIZE, 0));
    MAKES(ibv_reg_mr(NEED(ibv_alloc_pd(NEED(ibv_open_device(context->device)))), memory, 1, 0));
    DO(ibv_dereg_mr(mr)), MAKES(ibv_reg_mr(pd, memory, SIZE, 0));
    DO(setrlimit(RLIMIT_MEMLOCK, &(struct rlimit){0, 0})), MAKES(ibv_reg_mr(pd, memory, 1, 0));
}

static void memlock_follows_reregistration(void) {
    char *memory = map(3 * SIZE, PROT_READ | PROT_WRITE);
    DO(setrlimit(RLIMIT_MEMLOCK, &(struct rlimit){2 * SIZE, 2 * SIZE}));
    struct ibv_mr *mr = NEED(ibv_reg_mr(pd, memory, 2 * SIZE, 0));
    GIVES(ibv_rereg_mr(mr, IBV_REREG_MR_CHANGE_TRANSLATION, NULL, memory, 3 * SIZE, 0));
    GIVES(ibv_rereg_mr(mr, IBV_REREG_MR_CHANGE_TRANSLATION, NULL, memory, SIZE, 0)), MAKES(ibv_reg_mr(pd, memory, SIZE, 0));
}

static void privileged_qkey(void) { shape.qp_type = IBV_QPT_UD, attr.qkey = 1u << 31, make(&a), GIVES(move(&a, IBV_QPS_INIT, 0)); }

// await_writes returns once the WRITEs of a have completed, which two later round trips on the same path ensure.
static void await_writes(void) {
    struct ibv_send_wr *bad, read = {.opcode = IBV_WR_RDMA_READ};
    for (int round = 0; round < 2; round++)
        DO(ibv_post_send(b.qp, &read, &bad)), completion(&b);
}

static int post_extended(void) {
    struct ibv_qp_ex *qp = ibv_qp_to_qp_ex(a.qp);
    ibv_wr_start(qp), ibv_wr_rdma_write(qp, b.mr->rkey, (uintptr_t)b.memory), ibv_wr_set_sge(qp, a.mr->lkey, (uintptr_t)a.memory, 8);
    return ibv_wr_complete(qp);
}

static int post_plain(void) { return post(request(IBV_WR_RDMA_WRITE, 8)); }

// Each poll must free one slot, for long enough that both rings wrap.
static void fill_and_poll(int (*post_one)(void)) {
    for (uint32_t i = 0; i < a.cap.max_send_wr; i++)
        DO(post_one());
    await_writes(), GIVES(post_one());
    for (int i = 0; i < 600; i++)
        completion(&a), DO(post_one());
    await_writes(), GIVES(post_one());
}

static void slots(void) { shape.cap.max_send_wr = 5, pair(), SAY("%d", a.cap.max_send_wr), fill_and_poll(post_plain); }

static void slots_of_an_extended_qp(void) {
    make(&a), make(&b);
    struct ibv_qp_init_attr_ex init = {.send_cq = a.cq, .recv_cq = a.cq, .cap = {8, 1, 1, 1}, .qp_type = IBV_QPT_RC, .sq_sig_all = 1, .pd = pd,
                                       .comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS,
                                       .send_ops_flags = IBV_QP_EX_WITH_RDMA_WRITE};
    a.qp = NEED(ibv_create_qp_ex(context, &init)), a.cap = init.cap;
    connect_end(&a), connect_end(&b), fill_and_poll(post_extended);
}

// flush_into gives a CQ some completions of a new QP, which is then b's.
static struct ibv_qp *flush_into(struct ibv_cq *cq, int count) {
    b.cq = cq, make(&b), DO(move(&b, IBV_QPS_INIT, 0));
    while (count--)
        receive(8);
    DO(move(&b, IBV_QPS_ERR, 0));
    return b.qp;
}

static void purging(void) {
    struct ibv_wc wcs[15];
    struct ibv_cq *cq = NEED(ibv_create_cq(context, 15, NULL, NULL, 0));
    struct ibv_qp *destroyed = flush_into(cq, 8);
    flush_into(cq, 1), flush_into(cq, 2);
    DO(move(&b, IBV_QPS_RESET, 0)), flush_into(cq, 4), DO(ibv_destroy_qp(destroyed));
    SAY("%d", ibv_poll_cq(cq, 3, wcs)), SAY("%d", ibv_poll_cq(cq, 15, wcs));
}

static void reset_after_reregistration(void) {
    struct ibv_wc wcs[15];
    flush_into(NULL, 3), DO(ibv_rereg_mr(b.mr, IBV_REREG_MR_CHANGE_ACCESS, NULL, NULL, 0, ACCESS));
    DO(move(&b, IBV_QPS_RESET, 0)), SAY("%d", ibv_poll_cq(b.cq, 15, wcs));
}

static void purged_completions_take_no_room(void) {
    struct ibv_poll_cq_attr none = {0};
    struct ibv_cq_ex *cq = NEED(ibv_create_cq_ex(context, &(struct ibv_cq_init_attr_ex){.cqe = 15}));
    DO(ibv_destroy_qp(flush_into(ibv_cq_ex_to_cq(cq), 15))), flush_into(ibv_cq_ex_to_cq(cq), 7);
    SAY("%s", poll(&(struct pollfd){context->async_fd, POLLIN}, 1, 0) ? "overrun" : "room");
    int count = 0;
    for (int result = ibv_start_poll(cq, &none); !result; result = ibv_next_poll(cq))
        count++;
    SAY("%d", count);
}

static void junk(void) {
    flush_into(NULL, 1);
    struct ibv_wc wc = completion(&b);
    SAY("%s", wc.status != IBV_WC_WR_FLUSH_ERR || wc.qp_num != b.qp->qp_num ? "wrong" : wc.opcode & IBV_WC_RECV ? "a receive" : "junk");
}

static void long_datagram(void) { shape.qp_type = IBV_QPT_UD, pair(), perform(request(IBV_WR_SEND, 4097)); }

static void short_receive(void) {
    shape.qp_type = IBV_QPT_UD, pair(), receive(40);
    perform(request(IBV_WR_SEND, 1)), perform(request(IBV_WR_SEND, 0)), ends(&b);
}

static void doubtful_values(void) {
    attr.retry_cnt = 10, pair(), SAY("%d", query(&a).retry_cnt);
    make(&a), attr.pkey_index = 1, GIVES(move(&a, IBV_QPS_INIT, 0));
    attr.pkey_index = 0, DO(move(&a, IBV_QPS_INIT, 0)), attr.path_mtu = 0, GIVES(move(&a, IBV_QPS_RTR, 0));
}

static void gid_index_0(void) {
    attr.ah_attr.grh.sgid_index = 0, MAKES(ibv_create_ah(pd, &attr.ah_attr));
    DO(ibv_query_gid(context, 1, 0, &attr.ah_attr.grh.dgid)), pair(), exchange(8);
}

int main(int argc, char **argv) {
    static const struct test_case cases[] = {
        CASE(identity), CASE(largest_objects), CASE(features), CASE(memlock), CASE(memlock_follows_reregistration),
        CASE(privileged_qkey), CASE(slots), CASE(slots_of_an_extended_qp), CASE(purging),
        CASE(reset_after_reregistration), CASE(purged_completions_take_no_room), CASE(junk), CASE(long_datagram), CASE(short_receive),
        CASE(doubtful_values), CASE(gid_index_0), CASE(inline_search),
        {0},
    };
    return run_cases(cases, argv + 1);
}
