// A program with a bug for "softrdma run --check" to find: it changes a buffer that is still being sent.
// An adapter usually reads the buffer in time, so the program would usually work.
//
//     cc -g -o reuse examples/check/reuse.c -libverbs && softrdma run --check -- ./reuse
#include <err.h>
#include <infiniband/verbs.h>
#include <stdio.h>
#include <string.h>

#define NEED(ok) ((ok) ? (void)0 : errx(2, "line %d failed: %s", __LINE__, #ok))

static struct { char source[64], target[64]; } memory;

// connect_to_itself makes the QP its own peer, so that the example needs no server.
static void connect_to_itself(struct ibv_qp *qp) {
    struct ibv_qp_attr attr = {
        .qp_state = IBV_QPS_INIT,
        .port_num = 1,
        .qp_access_flags = IBV_ACCESS_REMOTE_WRITE,
        .path_mtu = IBV_MTU_1024,
        .dest_qp_num = qp->qp_num,
        .timeout = 18,
        .retry_cnt = 7,
        .ah_attr = {.is_global = 1, .port_num = 1, .grh = {.sgid_index = 1, .hop_limit = 1}},
    };
    NEED(!ibv_query_gid(qp->context, 1, 1, &attr.ah_attr.grh.dgid));
    NEED(!ibv_modify_qp(qp, &attr, IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS));
    attr.qp_state = IBV_QPS_RTR;
    NEED(!ibv_modify_qp(qp, &attr,
                        IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
                            IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER));
    attr.qp_state = IBV_QPS_RTS;
    NEED(!ibv_modify_qp(qp, &attr,
                        IBV_QP_STATE | IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
                            IBV_QP_MAX_QP_RD_ATOMIC));
}

static void write_greeting(struct ibv_qp *qp, struct ibv_mr *mr) {
    struct ibv_sge sge = {(uintptr_t)memory.source, sizeof memory.source, mr->lkey};
    struct ibv_send_wr *refused, request = {
                                     .opcode = IBV_WR_RDMA_WRITE,
                                     .send_flags = IBV_SEND_SIGNALED,
                                     .sg_list = &sge,
                                     .num_sge = 1,
                                     .wr.rdma = {(uintptr_t)memory.target, mr->rkey},
                                 };
    struct ibv_wc completion;
    int polled;

    strcpy(memory.source, "hello");
    NEED(!ibv_post_send(qp, &request, &refused));
    strcpy(memory.source, "the next message"); // the bug: this line belongs after the completion
    while (!(polled = ibv_poll_cq(qp->send_cq, 1, &completion))) {
    }
    NEED(polled == 1 && completion.status == IBV_WC_SUCCESS);
}

int main(void) {
    struct ibv_device **devices = ibv_get_device_list(NULL);
    struct ibv_context *device;
    struct ibv_pd *pd;
    struct ibv_mr *mr;
    struct ibv_cq *cq;
    struct ibv_qp *qp;

    NEED(devices && devices[0] && (device = ibv_open_device(devices[0])));
    NEED(pd = ibv_alloc_pd(device));
    NEED(mr = ibv_reg_mr(pd, &memory, sizeof memory, IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE));
    NEED(cq = ibv_create_cq(device, 16, NULL, NULL, 0));
    NEED(qp = ibv_create_qp(pd,
                            &(struct ibv_qp_init_attr){
                                .send_cq = cq, .recv_cq = cq, .cap = {1, 1, 1, 1}, .qp_type = IBV_QPT_RC}));

    connect_to_itself(qp);
    write_greeting(qp, mr);
    printf("the peer got \"%s\"\n", memory.target);

    NEED(!ibv_destroy_qp(qp) && !ibv_destroy_cq(cq) && !ibv_dereg_mr(mr) && !ibv_dealloc_pd(pd) &&
         !ibv_close_device(device));
    ibv_free_device_list(devices);
}
