// What rdma_cm answers to unusual calls, one line for each. cm.txt holds the
// answers of Linux's rxe.
//
//   cm OWN SILENT OTHER   the device's IPv4 address, a neighbour's that nobody
//   has, and an address
//                         of this host on an interface with no device
//   cm threads            threads make their first calls together
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <errno.h>
#include <fcntl.h>
#include <infiniband/ib.h>
#include <infiniband/sa.h>
#include <poll.h>
#include <pthread.h>
#include <rdma/rdma_cma.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static const char *own, *silent, *other;
static struct rdma_event_channel *channel;
static struct rdma_cm_event last; // a copy of the latest event

// NEED ends the program unless its argument is true, and is that argument.
#define NEED(ok)                                                                                             \
    ({                                                                                                       \
        __auto_type value = (ok);                                                                            \
        if (!value)                                                                                          \
            printf("line %d: %s\n", __LINE__, strerror(errno)), exit(1);                                     \
        value;                                                                                               \
    })

static void say(const char *what, int result) {
    printf("%s: %s\n", what, result == 0 ? "ok" : strerrorname_np(result < 0 ? errno : result));
}

static struct sockaddr *at(const char *ip, int port) {
    struct sockaddr_in6 *address = calloc(1, sizeof *address);
    if (inet_pton(AF_INET, ip, &((struct sockaddr_in *)address)->sin_addr) == 1)
        address->sin6_family = AF_INET;
    else if (inet_pton(AF_INET6, ip, &address->sin6_addr) == 1)
        address->sin6_family = AF_INET6;
    address->sin6_port = htons(port);
    return (struct sockaddr *)address;
}

static struct rdma_cm_id *create(enum rdma_port_space space) {
    struct rdma_cm_id *id;
    NEED(!rdma_create_id(channel, &id, NULL, space));
    return id;
}

static struct rdma_cm_id *bound(enum rdma_port_space space, const char *ip, int port) {
    struct rdma_cm_id *id = create(space);
    NEED(!rdma_bind_addr(id, at(ip, port)));
    return id;
}

// next takes an event, and prints it unless what is null.
static struct rdma_cm_id *next(const char *what) {
    struct rdma_cm_event *event;
    NEED(poll(&(struct pollfd){channel->fd, POLLIN}, 1, 30000) == 1 && !rdma_get_cm_event(channel, &event));
    last = *event;
    rdma_ack_cm_event(event);
    if (last.event == RDMA_CM_EVENT_TIMEWAIT_EXIT) // it comes when it will
        return next(what);
    if (what)
        printf("%s: %s %d\n", what, rdma_event_str(last.event) + strlen("RDMA_CM_EVENT_"), last.status);
    return last.id;
}

static struct rdma_cm_id *resolved(enum rdma_port_space space, int port) {
    struct rdma_cm_id *id = create(space);
    NEED(!rdma_resolve_addr(id, NULL, at(own, port), 5000));
    return next(NULL);
}

static struct rdma_cm_id *routed(enum rdma_port_space space, int port) {
    NEED(!rdma_resolve_route(resolved(space, port), 5000));
    return next(NULL);
}

static int flag(struct rdma_cm_id *id, int name, int value) {
    return rdma_set_option(id, RDMA_OPTION_ID, name, &value, sizeof value);
}

static int byte(struct rdma_cm_id *id, int name, uint8_t value) {
    return rdma_set_option(id, RDMA_OPTION_ID, name, &value, sizeof value);
}

static void attributes(const char *what, struct rdma_cm_id *id, enum ibv_qp_state state) {
    struct ibv_qp_attr a = {.qp_state = state};
    int mask;
    if (rdma_init_qp_attr(id, &a, &mask))
        return say(what, -1);
    printf("%s: mask %#x, access %#x, qkey %#x, timeout %d, retries %d and %d\n", what, mask,
           a.qp_access_flags, a.qkey, a.timeout, a.retry_cnt, a.rnr_retry);
}

static void binding(void) {
    struct rdma_cm_id *id;
    say("create in port space 7", rdma_create_id(channel, &id, NULL, 7));
    say("create in the IPoIB port space", rdma_create_id(channel, &id, NULL, RDMA_PS_IPOIB));
    say("bind IPoIB to the device", rdma_bind_addr(id, at(own, 0)));
    say("bind IPoIB to any address", rdma_bind_addr(id, at("0.0.0.0", 7000)));
    say("resolve with IPoIB", rdma_resolve_addr(id, NULL, at(own, 1), 5000));
    next("resolved with IPoIB");

    say("bind to nobody's address", rdma_bind_addr(create(RDMA_PS_TCP), at(silent, 0)));
    say("bind to an address with no device", rdma_bind_addr(create(RDMA_PS_TCP), at(other, 0)));
    id = bound(RDMA_PS_TCP, own, 7001);
    printf("the peer of a bound ID: family %d\n", rdma_get_peer_addr(id)->sa_family);
    say("bind twice", rdma_bind_addr(id, at(own, 7002)));
    say("bind to a taken address", rdma_bind_addr(create(RDMA_PS_TCP), at(own, 7001)));
    say("bind any address to a taken port", rdma_bind_addr(create(RDMA_PS_TCP), at("0.0.0.0", 7001)));
    say("bind to that port in another space", rdma_bind_addr(create(RDMA_PS_UDP), at(own, 7001)));
    say("bind :: to that port", rdma_bind_addr(create(RDMA_PS_TCP), at("::", 7001)));
    struct rdma_cm_id *only = create(RDMA_PS_TCP);
    say("AFONLY", flag(only, RDMA_OPTION_ID_AFONLY, 1));
    say("bind :: to that port with AFONLY", rdma_bind_addr(only, at("::", 7001)));

    struct sockaddr_ib native = {.sib_family = AF_IB,
                                 .sib_sid = htobe64(RDMA_IB_IP_PS_TCP),
                                 .sib_sid_mask = htobe64(RDMA_IB_IP_PS_MASK)};
    id = create(RDMA_PS_IB);
    say("bind to any AF_IB address", rdma_bind_addr(id, (struct sockaddr *)&native));
    printf("its family: %d\n", rdma_get_local_addr(id)->sa_family);
    native.sib_addr.sib_addr8[0] = 0xfe;
    say("bind to an AF_IB GID", rdma_bind_addr(create(RDMA_PS_IB), (struct sockaddr *)&native));

    struct rdma_cm_id *sharers[] = {create(RDMA_PS_TCP), create(RDMA_PS_TCP)};
    for (int i = 0; i < 2; i++)
        say("bind with REUSEADDR",
            flag(sharers[i], RDMA_OPTION_ID_REUSEADDR, 1) ?: rdma_bind_addr(sharers[i], at(own, 7003)));
    say("listen on a shared port", rdma_listen(sharers[0], 1));
    rdma_destroy_id(sharers[1]);
    say("listen once it is not shared", rdma_listen(sharers[0], -5));
    say("disconnect a listener", rdma_disconnect(sharers[0]));
    say("listen twice", rdma_listen(sharers[0], 1));
    say("REUSEADDR on a listener", flag(sharers[0], RDMA_OPTION_ID_REUSEADDR, 1));
    say("listen unbound", rdma_listen(create(RDMA_PS_TCP), 1));
}

static void resolving(void) {
    struct rdma_cm_id *id = create(RDMA_PS_TCP);
    say("route before the address", rdma_resolve_route(bound(RDMA_PS_TCP, own, 0), 5000));
    say("disconnect a bound ID", rdma_disconnect(bound(RDMA_PS_TCP, own, 0)));
    say("notify an idle ID", rdma_notify(id, IBV_EVENT_COMM_EST));
    attributes("attributes of an idle ID", id, IBV_QPS_INIT);
    say("resolve across families",
        rdma_resolve_addr(bound(RDMA_PS_TCP, own, 0), NULL, at("fd00:18::77", 1), 5000));
    say("resolve nobody's address", rdma_resolve_addr(id, NULL, at(silent, 1), 300));
    next("resolved nobody's address");
    printf("it has a device: %d\n", id->verbs != NULL);
    say("resolve again", rdma_resolve_addr(id, NULL, at(own, 1), 5000));
    next("resolved again");
    say("resolve twice", rdma_resolve_addr(id, NULL, at(own, 1), 5000));
    say("listen after resolving", rdma_listen(id, 1));
    say("connect before the route", rdma_connect(id, &(struct rdma_conn_param){.qp_num = 99}));
    attributes("INIT before connecting", id, IBV_QPS_INIT);
    attributes("RTR before connecting", id, IBV_QPS_RTR);
    attributes("state 9", id, 9);
    attributes("RTS of UD", resolved(RDMA_PS_UDP, 1), IBV_QPS_RTS);

    say("an option of the wrong length", flag(id, RDMA_OPTION_ID_TOS, 0));
    say("an unknown option", flag(id, 9, 0));
    say("an ACK timeout on UD", byte(create(RDMA_PS_UDP), RDMA_OPTION_ID_ACK_TIMEOUT, 14));
    say("TOS and an ACK timeout",
        byte(id, RDMA_OPTION_ID_TOS, 96) ?: byte(id, RDMA_OPTION_ID_ACK_TIMEOUT, 12));
    NEED(!rdma_resolve_route(id, 5000));
    struct ibv_sa_path_rec *path = next(NULL)->route.path_rec;
    printf("the path: class %d, hops %d, lifetime %d, rate %d, reversible %d, "
           "pkey %#x, to itself %d\n",
           path->traffic_class, path->hop_limit, path->packet_life_time, path->rate, path->reversible,
           path->pkey, !memcmp(&path->dgid, &path->sgid, 16));

    struct ibv_path_data data = {.flags =
                                     IBV_PATH_FLAG_GMP | IBV_PATH_FLAG_PRIMARY | IBV_PATH_FLAG_BIDIRECTIONAL,
                                 .path = {.dgid = path->dgid,
                                          .sgid = path->sgid,
                                          .tclass = 32,
                                          .mtu = 0x80 | IBV_MTU_512,
                                          .flowlabel_hoplimit = htonl(5 << 8 | 9)}};
    say("set a path",
        rdma_set_option(resolved(RDMA_PS_TCP, 1), RDMA_OPTION_IB, RDMA_OPTION_IB_PATH, &data, sizeof data));
    path = next("the path is set")->route.path_rec;
    printf("that path: class %d, hops %d, MTU %d, flow %d\n", path->traffic_class, path->hop_limit, path->mtu,
           ntohl(path->flow_label));
}

static void connecting(void) {
    static char private[255];
    NEED(!rdma_listen(bound(RDMA_PS_TCP, "0.0.0.0", 7010), 4));
    struct rdma_cm_id *client = routed(RDMA_PS_TCP, 7010);
    struct rdma_conn_param p = {.qp_num = 1000,
                                .private_data = private,
                                .private_data_len = 57,
                                .retry_count = 15,
                                .rnr_retry_count = 200};
    say("57 private bytes", rdma_connect(client, &p));
    p.private_data_len = 56;
    say("an ACK timeout of 0", byte(client, RDMA_OPTION_ID_ACK_TIMEOUT, 0));
    say("retry counts above 7", rdma_connect(client, &p));
    struct rdma_cm_id *server = next("the request");
    printf("its parameters: %d bytes, retries %d and %d\n", last.param.conn.private_data_len,
           last.param.conn.retry_count, last.param.conn.rnr_retry_count);
    say("connect twice", rdma_connect(client, &p));
    say("notify too early", rdma_notify(server, IBV_EVENT_COMM_EST));
    attributes("RTR while waiting", client, IBV_QPS_RTR);
    attributes("INIT of a request", server, IBV_QPS_INIT);
    attributes("RTR of a request", server, IBV_QPS_RTR);
    attributes("SQD of a request", server, IBV_QPS_SQD);
    p.qp_num++;
    say("accept", rdma_accept(server, &p));
    next("the response");
    attributes("RTS after the response", client, IBV_QPS_RTS);
    say("establish", rdma_establish(client));
    next("the server");
    say("notify too late", rdma_notify(server, IBV_EVENT_COMM_EST));
    say("notify of another event", rdma_notify(server, IBV_EVENT_QP_FATAL));
    say("reject too late", rdma_reject(server, NULL, 0));
    say("disconnect", rdma_disconnect(client));
    next("the server");
    say("disconnect in return", rdma_disconnect(server));
    next("the client");
    say("disconnect twice", rdma_disconnect(client));
    rdma_destroy_id(client);
    rdma_destroy_id(server);

    p.qp_num++;
    NEED(!rdma_connect(routed(RDMA_PS_TCP, 7010), &p));
    server = next(NULL);
    say("reject with 149 bytes", rdma_reject(server, private, 149));
    say("reject for a vendor's option", rdma_reject_ece(server, private, 148));
    next("the client");
    p.qp_num++;
    NEED(!rdma_connect(routed(RDMA_PS_TCP, 7011), &p));
    next("a port with no listener");
    NEED(!rdma_connect(routed(RDMA_PS_UDP, 7011), &p));
    next("a UD port with no listener");

    // This comes last, because Linux then sends the connection's messages along an empty path.
    p.qp_num++;
    NEED(!rdma_connect(client = routed(RDMA_PS_TCP, 7010), &p));
    p.qp_num++;
    NEED(!rdma_accept(next(NULL), &p) && !rdma_establish(next(NULL)));
    say("notify of a migration", rdma_notify(next(NULL), IBV_EVENT_PATH_MIG));
}

static void joining(void) {
    struct rdma_cm_id *id = bound(RDMA_PS_UDP, own, 0);
    for (int i = 0; i < 2; i++) {
        say("join", rdma_join_multicast(id, at("239.1.2.3", 0), NULL));
        next("joined");
    }
    printf("the group: QP %#x, qkey %#x, hops %d\n", last.param.ud.qp_num, last.param.ud.qkey,
           last.param.ud.ah_attr.grh.hop_limit);
    for (int i = 0; i < 3; i++)
        say("leave", rdma_leave_multicast(id, at("239.1.2.3", 0)));
    struct rdma_cm_join_mc_attr_ex sender = {RDMA_CM_JOIN_MC_ATTR_ADDRESS | RDMA_CM_JOIN_MC_ATTR_JOIN_FLAGS,
                                             RDMA_MC_JOIN_FLAG_SENDONLY_FULLMEMBER, at("239.1.2.4", 0)};
    say("join only to send", rdma_join_multicast_ex(id, &sender, NULL));
    next("joined");
    say("join 0.0.0.0", rdma_join_multicast(id, at("0.0.0.0", 0), NULL));
    say("join with RC", rdma_join_multicast(bound(RDMA_PS_TCP, own, 0), at("239.1.2.3", 0), NULL));
    say("join unbound", rdma_join_multicast(create(RDMA_PS_UDP), at("239.1.2.3", 0), NULL));
}

// command writes to a channel as librdmacm would not.
static int command(int fd, uint32_t number, uint16_t out, const void *body, uint16_t size) {
    struct {
        uint32_t number;
        uint16_t in, out;
        char body[512];
    } message = {number, size, out};
    memcpy(message.body, body, size);
    return write(fd, &message, 8 + size) < 0 ? -1 : 0;
}

static void raw_commands(void) {
    enum { CREATE = 0, DESTROY = 1, GET_OPTION = 13, LEAVE = 17, MIGRATE = 18, QUERY = 19 };
    int fd = NEED(rdma_create_event_channel())->fd;
    uint32_t answer[128];
    struct {
        uint64_t uid;
        void *response;
        uint64_t space;
    } create = {1, answer, RDMA_PS_TCP};
    say("create with no room", command(fd, CREATE, 3, &create, sizeof create));
    NEED(!command(fd, CREATE, 4, &create, sizeof create));
    struct {
        void *response;
        uint32_t id, value;
    } query = {answer, answer[0], 3};
    say("an unknown query", command(fd, QUERY, sizeof answer, &query, sizeof query));
    say("get an option", command(fd, GET_OPTION, 0, &query, sizeof query));
    say("command 99", command(fd, 99, 0, &query, sizeof query));
    say("another channel's ID", command(channel->fd, DESTROY, 4, &query, sizeof query));
    query.value = 999;
    say("migrate from a closed descriptor", command(channel->fd, MIGRATE, 4, &query, sizeof query));
    query.value = 1;
    say("migrate from another file", command(channel->fd, MIGRATE, 4, &query, sizeof query));
    query.id = 99999;
    say("an unknown ID", command(fd, DESTROY, 4, &query, sizeof query));
    say("an unknown group", command(fd, LEAVE, 4, &query, sizeof query));
}

static void paths_to_nobody(void) {
    struct rdma_cm_id *id = routed(RDMA_PS_TCP, 1);
    struct ibv_cq *cq = NEED(ibv_create_cq(id->verbs, 1, NULL, NULL, 0));
    NEED(!rdma_create_qp(id, NULL,
                         &(struct ibv_qp_init_attr){
                             .send_cq = cq, .recv_cq = cq, .cap = {1, 1, 1, 1}, .qp_type = IBV_QPT_RC}));
    struct ibv_qp_attr a = {
        .qp_state = IBV_QPS_RTR,
        .path_mtu = IBV_MTU_1024,
        .dest_qp_num = 99,
        .ah_attr = {.is_global = 1,
                    .port_num = 1,
                    .grh = {.sgid_index = 1, .hop_limit = 1, .dgid.raw = {[10] = 0xff, 0xff}}}};
    inet_pton(AF_INET, silent, a.ah_attr.grh.dgid.raw + 12);
    int mask = IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
               IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER;
    say("RTR to nobody", ibv_modify_qp(id->qp, &a, mask));
    say("an address handle for nobody", ibv_create_ah(id->pd, &a.ah_attr) ? 0 : -1);
    inet_pton(AF_INET, own, a.ah_attr.grh.dgid.raw + 12);
    say("RTR to somebody", ibv_modify_qp(id->qp, &a, mask));
    printf("fork needs no care: %d\n", ibv_is_fork_initialized() == IBV_FORK_UNNEEDED);
}

static pthread_barrier_t start;

static void *first_calls(void *unused) {
    pthread_barrier_wait(&start);
    struct rdma_cm_id *id;
    NEED(!rdma_create_id(NULL, &id, NULL, RDMA_PS_TCP) && !rdma_bind_addr(id, at("0.0.0.0", 0)) &&
         !rdma_resolve_addr(id, NULL, at("127.0.0.1", 1), 5000) && !rdma_resolve_route(id, 5000) &&
         id->verbs);
    return unused;
}

int main(int argc, char **argv) {
    setlinebuf(stdout);
    if (argc == 2) {
        pthread_t threads[8];
        pthread_barrier_init(&start, NULL, 8);
        for (int i = 0; i < 8; i++)
            pthread_create(&threads[i], NULL, first_calls, NULL);
        for (int i = 0; i < 8; i++)
            pthread_join(threads[i], NULL);
        return 0;
    }
    own = argv[1], silent = argv[2], other = argv[3];
    channel = NEED(rdma_create_event_channel());
    binding();
    resolving();
    connecting();
    joining();
    raw_commands();
    paths_to_nobody();
}
