// Unusual values, and what the device makes of them. values.txt is what Linux 6.12's rxe prints.
#include "verbs.h"

// ---- Modifying a QP ----

static void retry_counts_above_7(void) {
    attr.retry_cnt = 10, attr.rnr_retry = 200;
    pair(), exchange(64);
    SAY("%d %d", query(&a).retry_cnt, query(&a).rnr_retry);
}

static void rnr_retry_above_7_never_ends(void) {
    attr.rnr_retry = 8;
    pair(), DO(post(request(IBV_WR_SEND, 8)));
    usleep(200000), receive(8), ends(&a);
}

static void rnr_timer_above_31(void) {
    attr.min_rnr_timer = 33;
    pair(), DO(post(request(IBV_WR_SEND, 8)));
    usleep(50000), receive(8), ends(&a);
    SAY("%d", query(&b).min_rnr_timer);
}

static void timeout_above_31(void) { attr.timeout = 32, pair(); }
static void path_mtu_0(void) { attr.path_mtu = 0, pair(), exchange(200); }
static void path_mtu_6(void) { attr.path_mtu = 6, pair(); }
static void path_mtu_4096(void) { attr.path_mtu = IBV_MTU_4096, pair(), exchange(10000); }
static void pkey_index_1(void) { attr.pkey_index = 1, pair(), exchange(8), SAY("%d", query(&a).pkey_index); }
static void port_0(void) { attr.port_num = 0, pair(); }
static void path_through_port_0(void) { attr.ah_attr.port_num = 0, pair(); }
static void no_global_route(void) { attr.ah_attr.is_global = 0, pair(); }
static void empty_gid_index(void) { attr.ah_attr.grh.sgid_index = 7, pair(); }
static void no_destination(void) { attr.ah_attr.grh.dgid = (union ibv_gid){0}, pair(); }
static void multicast_destination(void) { attr.ah_attr.grh.dgid.raw[12] = 239, pair(), SAY("connected"); }
static void qpn_above_24_bits(void) { high_qpn_bits = 1u << 30, pair(), exchange(8); }
static void psn_above_24_bits(void) { attr.sq_psn = attr.rq_psn = 0xab000005, pair(), exchange(8); }
static void local_rights_on_a_qp(void) { attr.qp_access_flags |= IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_MW_BIND, pair(), exchange(8); }

static void path_fields_that_roce_ignores(void) {
    attr.ah_attr.sl = 200, attr.ah_attr.dlid = 0xffff, attr.ah_attr.static_rate = 99, attr.ah_attr.src_path_bits = 255;
    attr.ah_attr.grh.flow_label = ~0u, attr.ah_attr.grh.hop_limit = 0, attr.ah_attr.grh.traffic_class = 0xfc;
    pair(), exchange(8);
}

static void read_depths_of_3(void) {
    attr.max_rd_atomic = 3, attr.max_dest_rd_atomic = 5;
    pair(), SAY("%d %d", query(&a).max_rd_atomic, query(&a).max_dest_rd_atomic);
}

static void alternate_path(void) {
    attr.alt_ah_attr = attr.ah_attr, attr.alt_port_num = 1;
    pair(), GIVES(move(&a, IBV_QPS_RTS, IBV_QP_ALT_PATH));
}

static void migration_state(void) {
    attr.path_mig_state = IBV_MIG_REARM;
    pair(), GIVES(move(&a, IBV_QPS_RTS, IBV_QP_PATH_MIG_STATE)), SAY("%d", query(&a).path_mig_state);
}

static void wrong_current_state(void) {
    pair();
    attr.cur_qp_state = IBV_QPS_RESET, GIVES(move(&a, IBV_QPS_RTS, IBV_QP_CUR_STATE));
    attr.cur_qp_state = IBV_QPS_SQD, GIVES(move(&a, IBV_QPS_RTS, IBV_QP_CUR_STATE));
    exchange(8);
}

static void odd_transitions(void) {
    make(&a);
    GIVES(move(&a, IBV_QPS_RESET, 0)), GIVES(move(&a, IBV_QPS_ERR, 0)), GIVES(move(&a, IBV_QPS_UNKNOWN, 0));
    GIVES(move(&a, IBV_QPS_INIT, IBV_QP_CAP)), GIVES(move(&a, IBV_QPS_INIT, IBV_QP_RATE_LIMIT));
    GIVES(move(&a, IBV_QPS_INIT, 0)), GIVES(move(&a, IBV_QPS_INIT, 0)), GIVES(move(&a, IBV_QPS_ERR, 0));
    GIVES(move(&a, IBV_QPS_ERR, 0)), GIVES(move(&a, IBV_QPS_INIT, 0)), GIVES(ibv_modify_qp(a.qp, &attr, 0));
}

// ---- Making and destroying ----

static struct ibv_qp *make_with(enum ibv_qp_type type, struct ibv_qp_cap cap) {
    a.cq = a.cq ?: NEED(ibv_create_cq(context, 15, NULL, NULL, 0));
    return ibv_create_qp(pd, &(struct ibv_qp_init_attr){.send_cq = a.cq, .recv_cq = a.cq, .qp_type = type, .cap = cap});
}

static void qp_types(void) { MAKES(make_with(0, shape.cap)), MAKES(make_with(5, shape.cap)), MAKES(make_with(IBV_QPT_XRC_SEND, shape.cap)); }

static void qp_sizes(void) {
    MAKES(make_with(IBV_QPT_RC, (struct ibv_qp_cap){0}));
    MAKES(make_with(IBV_QPT_RC, (struct ibv_qp_cap){device.max_qp_wr + 1, 1, 1, 1}));
    MAKES(make_with(IBV_QPT_RC, (struct ibv_qp_cap){1, 1, 1, device.max_sge + 1}));
    MAKES(make_with(IBV_QPT_RC, (struct ibv_qp_cap){2, 1, 1, 1, -1}));
}

static void inline_room_serves_sges(void) {
    shape.cap.max_inline_data = 64, pair();
    struct ibv_send_wr *wr = request(IBV_WR_RDMA_WRITE, 8);
    struct ibv_sge four[] = {*wr->sg_list, *wr->sg_list, *wr->sg_list, *wr->sg_list};
    wr->sg_list = four, wr->num_sge = 4;
    SAY("%d", a.cap.max_send_sge), perform(wr);
}

static void cq_sizes(void) {
    MAKES(ibv_create_cq(context, 0, NULL, NULL, 0)), MAKES(ibv_create_cq(context, -1, NULL, NULL, 0));
    MAKES(ibv_create_cq(context, device.max_cqe + 1, NULL, NULL, 0));
    MAKES(ibv_create_cq(context, 1, NULL, NULL, context->num_comp_vectors));
    MAKES(ibv_create_cq(context, 1, NULL, &(struct ibv_comp_channel){context, 1}, 0));
    GIVES(ibv_resize_cq(NEED(ibv_create_cq(context, 1, NULL, NULL, 0)), 0));
}

static void srq_sizes(void) {
    struct ibv_recv_wr *bad, wr = {0};
    MAKES(ibv_create_srq(pd, &(struct ibv_srq_init_attr){.attr = {0, 1}}));
    struct ibv_srq *srq = NEED(ibv_create_srq(pd, &(struct ibv_srq_init_attr){.attr = {15, 0}}));
    for (int i = 0; i < 3; i++)
        DO(ibv_post_srq_recv(srq, &wr, &bad));
    GIVES(ibv_modify_srq(srq, &(struct ibv_srq_attr){.srq_limit = 16}, IBV_SRQ_LIMIT));
    GIVES(ibv_modify_srq(srq, &(struct ibv_srq_attr){.max_wr = 4, .srq_limit = 5}, IBV_SRQ_LIMIT | IBV_SRQ_MAX_WR));
    GIVES(ibv_modify_srq(srq, &(struct ibv_srq_attr){.max_wr = 4}, IBV_SRQ_MAX_WR));
    GIVES(ibv_modify_srq(srq, &(struct ibv_srq_attr){0}, IBV_SRQ_LIMIT));
    GIVES(ibv_modify_srq(srq, &(struct ibv_srq_attr){.max_wr = 1}, IBV_SRQ_MAX_WR));
    GIVES(ibv_modify_srq(srq, &(struct ibv_srq_attr){.max_wr = 2}, IBV_SRQ_MAX_WR));
}

static void regions(void) {
    char *memory = map(SIZE, PROT_READ | PROT_WRITE);
    MAKES(ibv_reg_mr(pd, memory, 0, ACCESS)), MAKES(ibv_reg_mr(pd, memory + 1, 0, ACCESS));
    MAKES(ibv_reg_mr(pd, NULL, 8, ACCESS)), MAKES(ibv_reg_mr(pd, NULL, 8, REMOTE));
    MAKES(ibv_reg_mr(pd, memory, -1, ACCESS)), MAKES(ibv_reg_mr(pd, memory, 1ul << 46, ACCESS));
    MAKES(ibv_reg_mr(pd, memory, 8, 1 << 15)), MAKES(ibv_reg_mr(pd, memory, 8, ACCESS | IBV_ACCESS_RELAXED_ORDERING));
    MAKES(ibv_reg_mr_iova(pd, memory, 8, 1, ACCESS));
}

static void protections(void) {
    MAKES(ibv_reg_mr(pd, map(SIZE, PROT_READ), SIZE, IBV_ACCESS_REMOTE_READ));
    MAKES(ibv_reg_mr(pd, map(SIZE, PROT_READ), SIZE, IBV_ACCESS_MW_BIND));
    MAKES(ibv_reg_mr(pd, map(SIZE, PROT_WRITE), SIZE, ACCESS)), MAKES(ibv_reg_mr(pd, map(SIZE, PROT_NONE), SIZE, 0));
}

static void unknown_handles(void) {
    make(&a);
    struct ibv_ah *ah = NEED(ibv_create_ah(pd, &attr.ah_attr));
    struct ibv_mw *mw = NEED(ibv_alloc_mw(pd, IBV_MW_TYPE_1));
    struct ibv_srq *srq = NEED(ibv_create_srq(pd, &(struct ibv_srq_init_attr){.attr = {1, 1}}));
    a.mr->handle = a.qp->handle = a.cq->handle = ah->handle = mw->handle = srq->handle = pd->handle = 99999;
    GIVES(move(&a, IBV_QPS_INIT, 0)), GIVES(ibv_resize_cq(a.cq, 9)), GIVES(ibv_query_srq(srq, &(struct ibv_srq_attr){0}));
    MAKES(ibv_reg_mr(pd, NULL, 8, 0)), MAKES(ibv_create_ah(pd, &attr.ah_attr)), MAKES(ibv_alloc_mw(pd, 9));
    MAKES(make_with(IBV_QPT_RC, (struct ibv_qp_cap){-1})), MAKES(ibv_create_srq(pd, &(struct ibv_srq_init_attr){0}));
    GIVES(ibv_dereg_mr(a.mr)), GIVES(ibv_destroy_qp(a.qp)), GIVES(ibv_destroy_cq(a.cq)), GIVES(ibv_destroy_ah(ah));
    GIVES(ibv_dealloc_mw(mw)), GIVES(ibv_destroy_srq(srq)), GIVES(ibv_dealloc_pd(pd));
}

static void objects_in_use(void) {
    shape.srq = NEED(ibv_create_srq(pd, &(struct ibv_srq_init_attr){.attr = {1, 1}}));
    make(&a), GIVES(ibv_destroy_cq(a.cq)), GIVES(ibv_destroy_srq(shape.srq)), GIVES(ibv_dealloc_pd(pd));
}

static void multicast(void) {
    union ibv_gid group = {.raw = {[10] = 255, 255, 239, 1, 2, 3}}, v6_group = {.raw = {0xff, 0x0e, [15] = 1}};
    make(&b), shape.qp_type = IBV_QPT_UD, make(&a);
    GIVES(ibv_attach_mcast(b.qp, &group, 0)), GIVES(ibv_attach_mcast(a.qp, &attr.ah_attr.grh.dgid, 0));
    GIVES(ibv_detach_mcast(a.qp, &group, 0)), GIVES(ibv_attach_mcast(a.qp, &group, 0)), GIVES(ibv_attach_mcast(a.qp, &group, 0));
    GIVES(ibv_destroy_qp(a.qp)), GIVES(ibv_detach_mcast(a.qp, &group, 0)), GIVES(ibv_detach_mcast(a.qp, &group, 0));
    attr.ah_attr.grh.dgid = v6_group, MAKES(ibv_create_ah(pd, &attr.ah_attr)), GIVES(ibv_attach_mcast(a.qp, &v6_group, 0));
}

static void queries(void) {
    struct ibv_gid_entry entry;
    GIVES(ibv_query_port(context, 2, &(struct ibv_port_attr){0})), GIVES(ibv_query_gid_ex(context, 1, 7, &entry, 0));
    GIVES(ibv_query_gid_ex(context, 1, 5000, &entry, 0)), GIVES(ibv_query_gid_ex(context, 2, 0, &entry, 0));
    GIVES(ibv_query_gid(context, 1, 7, &entry.gid)), GIVES(-ibv_query_gid_table(context, &entry, 1, 0));
}

// ---- Posting ----

static void atomic_with_a_long_buffer(void) {
    pair(), perform(request(IBV_WR_ATOMIC_FETCH_AND_ADD, 64));
    SAY("%.10s", a.memory);
}

static void receive_longer_than_its_region(void) { pair(), receive(2 * SIZE), perform(request(IBV_WR_SEND, 5000)), ends(&b); }

static void empty_sge_with_a_bad_key(void) {
    pair();
    struct ibv_send_wr *wr = request(IBV_WR_RDMA_WRITE, 0);
    wr->sg_list->lkey = wr->wr.rdma.rkey = 0, perform(wr);
    wr->opcode = IBV_WR_RDMA_READ, perform(wr);
}

static void flags_that_mean_nothing(void) {
    pair();
    struct ibv_send_wr *wr = request(IBV_WR_RDMA_READ, 8);
    wr->send_flags = IBV_SEND_SOLICITED | IBV_SEND_IP_CSUM | 1 << 20, perform(wr);
}

static void atomic_with_a_bad_local_key(void) {
    pair();
    struct ibv_send_wr *wr = request(IBV_WR_ATOMIC_FETCH_AND_ADD, 8);
    wr->sg_list->lkey ^= 1, perform(wr), SAY("%.2s", b.memory);
}

static void immediate_with_a_bad_remote_key(void) {
    pair(), receive(0);
    struct ibv_send_wr *wr = request(IBV_WR_RDMA_WRITE_WITH_IMM, 8);
    wr->wr.rdma.rkey ^= 1, perform(wr);
    enum ibv_wc_status status = completion(&b).status; // rxe calls it remote, and the specification local
    SAY("%s", status == IBV_WC_LOC_ACCESS_ERR || status == IBV_WC_REM_ACCESS_ERR ? "access error" : ibv_wc_status_str(status));
}

static void datagram_too_long_for_its_receive(void) {
    shape.qp_type = IBV_QPT_UD, pair(), receive(48);
    perform(request(IBV_WR_SEND, 9)), perform(request(IBV_WR_SEND, 8));
    struct ibv_wc wc = completion(&b);
    SAY("(%s) %d", ibv_wc_status_str(wc.status), wc.byte_len);
}

static void read_on_uc(void) { shape.qp_type = IBV_QPT_UC, pair(), perform(request(IBV_WR_RDMA_READ, 8)); }
static void post_before_rts(void) { make(&a), make(&b), GIVES(post(request(IBV_WR_SEND, 8))); }
static void post_in_err(void) { pair(), DO(move(&a, IBV_QPS_ERR, 0)), perform(request(IBV_WR_SEND, 8)); }

int main(int argc, char **argv) {
    static const struct test_case cases[] = {
        CASE(retry_counts_above_7), CASE(rnr_retry_above_7_never_ends), CASE(rnr_timer_above_31),
        CASE(timeout_above_31), CASE(path_mtu_0), CASE(path_mtu_6), CASE(path_mtu_4096), CASE(pkey_index_1),
        CASE(port_0), CASE(path_through_port_0), CASE(no_global_route), CASE(empty_gid_index), CASE(no_destination),
        CASE(multicast_destination), CASE(qpn_above_24_bits), CASE(psn_above_24_bits), CASE(local_rights_on_a_qp),
        CASE(path_fields_that_roce_ignores), CASE(read_depths_of_3), CASE(alternate_path), CASE(migration_state),
        CASE(wrong_current_state), CASE(odd_transitions), CASE(qp_types), CASE(qp_sizes),
        CASE(inline_room_serves_sges), CASE(cq_sizes), CASE(srq_sizes), CASE(regions), CASE(protections),
        CASE(unknown_handles), CASE(objects_in_use), CASE(multicast), CASE(queries), CASE(atomic_with_a_long_buffer),
        CASE(empty_sge_with_a_bad_key), CASE(flags_that_mean_nothing), CASE(atomic_with_a_bad_local_key),
        CASE(immediate_with_a_bad_remote_key), CASE(datagram_too_long_for_its_receive), CASE(read_on_uc),
        CASE(post_before_rts), CASE(post_in_err), CASE(receive_longer_than_its_region),
        {0},
    };
    return run_cases(cases, argv + 1);
}
