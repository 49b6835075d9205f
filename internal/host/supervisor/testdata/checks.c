// Checks of the device through stock libibverbs and librdmacm. "checks NAME" runs one, and exits
// with 0 or says which line failed.
#include "checks.h"

#include <libgen.h>
#include <sys/un.h>

// ---- Verbs ----

static void transfer(void) {
    open_device(), connect_pair();
    CHECK(!post(IBV_WR_RDMA_WRITE, 1, SIZE));
    CHECK(completion().status == IBV_WC_SUCCESS && arrived());
}

static void post_too_early(void) {
    open_device();
    left = new_qp(), right = new_qp();
    CHECK(post(IBV_WR_RDMA_WRITE, 1, 8) == EINVAL);
    connect_qp(left, right->qp_num), connect_qp(right, left->qp_num);
    CHECK(!post(IBV_WR_RDMA_WRITE, 2, 8) && completion().wr_id == 2);
}

static void resize_cq(void) {
    open_device(), connect_pair();
    for (uint64_t round = 0, id = 0; round < 8; round++) { // the entries lie across the ring's end in some
        for (int i = 0; i < 5; i++)
            CHECK(!post(IBV_WR_RDMA_WRITE, id + i, 8));
        CHECK(completion().wr_id == id++);
        CHECK(!ibv_resize_cq(cq, round % 2 ? 7 : 1000));
        for (int i = 1; i < 5; i++)
            CHECK(completion().wr_id == id++);
    }
}

static void resize_srq(void) {
    open_device();
    srq = CHECK(ibv_create_srq(pd, &(struct ibv_srq_init_attr){.attr = {3, 1}}));
    connect_pair();
    CHECK(!post_receive(0) && !post_receive(1) && !post_receive(2) && post_receive(3));
    CHECK(ibv_modify_srq(srq, &(struct ibv_srq_attr){.max_wr = 1}, IBV_SRQ_MAX_WR) == EINVAL);
    CHECK(!ibv_modify_srq(srq, &(struct ibv_srq_attr){.max_wr = 100, .srq_limit = 1},
                          IBV_SRQ_MAX_WR | IBV_SRQ_LIMIT));
    CHECK(!post_receive(3));
    for (uint64_t id = 0; id < 4; id++) {
        CHECK(!readable(context->async_fd, 0));
        CHECK(!post(IBV_WR_SEND, id, 8) && completion().wr_id == id && completion().wr_id == id);
    }
    struct ibv_async_event event;
    CHECK(!ibv_get_async_event(context, &event));
    CHECK(event.event_type == IBV_EVENT_SRQ_LIMIT_REACHED && event.element.srq == srq);
}

static void extended_api(void) {
    open_device();
    struct ibv_cq_ex *ex = CHECK(ibv_create_cq_ex(
        context, &(struct ibv_cq_init_attr_ex){.cqe = 8, .wc_flags = IBV_WC_STANDARD_FLAGS}));
    struct ibv_qp_init_attr_ex attr = {.send_cq = ibv_cq_ex_to_cq(ex),
                                       .recv_cq = cq,
                                       .cap = {4, 4, 1, 1, 64},
                                       .qp_type = IBV_QPT_RC,
                                       .pd = pd,
                                       .comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS,
                                       .send_ops_flags = IBV_QP_EX_WITH_SEND_WITH_IMM};
    left = CHECK(ibv_create_qp_ex(context, &attr)), right = new_qp();
    connect_qp(left, right->qp_num), connect_qp(right, left->qp_num);
    CHECK(!post_receive(1));
    struct ibv_qp_ex *qp = ibv_qp_to_qp_ex(left);
    ibv_wr_start(qp);
    qp->wr_id = 9, qp->wr_flags = IBV_SEND_SIGNALED;
    ibv_wr_send_imm(qp, htonl(0x01020304));
    ibv_wr_set_inline_data(qp, "hello", 6);
    CHECK(!ibv_wr_complete(qp));
    struct ibv_wc wc = completion();
    CHECK(wc.byte_len == 6 && ntohl(wc.imm_data) == 0x01020304 && !strcmp(target->addr, "hello"));
    while (ibv_start_poll(ex, &(struct ibv_poll_cq_attr){0}) == ENOENT)
        ;
    CHECK(ex->wr_id == 9 && ex->status == IBV_WC_SUCCESS);
    ibv_end_poll(ex);
}

// An event that nobody has read dies with its CQ, and the destruction does not wait for it.
static void unread_events(void) {
    open_device(), connect_pair();
    CHECK(!ibv_req_notify_cq(cq, 0) && !post(IBV_WR_RDMA_WRITE, 1, 8) && readable(channel->fd, PATIENCE_MS));
    target->rkey++;
    CHECK(!post(IBV_WR_RDMA_WRITE, 2, 8) && readable(context->async_fd, PATIENCE_MS));
    CHECK(!ibv_destroy_qp(left) && !ibv_destroy_qp(right) && !ibv_destroy_cq(cq));
    CHECK(!readable(channel->fd, 0) && !readable(context->async_fd, 0));
}

static void late_receive(void) {
    open_device(), connect_pair();
    target->rkey++;
    CHECK(!post(IBV_WR_RDMA_WRITE, 1, 8) && completion().status == IBV_WC_REM_ACCESS_ERR);
    CHECK(!ibv_req_notify_cq(cq, 0) && !post_receive(2) && readable(channel->fd, PATIENCE_MS));
    CHECK(completion().status == IBV_WC_WR_FLUSH_ERR);
}

// A fault rule takes the port down for a moment at the first packet.
static void port_events(void) {
    transfer();
    for (int i = 0; i < 2; i++) {
        struct ibv_async_event event;
        CHECK(!ibv_get_async_event(context, &event) && event.element.port_num == 1);
        CHECK(event.event_type == (i ? IBV_EVENT_PORT_ACTIVE : IBV_EVENT_PORT_ERR));
    }
}

// ---- Memory ----

static void bad_regions(void) {
    open_device();
    char *memory = source->addr;
    CHECK(!mprotect(memory + SIZE / 2, SIZE / 4, PROT_READ) && !munmap(memory + SIZE / 4 * 3, SIZE / 4));
    CHECK(ibv_reg_mr(pd, memory, SIZE / 4 * 3, IBV_ACCESS_REMOTE_READ));
    CHECK(!ibv_reg_mr(pd, memory, SIZE / 4 * 3, ACCESS) && errno == EFAULT);
    CHECK(!ibv_reg_mr(pd, memory, SIZE, 0) && errno == EFAULT);
    CHECK(ibv_reg_mr(pd, memory, SIZE, ACCESS | IBV_ACCESS_ON_DEMAND));
}

static void implicit_region(void) {
    open_device(), connect_pair();
    struct ibv_mr *all = CHECK(ibv_reg_mr(pd, NULL, SIZE_MAX, ACCESS | IBV_ACCESS_ON_DEMAND));
    source->lkey = all->lkey, target->rkey = all->rkey;
    CHECK(!post(IBV_WR_RDMA_WRITE, 1, SIZE) && completion().status == IBV_WC_SUCCESS && arrived());
}

static void unmapped_regions(void) {
    open_device(), connect_pair();
    CHECK(!mprotect((char *)target->addr + SIZE / 2, SIZE / 2, PROT_NONE));
    CHECK(!post(IBV_WR_RDMA_WRITE, 1, SIZE) && completion().status != IBV_WC_SUCCESS);
    connect_pair();
    CHECK(!munmap(source->addr, SIZE));
    CHECK(!post(IBV_WR_RDMA_WRITE, 2, 8) && completion().status == IBV_WC_LOC_PROT_ERR);
}

// A fork uses its parent's QPs, and each region stays in the process that registered it.
static void forked(void) {
    open_device(), connect_pair();
    int status;
    if (!fork()) {
        source = region('c');
        CHECK(!post(IBV_WR_RDMA_WRITE, 1, SIZE) && completion().status == IBV_WC_SUCCESS);
        _exit(*(char *)target->addr != 't');
    }
    CHECK(wait(&status) > 0 && status == 0 && ((char *)target->addr)[SIZE - 1] == 'c');
}

// After exec the process keeps its ID, and here maps other memory where the region was.
static void after_exec(void) {
    open_device(), connect_pair();
    int link[2], hold[2];
    CHECK(!pipe(link) && !pipe(hold));
    struct ibv_mr theirs;
    if (!fork()) {
        char address[32];
        theirs = *region('c');
        sprintf(address, "%p", theirs.addr);
        CHECK(write(link[1], &theirs, sizeof theirs) && dup2(link[1], 1) == 1 && dup2(hold[0], 0) == 0 &&
              !close(hold[1]));
        execl("/proc/self/exe", "checks", "squat", address, NULL);
    }
    char ready;
    CHECK(read(link[0], &theirs, sizeof theirs) == sizeof theirs && read(link[0], &ready, 1) == 1 &&
          ready == '!');
    target = &theirs;
    CHECK(!post(IBV_WR_RDMA_WRITE, 1, 8) && completion().status != IBV_WC_SUCCESS);
    int status;
    CHECK(!close(hold[1]) && wait(&status) > 0 && status == 0);
}

static int squat(const char *address) {
    char *wanted = (char *)strtoull(address, NULL, 16), end;
    char *memory = mmap(wanted, 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    return write(1, "!", 1) != 1 || read(0, &end, 1) || *memory;
}

static void not_dumpable(void) {
    CHECK(!prctl(PR_SET_DUMPABLE, 0));
    CHECK(!ibv_open_device(CHECK(CHECK(ibv_get_device_list(NULL))[0])));
}

// ---- Damage ----

static void scribble(void) {
    FILE *maps = CHECK(fopen("/proc/self/maps", "r"));
    char line[512];
    for (uint32_t *word, *end; fgets(line, sizeof line, maps);)
        if (strstr(line, "memfd:softrdma") && sscanf(line, "%p-%p", (void **)&word, (void **)&end) == 2)
            for (; word < end; word++)
                *word = random() % 4 ? random() % 8 : random();
    fclose(maps);
}

// What the supervisor sees if a process exits while one of its threads begins a call.
static void abandoned_call(void) {
    struct sockaddr_un to = {AF_UNIX};
    snprintf(to.sun_path, sizeof to.sun_path, "%s/shim", dirname(strdup(getenv("LD_PRELOAD"))));
    int call = socket(AF_UNIX, SOCK_SEQPACKET, 0);
    CHECK(!connect(call, (struct sockaddr *)&to, sizeof to) && !shutdown(call, SHUT_WR));
    CHECK(read(call, &to, sizeof to) == 0);
}

// Noise in every ring, in the doorbells and as commands, each time in the middle of a transfer.
static void garbage(void) {
    for (int round = 0; round < 10; round++) {
        if (!fork()) {
            srandom(round);
            open_device(), connect_pair();
            CHECK(!post_receive(1) && !post(IBV_WR_SEND, 1, SIZE) && ftruncate(context->cmd_fd, 0));
            for (int i = 0; i < 200; i++) {
                uint32_t command[32] = {random() % 40, 0x400000 | sizeof command / 4};
                for (int j = 2; j < 32; j++)
                    command[j] = random() % 4;
                if (i % 50 == 0)
                    scribble();
                (void)!write(context->cmd_fd, command, sizeof command);
            }
            _exit(0);
        }
        int status;
        CHECK(wait(&status) > 0 && status == 0);
    }
    transfer();
}

// The supervisor is killed while this polls.
static void orphaned(void) {
    open_device(), connect_pair();
    struct rdma_event_channel *events = CHECK(rdma_create_event_channel());
    printf("ready\n"), fflush(stdout);
    struct ibv_wc wc;
    int found;
    while (!(found = ibv_poll_cq(cq, 1, &wc)))
        ;
    CHECK(found < 0 && ibv_get_cq_event(channel, &cq, &(void *){0}));
    CHECK(ibv_get_async_event(context, &(struct ibv_async_event){0}));
    CHECK(rdma_get_cm_event(events, &(struct rdma_cm_event *){0}) && errno == ENODEV);
    CHECK(!ibv_alloc_pd(context) && errno == ENODEV);
    printf("all failed\n");
}

// ---- rdma_cm ----

static struct sockaddr *address(const char *text, int port) {
    struct sockaddr_in6 *six = calloc(1, sizeof *six);
    struct sockaddr_in *four = (void *)six;
    six->sin6_port = htons(port);
    six->sin6_family = strchr(text, ':') ? AF_INET6 : AF_INET;
    CHECK(inet_pton(six->sin6_family, text, strchr(text, ':') ? (void *)&six->sin6_addr : &four->sin_addr));
    return (struct sockaddr *)six;
}

static struct rdma_cm_id *new_id(void) {
    struct rdma_cm_id *id;
    CHECK(!rdma_create_id(CHECK(rdma_create_event_channel()), &id, NULL, RDMA_PS_TCP));
    return id;
}

static struct rdma_cm_event expect(struct rdma_cm_id *id, enum rdma_cm_event_type kind) {
    struct rdma_cm_event *event;
    CHECK(readable(id->channel->fd, PATIENCE_MS) && !rdma_get_cm_event(id->channel, &event));
    struct rdma_cm_event copy = *event;
    CHECK(copy.event == kind && !rdma_ack_cm_event(event));
    return copy;
}

static struct rdma_cm_id *listen_on(const char *host) {
    struct rdma_cm_id *id = new_id();
    CHECK(!rdma_bind_addr(id, address(host, 7000)) && !rdma_listen(id, 0));
    return id;
}

static struct ibv_qp *attach_qp(struct rdma_cm_id *id) {
    pd = CHECK(ibv_alloc_pd(context = id->verbs));
    cq = CHECK(ibv_create_cq(context, 15, NULL, NULL, 0));
    struct ibv_qp_init_attr attr = shape();
    CHECK(!rdma_create_qp(id, pd, &attr));
    source = target = region('s');
    return id->qp;
}

static struct rdma_cm_id *dial(struct rdma_cm_id *id, const char *host) {
    CHECK(!rdma_resolve_addr(id, NULL, address(host, 7000), 1000));
    expect(id, RDMA_CM_EVENT_ADDR_RESOLVED);
    CHECK(!rdma_resolve_route(id, 1000));
    expect(id, RDMA_CM_EVENT_ROUTE_RESOLVED);
    left = attach_qp(id);
    CHECK(!rdma_connect(id, &(struct rdma_conn_param){.retry_count = 7, .rnr_retry_count = 7}));
    return id;
}

static struct rdma_cm_id *answer(struct rdma_cm_id *listener) {
    struct rdma_cm_id *id = expect(listener, RDMA_CM_EVENT_CONNECT_REQUEST).id;
    right = attach_qp(id);
    CHECK(!rdma_accept(id, &(struct rdma_conn_param){.rnr_retry_count = 7}));
    return id;
}

static void cm_options(void) {
    struct rdma_cm_id *listener = listen_on("::"), *client = new_id(), *a = new_id(), *b = new_id();
    CHECK(rdma_bind_addr(a, address("::1", 7000)) && errno == EADDRNOTAVAIL);
    CHECK(!rdma_set_option(a, RDMA_OPTION_ID, RDMA_OPTION_ID_REUSEADDR, &(int){1}, sizeof(int)));
    CHECK(!rdma_set_option(b, RDMA_OPTION_ID, RDMA_OPTION_ID_REUSEADDR, &(int){1}, sizeof(int)));
    CHECK(!rdma_bind_addr(a, address("127.0.0.1", 7001)) && !rdma_bind_addr(b, address("127.0.0.1", 7001)));
    CHECK(!rdma_set_option(client, RDMA_OPTION_ID, RDMA_OPTION_ID_TOS, &(uint8_t){0x60}, 1));
    CHECK(!rdma_set_option(client, RDMA_OPTION_ID, RDMA_OPTION_ID_ACK_TIMEOUT, &(uint8_t){19}, 1));
    dial(client, "::1");
    struct rdma_cm_id *server = answer(listener);
    expect(client, RDMA_CM_EVENT_ESTABLISHED), expect(server, RDMA_CM_EVENT_ESTABLISHED);
    struct ibv_qp_attr attr;
    CHECK(!ibv_query_qp(left, &attr, IBV_QP_AV | IBV_QP_TIMEOUT, &(struct ibv_qp_init_attr){0}));
    CHECK(attr.timeout == 19 && attr.ah_attr.grh.traffic_class == 0x60);
    CHECK(rdma_get_peer_addr(server)->sa_family == AF_INET6 &&
          rdma_get_dst_port(server) == rdma_get_src_port(client));
}

// A queued request follows its listener to another channel.
static void cm_migration(void) {
    struct rdma_cm_id *listener = listen_on("0.0.0.0"), *client = dial(new_id(), "127.0.0.1");
    struct rdma_event_channel *old = listener->channel;
    CHECK(readable(old->fd, PATIENCE_MS) && !rdma_migrate_id(listener, CHECK(rdma_create_event_channel())));
    CHECK(!readable(old->fd, 0));
    rdma_destroy_event_channel(old);
    struct rdma_cm_id *server = answer(listener);
    expect(client, RDMA_CM_EVENT_ESTABLISHED), expect(server, RDMA_CM_EVENT_ESTABLISHED);
}

static void cm_refusals(void) {
    struct rdma_cm_id *listener = listen_on("0.0.0.0"), *client = dial(new_id(), "127.0.0.1");
    struct rdma_event_channel *events = listener->channel;
    CHECK(readable(events->fd, PATIENCE_MS) && !rdma_destroy_id(listener) && !readable(events->fd, 0));
    expect(client, RDMA_CM_EVENT_REJECTED);
    CHECK(expect(dial(new_id(), "127.0.0.1"), RDMA_CM_EVENT_REJECTED).status == 8);  // no listener
    CHECK(expect(dial(new_id(), "127.0.0.99"), RDMA_CM_EVENT_REJECTED).status == 8); // no device
}

static void ignore(int signal) { (void)signal; }

static void cm_waiting(void) {
    struct rdma_event_channel *events = CHECK(rdma_create_event_channel());
    struct rdma_cm_event *event;
    sigaction(SIGALRM, &(struct sigaction){.sa_handler = ignore}, NULL);
    ualarm(10000, 10000);
    CHECK(rdma_get_cm_event(events, &event) && errno == EINTR);
    CHECK(!fcntl(events->fd, F_SETFL, O_NONBLOCK) && rdma_get_cm_event(events, &event) && errno == EAGAIN);
}

// A program is killed in mid-transfer. Its peer is disconnected, and its port is free at once.
static void killed(void) {
    int ready[2];
    CHECK(!pipe(ready));
    pid_t victim = fork();
    if (!victim) {
        struct rdma_cm_id *listener = listen_on("0.0.0.0");
        CHECK(write(ready[1], "", 1));
        for (answer(listener);; completion())
            CHECK(!post_receive(1));
    }
    CHECK(read(ready[0], &(char){0}, 1));
    struct rdma_cm_id *client = dial(new_id(), "127.0.0.1");
    expect(client, RDMA_CM_EVENT_ESTABLISHED);
    for (int sent = 0; !post(IBV_WR_SEND, 1, SIZE); sent++) {
        if (sent == 3) {
            CHECK(!kill(victim, SIGKILL) && wait(NULL) == victim);
            listen_on("0.0.0.0");
        }
        if (completion().status != IBV_WC_SUCCESS)
            break;
    }
    expect(client, RDMA_CM_EVENT_DISCONNECTED);
}

// These two meet at 127.0.0.1, within one run or between two. The server sends its tag.
static int serve(const char *tag) {
    struct rdma_cm_id *listener = listen_on("0.0.0.0");
    printf("ready\n"), fflush(stdout);
    for (;;) {
        struct rdma_cm_id *id = expect(listener, RDMA_CM_EVENT_CONNECT_REQUEST).id;
        CHECK(!rdma_reject(id, tag, strlen(tag)) && !rdma_destroy_id(id));
    }
}

static int ask(const char *host) {
    struct rdma_cm_event *event;
    CHECK(!rdma_get_cm_event(dial(new_id(), host)->channel, &event) &&
          event->event == RDMA_CM_EVENT_REJECTED);
    printf("%.20s\n", event->status == 28 ? (const char *)event->param.conn.private_data : "nobody");
    return 0;
}

int main(int argc, char **argv) {
    CHECK(argc > 1);
#define RUN_WITH_ARGUMENT(role)                                                                              \
    if (!strcmp(argv[1], #role))                                                                             \
    return role(argv[2])
    RUN(transfer);
    RUN(post_too_early);
    RUN(resize_cq);
    RUN(resize_srq);
    RUN(extended_api);
    RUN(unread_events);
    RUN(late_receive);
    RUN(port_events);
    RUN(bad_regions);
    RUN(implicit_region);
    RUN(unmapped_regions);
    RUN(forked);
    RUN(after_exec);
    RUN(not_dumpable);
    RUN(garbage);
    RUN(abandoned_call);
    RUN(orphaned);
    RUN(cm_options);
    RUN(cm_migration);
    RUN(cm_refusals);
    RUN(cm_waiting);
    RUN(killed);
    RUN_WITH_ARGUMENT(squat);
    RUN_WITH_ARGUMENT(serve);
    RUN_WITH_ARGUMENT(ask);
    return 2;
}
