// Processes in the states that real ones get into. "process NAME" runs one check.
#include "checks.h"

#include <pthread.h>
#include <sys/resource.h>

static void write_all(void) {
    CHECK(!post(IBV_WR_RDMA_WRITE, 1, SIZE) && completion().status == IBV_WC_SUCCESS && arrived());
}

// Each thread waits for the end of the one before it.
static void *relay(void *before) {
    static int generation;
    pthread_t next;
    CHECK(!pthread_join((pthread_t)before, NULL));
    usleep(10000);
    target = region('t');
    write_all();
    CHECK(!ibv_reg_mr(pd, (void *)4096, 4096, ACCESS) && errno == EFAULT);
    if (++generation < 3)
        CHECK(!pthread_create(&next, NULL, relay, (void *)pthread_self()));
    return NULL;
}

static void main_ends_first(void) {
    pthread_t next;
    open_device(), connect_pair();
    CHECK(!pthread_create(&next, NULL, relay, (void *)pthread_self()));
    pthread_exit(NULL);
}

static void no_spare_descriptor(void) {
    open_device();
    struct rdma_event_channel *events = CHECK(rdma_create_event_channel());
    struct rdma_cm_id *id;
    CHECK(!setrlimit(RLIMIT_NOFILE, &(struct rlimit){64, 64}));
    while (dup(1) >= 0)
        ;
    cq = CHECK(ibv_create_cq(context, 15, NULL, channel, 0));
    connect_pair();
    write_all();
    CHECK(!rdma_create_id(events, &id, NULL, RDMA_PS_TCP));
    CHECK(!ibv_create_comp_channel(context) && errno == EMFILE && fcntl(STDERR_FILENO, F_GETFD) >= 0);
}

// crowd has children use the device at the same time: 12, or as many as it can start.
static void crowd(void) {
    int start[2], ready[2], end[2], children = 0, status;
    char byte;
    CHECK(!pipe(start) && !pipe(ready) && !pipe(end));
    for (pid_t child; children < (getenv("ALL") ? 1000 : 12) && (child = fork()) >= 0; children++) {
        if (child)
            continue;
        close(start[1]), close(end[1]);
        CHECK(!read(start[0], &byte, 1));
        open_device(), connect_pair(), write_all();
        close(ready[1]);
        exit(read(end[0], &byte, 1));
    }
    close(start[1]), close(ready[1]);
    CHECK(children > 1 && !read(ready[0], &byte, 1));
    close(end[1]);
    while (wait(&status) > 0)
        CHECK(!status);
}

int main(int argc, char **argv) {
    CHECK(argc > 1);
    RUN(main_ends_first);
    RUN(no_spare_descriptor);
    RUN(crowd);
    return 2;
}
