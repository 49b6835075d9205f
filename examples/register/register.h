// A replicated register: one value, kept by several replicas, that stays readable and writable
// while a majority of the replicas can be reached. The replicas only lend their memory. One client
// does all the work, with RDMA READ and WRITE.
#include <rdma/rdma_cma.h>
#include <rdma/rdma_verbs.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

enum { PORT = 7471 };

// What each replica holds. The copy with the highest version is the register's value.
struct copy {
    uint64_t version;
    char value[56];
};

// What a replica tells the client as it accepts: where its copy is.
struct place {
    uint64_t address;
    uint32_t rkey;
};

static inline int create_qp(struct rdma_cm_id *id) {
    struct ibv_qp_init_attr attr = {
        .qp_type = IBV_QPT_RC,
        .sq_sig_all = 1,
        .cap = {.max_send_wr = 1, .max_recv_wr = 1, .max_send_sge = 1, .max_recv_sge = 1},
    };
    return rdma_create_qp(id, NULL, &attr);
}

static inline void die(const char *what) {
    perror(what);
    exit(1);
}
