// What the C programs of the tests share: a device with a pair of QPs, and ways to use them.
#pragma GCC diagnostic ignored "-Wunused-function"
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <errno.h>
#include <fcntl.h>
#include <infiniband/verbs.h>
#include <poll.h>
#include <rdma/rdma_cma.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#define CHECK(condition)                                                                                     \
    ({                                                                                                       \
        __auto_type value = (condition);                                                                     \
        if (!value) {                                                                                        \
            printf("line %d: %s (errno: %m)\n", __LINE__, #condition);                                       \
            exit(1);                                                                                         \
        }                                                                                                    \
        value;                                                                                               \
    })

enum { SIZE = 1 << 20, PATIENCE_MS = 30000, REMOTE = IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ };
enum { ACCESS = REMOTE | IBV_ACCESS_LOCAL_WRITE };

static int device_number; // which open_device opens
static struct ibv_context *context;
static struct ibv_pd *pd;
static struct ibv_cq *cq;
static struct ibv_comp_channel *channel;
static struct ibv_srq *srq;
static struct ibv_qp *left, *right;
static struct ibv_mr *source, *target;

static struct ibv_mr *region(int fill) {
    void *memory = mmap(NULL, SIZE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    return CHECK(ibv_reg_mr(pd, memset(memory, fill, SIZE), SIZE, ACCESS));
}

static void open_device(void) {
    struct ibv_device **devices = CHECK(ibv_get_device_list(NULL));
    context = CHECK(ibv_open_device(CHECK(devices[device_number])));
    ibv_free_device_list(devices);
    pd = CHECK(ibv_alloc_pd(context));
    channel = CHECK(ibv_create_comp_channel(context));
    cq = CHECK(ibv_create_cq(context, 15, NULL, channel, 0));
    source = region('s');
    target = region('t');
}

static struct ibv_qp_init_attr shape(void) {
    return (struct ibv_qp_init_attr){.send_cq = cq,
                                     .recv_cq = cq,
                                     .srq = srq,
                                     .cap = {7, 7, 1, 1, 0},
                                     .qp_type = IBV_QPT_RC,
                                     .sq_sig_all = 1};
}

static struct ibv_qp *new_qp(void) {
    struct ibv_qp_init_attr attr = shape();
    return CHECK(ibv_create_qp(pd, &attr));
}

static void connect_qp(struct ibv_qp *qp, uint32_t peer) {
    struct ibv_qp_attr a = {.qp_state = IBV_QPS_INIT,
                            .port_num = 1,
                            .qp_access_flags = REMOTE,
                            .path_mtu = IBV_MTU_4096,
                            .dest_qp_num = peer,
                            .timeout = 14,
                            .retry_cnt = 7,
                            .rnr_retry = 7,
                            .min_rnr_timer = 1,
                            .max_rd_atomic = 1,
                            .max_dest_rd_atomic = 1,
                            .ah_attr = {.is_global = 1, .port_num = 1}};
    CHECK(!ibv_query_gid(context, 1, 0, &a.ah_attr.grh.dgid));
    CHECK(!ibv_modify_qp(qp, &a, IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS));
    a.qp_state = IBV_QPS_RTR;
    CHECK(!ibv_modify_qp(qp, &a,
                         IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
                             IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER));
    a.qp_state = IBV_QPS_RTS;
    CHECK(!ibv_modify_qp(qp, &a,
                         IBV_QP_STATE | IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
                             IBV_QP_MAX_QP_RD_ATOMIC));
}

static void connect_pair(void) {
    left = new_qp(), right = new_qp();
    connect_qp(left, right->qp_num);
    connect_qp(right, left->qp_num);
}

static struct ibv_qp_ex *extended_pair(void) {
    struct ibv_qp_init_attr_ex attr = {.send_cq = cq,
                                       .recv_cq = cq,
                                       .cap = {7, 7, 3, 1, 64},
                                       .qp_type = IBV_QPT_RC,
                                       .sq_sig_all = 1,
                                       .pd = pd,
                                       .comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS,
                                       .send_ops_flags = IBV_QP_EX_WITH_SEND | IBV_QP_EX_WITH_RDMA_WRITE};
    left = CHECK(ibv_create_qp_ex(context, &attr)), right = new_qp();
    connect_qp(left, right->qp_num), connect_qp(right, left->qp_num);
    return ibv_qp_to_qp_ex(left);
}

static int post(enum ibv_wr_opcode opcode, uint64_t id, uint32_t length) {
    struct ibv_sge sge = {(uintptr_t)source->addr, length, source->lkey};
    struct ibv_send_wr *bad, wr = {.wr_id = id,
                                   .sg_list = &sge,
                                   .num_sge = 1,
                                   .opcode = opcode,
                                   .wr.rdma = {(uintptr_t)target->addr, target->rkey}};
    return ibv_post_send(left, &wr, &bad);
}

static int post_receive(uint64_t id) {
    struct ibv_sge sge = {(uintptr_t)target->addr, SIZE, target->lkey};
    struct ibv_recv_wr *bad, wr = {.wr_id = id, .sg_list = &sge, .num_sge = 1};
    return srq ? ibv_post_srq_recv(srq, &wr, &bad) : ibv_post_recv(right, &wr, &bad);
}

static struct ibv_wc completion(void) {
    struct ibv_wc wc;
    int found;
    while (!(found = ibv_poll_cq(cq, 1, &wc)))
        ;
    CHECK(found == 1);
    return wc;
}

static bool readable(int fd, int ms) { return poll(&(struct pollfd){fd, POLLIN}, 1, ms) == 1; }

static bool arrived(void) { return !memcmp(source->addr, target->addr, SIZE); }

// In main, RUN runs a check if the first argument names it.
#define RUN(check)                                                                                           \
    if (!strcmp(argv[1], #check))                                                                            \
    return check(), 0
