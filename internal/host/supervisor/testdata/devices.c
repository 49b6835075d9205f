// devices NAME NAME: one process uses two devices, while the second is unplugged and plugged in again.
// It prints a word when it wants the test to act, and reads a line when the test has.
#include <errno.h>
#include <rdma/rdma_cma.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define CHECK(holds)                                                                                         \
    ({                                                                                                       \
        __auto_type result = (holds);                                                                        \
        if (!result) {                                                                                       \
            fprintf(stderr, "line %d: %s (errno %d)\n", __LINE__, #holds, errno);                            \
            exit(1);                                                                                         \
        }                                                                                                    \
        result;                                                                                              \
    })

struct device {
    struct ibv_context *context;
    struct ibv_pd *pd;
    struct ibv_comp_channel *channel;
    struct ibv_cq *cq;
    struct ibv_mr *mr;
    union ibv_gid gid;
    char data[64];
};

static struct ibv_device *find(const char *name) {
    for (struct ibv_device **list = CHECK(ibv_get_device_list(NULL)); *list; list++)
        if (!strcmp(ibv_get_device_name(*list), name))
            return *list;
    return NULL;
}

static void open_device(struct device *d, const char *name) {
    d->context = CHECK(ibv_open_device(CHECK(find(name))));
    d->pd = CHECK(ibv_alloc_pd(d->context));
    d->channel = CHECK(ibv_create_comp_channel(d->context));
    d->cq = CHECK(ibv_create_cq(d->context, 4, NULL, d->channel, 0));
    d->mr = CHECK(ibv_reg_mr(d->pd, d->data, sizeof d->data, IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE));
    CHECK(!ibv_query_gid(d->context, 1, 1, &d->gid));
}

static struct ibv_qp *create_qp(struct device *d) {
    return CHECK(ibv_create_qp(d->pd, &(struct ibv_qp_init_attr){.send_cq = d->cq, .recv_cq = d->cq, .cap = {1, 1, 1, 1},
                                                                 .qp_type = IBV_QPT_RC, .sq_sig_all = 1}));
}

static void join(struct ibv_qp *qp, struct ibv_qp *peer, union ibv_gid gid) {
    struct ibv_qp_attr a = {.port_num = 1, .qp_access_flags = IBV_ACCESS_REMOTE_WRITE, .path_mtu = IBV_MTU_1024,
                            .dest_qp_num = peer->qp_num, .timeout = 18, .retry_cnt = 7,
                            .ah_attr = {.is_global = 1, .port_num = 1, .grh = {.dgid = gid, .sgid_index = 1, .hop_limit = 9}}};
    a.qp_state = IBV_QPS_INIT;
    CHECK(!ibv_modify_qp(qp, &a, IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS));
    a.qp_state = IBV_QPS_RTR;
    CHECK(!ibv_modify_qp(qp, &a, IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
                                     IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER));
    a.qp_state = IBV_QPS_RTS;
    CHECK(!ibv_modify_qp(qp, &a, IBV_QP_STATE | IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
                                     IBV_QP_MAX_QP_RD_ATOMIC));
}

// copy writes a text from one device to another, and waits for its completion event.
static void copy(struct device *from, struct device *to, const char *text) {
    struct ibv_qp *ours = create_qp(from), *theirs = create_qp(to);
    join(ours, theirs, to->gid);
    join(theirs, ours, from->gid);
    strcpy(from->data, text);
    struct ibv_send_wr *bad, wr = {.opcode = IBV_WR_RDMA_WRITE, .wr.rdma = {(uintptr_t)to->data, to->mr->rkey}, .num_sge = 1,
                                   .sg_list = &(struct ibv_sge){(uintptr_t)from->data, sizeof from->data, from->mr->lkey}};
    struct ibv_cq *cq;
    struct ibv_wc wc;
    void *unused;
    CHECK(!ibv_req_notify_cq(from->cq, 0) && !ibv_post_send(ours, &wr, &bad) && !ibv_get_cq_event(from->channel, &cq, &unused));
    CHECK(ibv_poll_cq(cq, 1, &wc) == 1 && !wc.status && !strcmp(to->data, text));
}

static void ask(const char *word) {
    puts(word);
    fflush(stdout);
    CHECK(getchar() == '\n');
}

int main(int argc, char **argv) {
    static struct device first, second, again;
    open_device(&first, argv[1]);
    open_device(&second, argv[2]);
    CHECK(ibv_get_device_guid(first.context->device) != ibv_get_device_guid(second.context->device));
    copy(&first, &second, "there");
    copy(&second, &first, "and back");

    struct rdma_event_channel *channel = CHECK(rdma_create_event_channel());
    struct rdma_cm_id *id;
    struct sockaddr_in address = {.sin_family = AF_INET};
    memcpy(&address.sin_addr, second.gid.raw + 12, 4);
    CHECK(!rdma_create_id(channel, &id, NULL, RDMA_PS_TCP) && !rdma_bind_addr(id, (struct sockaddr *)&address));
    CHECK(!strcmp(ibv_get_device_name(id->verbs->device), argv[2]));

    ask("unplug");
    struct ibv_async_event fatal;
    struct rdma_cm_event *removal;
    CHECK(!ibv_get_async_event(second.context, &fatal) && fatal.event_type == IBV_EVENT_DEVICE_FATAL);
    CHECK(!rdma_get_cm_event(channel, &removal) && removal->event == RDMA_CM_EVENT_DEVICE_REMOVAL);
    CHECK(!ibv_alloc_pd(second.context) && errno == EIO && !find(argv[2]));
    copy(&first, &first, "alone");

    ask("plug");
    open_device(&again, argv[2]);
    CHECK(!memcmp(&again.gid, &second.gid, sizeof again.gid));
    copy(&first, &again, "there again");
    copy(&again, &first, "and back again");
    return 0;
}
