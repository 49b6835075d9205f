// What values.c and habits.c share: a pair of QPs that each case makes in a process of its own.
// A case prints what it saw, on one line. "PROGRAM [NAME...]" runs the cases, and GID is the GID index.
#define _GNU_SOURCE
#include <errno.h>
#include <infiniband/verbs.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#pragma GCC diagnostic ignored "-Wunused-function"

enum { SIZE = 1 << 16, QKEY = 0x1234, PATIENCE_S = 20 };
enum { REMOTE = IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC };
enum { ACCESS = REMOTE | IBV_ACCESS_LOCAL_WRITE };

static const char *errno_name(int e) { return e ? strerrorname_np(e) : "ok"; }
#define SAY(...) (putchar(' '), printf(__VA_ARGS__))
// GIVES says what a call returned, and MAKES whether it made its object.
#define GIVES(call) ({ int result = (call); SAY("%s", errno_name(result < 0 ? errno : result)); result; })
#define MAKES(call) ({ __auto_type made = (call); SAY("%s", errno_name(made ? 0 : errno)); made; })
// NEED and DO end the case if a step fails.
#define NEED(call) ({ __auto_type made = (call); if (!made) SAY("%s", errno_name(errno)), exit(0); made; })
#define DO(call) ({ int result = (call); if (result) SAY("%s", errno_name(result < 0 ? errno : result)), exit(0); })

struct end {
    struct ibv_qp *qp;
    struct ibv_cq *cq;
    struct ibv_mr *mr;
    struct ibv_qp_cap cap;
    char *memory;
};

static struct ibv_context *context;
static struct ibv_device_attr device;
static struct ibv_pd *pd;
static struct end a, b;

// A case changes these before it makes or connects its QPs.
static struct ibv_qp_init_attr shape = {.qp_type = IBV_QPT_RC, .cap = {15, 15, 1, 1, 0}, .sq_sig_all = 1};
static struct ibv_qp_attr attr = {.port_num = 1, .qp_access_flags = REMOTE, .qkey = QKEY, .path_mtu = IBV_MTU_1024,
                                  .timeout = 18, .retry_cnt = 6, .rnr_retry = 7, .min_rnr_timer = 1,
                                  .max_rd_atomic = 1, .max_dest_rd_atomic = 1,
                                  .ah_attr = {.is_global = 1, .port_num = 1, .grh.hop_limit = 1}};
static uint32_t high_qpn_bits;

static char *map(size_t size, int protection) { return mmap(NULL, size, protection, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0); }

static void open_device(void) {
    context = NEED(ibv_open_device(NEED(NEED(ibv_get_device_list(NULL))[0])));
    DO(ibv_query_device(context, &device));
    pd = NEED(ibv_alloc_pd(context));
    attr.ah_attr.grh.sgid_index = atoi(getenv("GID") ?: "1");
    DO(ibv_query_gid(context, 1, attr.ah_attr.grh.sgid_index, &attr.ah_attr.grh.dgid));
}

static void make(struct end *e) {
    e->memory = memset(map(SIZE, PROT_READ | PROT_WRITE), e == &a ? 'a' : 'b', SIZE);
    e->mr = NEED(ibv_reg_mr(pd, e->memory, SIZE, ACCESS));
    struct ibv_qp_init_attr init = shape;
    init.send_cq = init.recv_cq = e->cq = e->cq ?: NEED(ibv_create_cq(context, 255, NULL, NULL, 0));
    e->qp = NEED(ibv_create_qp(pd, &init));
    e->cap = init.cap;
}

// move makes a transition with the attributes that it needs, and any more.
static int move(struct end *e, enum ibv_qp_state to, int more) {
    int rc = e->qp->qp_type == IBV_QPT_RC, ud = e->qp->qp_type == IBV_QPT_UD, mask = IBV_QP_STATE | more;
    struct end *peer = e == &a ? &b : &a;
    if (to == IBV_QPS_INIT)
        mask |= IBV_QP_PKEY_INDEX | IBV_QP_PORT | (ud ? IBV_QP_QKEY : IBV_QP_ACCESS_FLAGS);
    if (to == IBV_QPS_RTR && !ud)
        mask |= IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
                (rc ? IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER : 0);
    if (to == IBV_QPS_RTS && e->qp->state == IBV_QPS_RTR)
        mask |= IBV_QP_SQ_PSN | (rc ? IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC : 0);
    attr.qp_state = to;
    attr.dest_qp_num = (peer->qp ?: e->qp)->qp_num | high_qpn_bits;
    return ibv_modify_qp(e->qp, &attr, mask);
}

static void connect_end(struct end *e) {
    for (int to = IBV_QPS_INIT; to <= IBV_QPS_RTS; to++)
        DO(move(e, to, 0));
}

static void pair(void) { make(&a), make(&b), connect_end(&a), connect_end(&b); }

static struct ibv_qp_attr query(struct end *e) {
    struct ibv_qp_attr now;
    DO(ibv_query_qp(e->qp, &now, ~0 & 0x1fffff, &(struct ibv_qp_init_attr){0}));
    return now;
}

// request returns a request from a to b, which a case may change before it posts it.
static struct ibv_send_wr *request(enum ibv_wr_opcode opcode, uint32_t length) {
    static struct ibv_sge sge;
    static struct ibv_send_wr wr;
    sge = (struct ibv_sge){(uintptr_t)a.memory, length, a.mr->lkey};
    wr = (struct ibv_send_wr){.sg_list = &sge, .num_sge = 1, .opcode = opcode, .wr.rdma = {(uintptr_t)b.memory, b.mr->rkey}};
    if (opcode == IBV_WR_ATOMIC_FETCH_AND_ADD)
        wr.wr.atomic = (typeof(wr.wr.atomic)){(uintptr_t)b.memory, 1, 0, b.mr->rkey};
    if (a.qp->qp_type == IBV_QPT_UD)
        wr.wr.ud = (typeof(wr.wr.ud)){NEED(ibv_create_ah(pd, &attr.ah_attr)), b.qp->qp_num, QKEY};
    return &wr;
}

static int post(struct ibv_send_wr *wr) { return ibv_post_send(a.qp, wr, &wr); }

static void receive(uint32_t length) {
    struct ibv_sge sge = {(uintptr_t)b.memory, length, b.mr->lkey};
    struct ibv_recv_wr *bad, wr = {.sg_list = &sge, .num_sge = 1};
    DO(ibv_post_recv(b.qp, &wr, &bad));
}

static struct ibv_wc completion(struct end *e) {
    struct ibv_wc wc;
    for (time_t end = time(NULL) + PATIENCE_S; !ibv_poll_cq(e->cq, 1, &wc); usleep(500))
        if (time(NULL) > end)
            SAY("no completion"), exit(0);
    return wc;
}

static void ends(struct end *e) { SAY("(%s)", ibv_wc_status_str(completion(e).status)); }
static void perform(struct ibv_send_wr *wr) { DO(post(wr)), ends(&a); }
static void exchange(uint32_t length) { receive(SIZE), perform(request(IBV_WR_SEND, length)), ends(&b); }

struct test_case {
    const char *name;
    void (*run)(void);
};
#define CASE(name) {#name, name}

static int run_cases(const struct test_case *c, char **names) {
    for (; c->name; c++) {
        int wanted = !*names, status;
        for (char **name = names; *name; name++)
            wanted |= !strcmp(*name, c->name);
        if (!wanted)
            continue;
        printf("%s:", c->name), fflush(stdout);
        if (!fork())
            open_device(), c->run(), exit(0);
        wait(&status);
        puts(status ? " crashed" : "");
    }
    return 0;
}
