// replica: lend one copy of the register to whoever connects, on any device.
#include "register.h"

static struct copy copy;

static void hang_up(struct rdma_cm_id *id) {
    if (id->context)
        ibv_dereg_mr(id->context);
    if (id->qp)
        rdma_destroy_qp(id);
    rdma_destroy_id(id);
}

static int accept_client(struct rdma_cm_id *id) {
    if (create_qp(id))
        return -1;
    // Each device has its own keys, so the copy is registered for each connection.
    int access = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE;
    struct ibv_mr *mr = id->context = ibv_reg_mr(id->pd, &copy, sizeof copy, access);
    if (!mr)
        return -1;
    struct place place = {(uintptr_t)&copy, mr->rkey};
    return rdma_accept(id, &(struct rdma_conn_param){.private_data = &place,
                                                     .private_data_len = sizeof place,
                                                     .responder_resources = 1});
}

int main(void) {
    struct rdma_event_channel *channel = rdma_create_event_channel();
    struct rdma_cm_id *listener;
    struct sockaddr_in any = {.sin_family = AF_INET, .sin_port = htons(PORT)};
    if (!channel || rdma_create_id(channel, &listener, NULL, RDMA_PS_TCP) ||
        rdma_bind_addr(listener, (struct sockaddr *)&any) || rdma_listen(listener, 8))
        die("listen");
    puts("ready");
    fflush(stdout);

    for (struct rdma_cm_event *event; !rdma_get_cm_event(channel, &event);) {
        struct rdma_cm_id *id = event->id;
        enum rdma_cm_event_type kind = event->event;
        rdma_ack_cm_event(event);
        if (kind == RDMA_CM_EVENT_ESTABLISHED || id == listener)
            continue;
        if (kind != RDMA_CM_EVENT_CONNECT_REQUEST || accept_client(id))
            hang_up(id);
    }
    die("wait for an event");
}
