// Mistakes for --check to find. "mistakes NAME" makes one, and "mistakes NAME fixed" does the same job
// correctly. A name starts with the kind of its finding, or with "fine" if it only looks suspect.
#include "checks.h"

#include <malloc.h>
#include <pthread.h>
#include <sys/epoll.h>
#include <sys/select.h>
#include <sys/shm.h>
#include <sys/syscall.h>

static bool fixed;

static void start(void) { open_device(), connect_pair(); }
static char *bytes(struct ibv_mr *mr) { return mr->addr; }
static struct ibv_mr *enrol(void *memory, size_t size) { return CHECK(ibv_reg_mr(pd, memory, size, ACCESS)); }
static void write_now(void) { CHECK(!post(IBV_WR_RDMA_WRITE, 1, 64)), completion(); }

// renew ends a change of the source's memory. The correct program registers the new memory.
static void renew(void *memory) {
    if (fixed)
        source = enrol(memory, source->length);
    write_now();
}

static void *map_over(void *at) {
    return mmap(at, SIZE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0);
}

// ---- stale-region ----

static void stale_region__freed(void) {
    start();
    source = enrol(malloc(4000), 4000);
    free(source->addr);
    renew(malloc(4000));
}

static void stale_region__reallocated(void) {
    start();
    source = enrol(malloc(4000), 4000);
    CHECK(malloc(4000));
    renew(realloc(source->addr, 1 << 22));
}

static void stale_region__mapped_over(void) { start(), renew(map_over(source->addr)); }

static void stale_region__unmapped_by_number(void) {
    start();
    CHECK(!syscall(SYS_munmap, source->addr, SIZE));
    renew(mmap(source->addr, SIZE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
}

static void stale_region__moved(void) {
    start();
    renew(mremap(source->addr, SIZE, SIZE, MREMAP_MAYMOVE | MREMAP_FIXED, region(0)->addr));
}

static void stale_region__detached(void) {
    start();
    int segment = shmget(IPC_PRIVATE, SIZE, 0600);
    source = enrol(shmat(segment, NULL, 0), SIZE);
    CHECK(!shmctl(segment, IPC_RMID, NULL) && !shmdt(source->addr));
    renew(region(0)->addr);
}

static void stale_region__read_by_the_peer(void) {
    start();
    CHECK(!madvise(target->addr, SIZE, MADV_DONTNEED));
    if (fixed)
        target = enrol(target->addr, SIZE);
    CHECK(!post(IBV_WR_RDMA_READ, 1, SIZE)), completion();
}

static void stale_region__shrunk(void) {
    start();
    source = enrol(malloc(40000), 40000);
    CHECK(realloc(source->addr, 30000) == source->addr);
    CHECK(!post(IBV_WR_RDMA_WRITE, 1, fixed ? 30000 : 40000)), completion();
}

// No one block is most of the region, but together they take the top of the heap with them.
static void stale_region__heap_given_back(void) {
    start();
    char *volatile blocks[64], *volatile hole = malloc(8000);
    for (int i = 0; i < 64; i++)
        blocks[i] = malloc(16384);
    free(hole); // so that the library's own blocks do not hold the top
    source = enrol(blocks[48], 65536);
    for (int i = 64; i--;)
        free(blocks[i]);
    for (int i = 0; i < 64; i++)
        blocks[i] = malloc(16384);
    renew(source->addr);
}

static void fine_calls_that_fail(void) {
    start();
    CHECK(mmap(source->addr, SIZE, PROT_READ, MAP_SHARED | MAP_FIXED, -1, 0) == MAP_FAILED);
    CHECK(!mlock(source->addr, 4096) && madvise(source->addr, 4096, MADV_DONTNEED)), write_now();
}

// One thread's realloc gives up addresses, and another may register them at once.
static void *churn(void *unused) {
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    char *memory = NULL;
    for (int i = 0; i < 100; i++) {
        size_t size = 200000 + i % 7 * 300000;
        struct ibv_mr *mr = enrol(memory = realloc(memory, size), size);
        pthread_mutex_lock(&lock), source = mr, write_now(), pthread_mutex_unlock(&lock);
    }
    return unused;
}

static void fine_addresses_passed_between_threads(void) {
    pthread_t threads[4];
    start(), mallopt(M_MMAP_THRESHOLD, 65536);
    for (int i = 0; i < 4; i++)
        CHECK(!pthread_create(&threads[i], NULL, churn, NULL));
    for (int i = 0; i < 4; i++)
        pthread_join(threads[i], NULL);
}

static void *write_once(void *unused) { return write_now(), unused; }

static void fine_smallest_stack(void) {
    pthread_t thread;
    pthread_attr_t small;
    start(), pthread_attr_init(&small), pthread_attr_setstacksize(&small, PTHREAD_STACK_MIN);
    CHECK(!pthread_create(&thread, &small, write_once, NULL) && !pthread_join(thread, NULL));
}

static void fine_on_demand(void) {
    start();
    source = CHECK(ibv_reg_mr(pd, source->addr, SIZE, ACCESS | IBV_ACCESS_ON_DEMAND));
    map_over(source->addr), write_now();
}

static void fine_shared_memory_trimmed(void) {
    start();
    source = enrol(mmap(NULL, SIZE, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0), SIZE);
    CHECK(!madvise(source->addr, SIZE, MADV_DONTNEED)), write_now();
}

static void fine_unmapped_in_a_child(void) {
    start();
    if (!fork())
        _exit(munmap(source->addr, SIZE));
    wait(NULL), write_now();
}

static void fine_neighbour_freed(void) {
    start();
    char *blocks[64];
    for (int i = 0; i < 64; i++)
        blocks[i] = malloc(200);
    source = enrol((void *)((uintptr_t)blocks[32] & -4096), 4096);
    for (int i = 0; i < 64; i++)
        free(blocks[i]), blocks[i] = malloc(200);
    CHECK(!post(IBV_WR_RDMA_WRITE, 1, 4096)), completion();
}

// ---- buffer-reused ----

// touch changes a byte of the source, after a completion or, by mistake, before it.
static void touch(size_t at) {
    if (fixed)
        completion();
    bytes(source)[at]++;
    if (!fixed)
        completion();
}

static void buffer_reused__five_times(void) {
    start();
    for (int i = 0; i < 5; i++)
        CHECK(!post(IBV_WR_RDMA_WRITE, 1, 100001)), touch(100000);
}

static void buffer_reused__after_the_wrong_completion(void) {
    start();
    CHECK(!post(IBV_WR_RDMA_WRITE, 1, 8) && !post(IBV_WR_RDMA_WRITE, 2, 64));
    completion(), touch(63);
}

static void buffer_reused__at_another_iova(void) {
    start();
    struct ibv_mr *mr = CHECK(ibv_reg_mr_iova(pd, source->addr, SIZE, 0x10000, ACCESS));
    struct ibv_sge sge = {0x10000, 64, mr->lkey};
    struct ibv_send_wr *bad,
        wr = {.sg_list = &sge, .num_sge = 1, .wr.rdma = {(uintptr_t)target->addr, target->rkey}};
    CHECK(!ibv_post_send(left, &wr, &bad)), touch(0);
}

static void buffer_reused__second_sge_of_an_extended_post(void) {
    open_device();
    struct ibv_qp_ex *qp = extended_pair();
    struct ibv_sge sges[] = {{(uintptr_t)source->addr, 5, source->lkey},
                             {(uintptr_t)source->addr + 999, 33, source->lkey}};
    ibv_wr_start(qp), ibv_wr_rdma_write(qp, target->rkey, (uintptr_t)target->addr),
        ibv_wr_set_sge_list(qp, 2, sges);
    bytes(source)[0]++; // it is not posted yet
    CHECK(!ibv_wr_complete(qp)), touch(999 + 32);
}

static void buffer_reused__after_an_empty_poll(void) {
    start();
    CHECK(!post(IBV_WR_RDMA_WRITE, 1, 64) && (fixed || !ibv_poll_cq(cq, 1, &(struct ibv_wc){0})));
    usleep(300), touch(0);
}

static void buffer_reused__late_in_an_event_loop(void) {
    start();
    for (int i = 0; i < 300; i++) {
        CHECK(!ibv_req_notify_cq(cq, 0) && !post(IBV_WR_RDMA_WRITE, 1, 64));
        bytes(source)[0] += i >= 290 && !fixed;
        CHECK(!ibv_get_cq_event(channel, &cq, &(void *){0})), completion();
    }
}

static void buffer_reused__just_before_exit(void) {
    start();
    CHECK(!post(IBV_WR_RDMA_WRITE, 1, 64));
    if (fixed)
        completion();
    bytes(source)[0]++, _exit(0);
}

static _Atomic int rounds;

static void *post_and_poll(void *qp) {
    for (struct ibv_send_wr *bad, wr = {.opcode = IBV_WR_RDMA_WRITE};; rounds++) {
        CHECK(!ibv_post_send(qp, &wr, &bad));
        while (!ibv_poll_cq(((struct ibv_qp *)qp)->send_cq, 1, &(struct ibv_wc){0}))
            ;
    }
    return NULL;
}

static void buffer_reused__beside_a_busy_thread(void) {
    start();
    CHECK(!pthread_create(&(pthread_t){0}, NULL, post_and_poll, left));
    cq = CHECK(ibv_create_cq(context, 15, NULL, NULL, 0)), connect_pair();
    while (rounds < 20)
        usleep(1000);
    CHECK(!post(IBV_WR_RDMA_WRITE, 1, 64)), usleep(300), touch(0);
}

static void fine_reused_once_seen_at_the_peer(void) {
    start();
    for (char value = 1; value < 7; value++) {
        bytes(source)[63] = value;
        CHECK(!post(IBV_WR_RDMA_WRITE, 1, 64));
        while (((volatile char *)target->addr)[63] != value)
            ;
    }
}

static void fine_one_buffer_for_both_ways(void) {
    start();
    CHECK(!post(IBV_WR_SEND, 1, 64));
    struct ibv_sge sge = {(uintptr_t)target->addr, 64, target->lkey};
    struct ibv_send_wr *bad,
        wr = {.sg_list = &sge, .num_sge = 1, .wr.rdma = {(uintptr_t)source->addr, source->rkey}};
    CHECK(!ibv_post_send(right, &wr, &bad)), completion();
    CHECK(!post_receive(2)), completion(), completion();
}

// ---- unfenced and region-in-use ----

static void unfenced__send_of_what_is_being_read(void) {
    start();
    struct ibv_sge sge = {(uintptr_t)source->addr + 60, 64, source->lkey};
    struct ibv_send_wr *bad,
        wr = {.sg_list = &sge, .num_sge = 1, .opcode = IBV_WR_SEND, .send_flags = fixed ? IBV_SEND_FENCE : 0};
    CHECK(!post_receive(1) && !post(IBV_WR_RDMA_READ, 2, 64) && !ibv_post_send(left, &wr, &bad));
    completion(), completion(), completion();
}

static void region_in_use__read(void) {
    start();
    CHECK(!post(IBV_WR_RDMA_READ, 1, 64));
    if (fixed)
        completion();
    CHECK(!ibv_dereg_mr(source));
}

static void region_in_use__remote_end(void) {
    start();
    CHECK(!post(IBV_WR_RDMA_WRITE, 1, 64));
    if (fixed)
        completion();
    CHECK(!ibv_dereg_mr(target));
}

static void region_in_use__after_another_qp_has_gone(void) {
    start();
    struct ibv_qp *other = new_qp();
    CHECK(!post(IBV_WR_RDMA_WRITE, 1, 64) && !ibv_destroy_qp(other));
    if (fixed)
        completion();
    CHECK(!ibv_dereg_mr(source));
}

static void region_in_use__send_that_waits(void) {
    start();
    CHECK(!post(IBV_WR_SEND, 1, 64));
    usleep(100000);
    CHECK((!fixed || !ibv_destroy_qp(left)) && !ibv_dereg_mr(source));
}

static _Atomic int completions = -1;

static void *take_completions(void *unused) {
    CHECK(!ibv_poll_cq(cq, 1, &(struct ibv_wc){0}));
    for (completions = 0;; completions++)
        completion();
    return unused;
}

static void start_with_a_poller(void) {
    start();
    CHECK(!pthread_create(&(pthread_t){0}, NULL, take_completions, NULL));
    while (completions < 0)
        usleep(1000);
}

static void region_in_use__beside_a_poller(void) {
    start_with_a_poller();
    CHECK(!post(IBV_WR_RDMA_WRITE, 1, 64));
    while (fixed && !completions)
        usleep(1000);
    CHECK(!ibv_dereg_mr(source));
}

// Gloo ends so. It is a race that a program nearly always wins, and holding the request must not lose it.
static void fine_last_send_is_done_once_other_regions_are_closed(void) {
    start_with_a_poller();
    struct ibv_mr *other = region(0);
    CHECK(!post(IBV_WR_RDMA_WRITE, 1, 64) && !ibv_dereg_mr(other) && !ibv_dereg_mr(source));
}

// ---- The two hangs. The test ends a wrong program once it is told of. ----

static void unacked_event__cq(void) {
    start();
    CHECK(!ibv_req_notify_cq(cq, 0)), write_now();
    CHECK(!ibv_get_cq_event(channel, &cq, &(void *){0}));
    ibv_ack_cq_events(cq, fixed);
    CHECK(!ibv_destroy_qp(left) && !ibv_destroy_qp(right) && !ibv_destroy_cq(cq));
}

static void unacked_event__qp(void) {
    start();
    struct ibv_async_event event;
    target->rkey++, write_now();
    CHECK(!ibv_get_async_event(context, &event));
    if (fixed)
        ibv_ack_async_event(&event);
    CHECK(!ibv_destroy_qp(right));
}

static void unacked_event__cm(void) {
    struct rdma_event_channel *events = CHECK(rdma_create_event_channel());
    struct sockaddr_in to = {AF_INET, 0, {htonl(INADDR_LOOPBACK)}};
    struct rdma_cm_event *event;
    struct rdma_cm_id *id;
    CHECK(!rdma_create_id(events, &id, NULL, RDMA_PS_TCP) && !rdma_resolve_addr(id, NULL, (void *)&to, 1000));
    CHECK(!rdma_get_cm_event(events, &event) && (!fixed || !rdma_ack_cm_event(event)) &&
          !rdma_destroy_id(id));
}

// arm_late returns how long to sleep. The correct program polls, and finds nothing more to wait for.
static int arm_late(void) {
    start();
    CHECK(!ibv_req_notify_cq(cq, 0) && !post(IBV_WR_RDMA_WRITE, 1, 8) &&
          !ibv_get_cq_event(channel, &cq, &(void *){0}));
    CHECK(!ibv_req_notify_cq(cq, 0));
    if (fixed)
        completion();
    return fixed ? 900 : PATIENCE_MS;
}

static void missed_wakeup__poll(void) {
    int ms = arm_late();
    readable(channel->fd, ms);
}

static void missed_wakeup__epoll(void) {
    int ms = arm_late(), set = epoll_create1(0);
    struct epoll_event event = {EPOLLIN};
    CHECK(!epoll_ctl(set, EPOLL_CTL_ADD, channel->fd, &event)), epoll_wait(set, &event, 1, ms);
}

static void missed_wakeup__select(void) {
    int ms = arm_late();
    fd_set set = {0};
    FD_SET(channel->fd, &set);
    select(channel->fd + 1, &set, NULL, NULL, &(struct timeval){ms / 1000, ms % 1000 * 1000});
}

static void *drain_late(void *unused) { return usleep(700000), completion(), unused; }

static void fine_asleep_while_a_worker_drains(void) {
    arm_late();
    CHECK(!pthread_create(&(pthread_t){0}, NULL, drain_late, NULL)), readable(channel->fd, 900);
}

// This stands in for UCX, by the names of its thread and its library.
static void fine_watched_by_ucx(void) {
    arm_late();
    CHECK(!prctl(PR_SET_NAME, "async"));
    CHECK(mmap(NULL, 1, PROT_READ, MAP_SHARED, memfd_create("/libucs.so", 0), 0) != MAP_FAILED);
    readable(channel->fd, 900);
}

static void fine_channel_disabled_in_epoll(void) {
    int set = (arm_late(), epoll_create1(0));
    struct epoll_event event = {0};
    CHECK(!epoll_ctl(set, EPOLL_CTL_ADD, channel->fd, &event)), epoll_wait(set, &event, 1, 900);
}

static void fine_asleep_on_something_else(void) { arm_late(), usleep(900000); }

static void notes(void) {
    open_device();
    cq = CHECK(ibv_create_cq(context, 3, NULL, NULL, 0));
    CHECK(ibv_create_srq(pd, &(struct ibv_srq_init_attr){.attr = {8, 32}}));
    connect_pair();
    CHECK(!post(IBV_WR_SEND, 1, 8));
    for (char count[32] = "0"; atoi(count) < 2; usleep(1000))
        CHECK(fgets(count, sizeof count,
                    fopen("/sys/class/infiniband/rxe0/ports/1/hw_counters/rcvd_rnr_err", "r")));
}

// Two QPs take their receives from one SRQ, and nothing is destroyed.
static void shared_queue(void) {
    open_device();
    cq = CHECK(ibv_create_cq(context, fixed ? 7 + 7 + 100 : 7 + 7 + 99, NULL, NULL, 0));
    srq = CHECK(ibv_create_srq(pd, &(struct ibv_srq_init_attr){.attr = {100, 1}}));
    CHECK(ibv_alloc_mw(pd, IBV_MW_TYPE_1) && !ibv_dealloc_pd(ibv_alloc_pd(context)));
    connect_pair();
}

// The buffer of an SRQ's receive is replaced, on the second device.
static void stale_shared_receive(void) {
    device_number = 1, open_device();
    srq = CHECK(ibv_create_srq(pd, &(struct ibv_srq_init_attr){.attr = {1, 1}}));
    connect_pair();
    CHECK(!post_receive(1));
    map_over(target->addr);
    CHECK(!post(IBV_WR_SEND, 1, 64)), completion(), completion();
}

int main(int argc, char **argv) {
    CHECK(argc > 1);
    fixed = argc > 2;
    RUN(stale_region__freed);
    RUN(stale_region__reallocated);
    RUN(stale_region__mapped_over);
    RUN(stale_region__unmapped_by_number);
    RUN(stale_region__moved);
    RUN(stale_region__detached);
    RUN(stale_region__read_by_the_peer);
    RUN(stale_region__shrunk);
    RUN(stale_region__heap_given_back);
    RUN(fine_calls_that_fail);
    RUN(fine_addresses_passed_between_threads);
    RUN(fine_smallest_stack);
    RUN(fine_on_demand);
    RUN(fine_shared_memory_trimmed);
    RUN(fine_unmapped_in_a_child);
    RUN(fine_neighbour_freed);
    RUN(buffer_reused__five_times);
    RUN(buffer_reused__after_the_wrong_completion);
    RUN(buffer_reused__at_another_iova);
    RUN(buffer_reused__second_sge_of_an_extended_post);
    RUN(buffer_reused__after_an_empty_poll);
    RUN(buffer_reused__late_in_an_event_loop);
    RUN(buffer_reused__just_before_exit);
    RUN(buffer_reused__beside_a_busy_thread);
    RUN(fine_reused_once_seen_at_the_peer);
    RUN(fine_one_buffer_for_both_ways);
    RUN(unfenced__send_of_what_is_being_read);
    RUN(region_in_use__read);
    RUN(region_in_use__remote_end);
    RUN(region_in_use__after_another_qp_has_gone);
    RUN(region_in_use__send_that_waits);
    RUN(region_in_use__beside_a_poller);
    RUN(fine_last_send_is_done_once_other_regions_are_closed);
    RUN(unacked_event__cq);
    RUN(unacked_event__qp);
    RUN(unacked_event__cm);
    RUN(missed_wakeup__poll);
    RUN(missed_wakeup__epoll);
    RUN(missed_wakeup__select);
    RUN(fine_asleep_while_a_worker_drains);
    RUN(fine_watched_by_ucx);
    RUN(fine_channel_disabled_in_epoll);
    RUN(fine_asleep_on_something_else);
    RUN(notes);
    RUN(shared_queue);
    RUN(stale_shared_receive);
    return 2;
}
