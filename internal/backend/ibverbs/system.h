// What cgo cannot say in Go: unions, macros and linked lists.

#include <infiniband/verbs.h>
#include <stdlib.h>

// Numbers of the stable ABI that older headers lack.
#define SYS_OP_FLUSH 14
#define SYS_OP_ATOMIC_WRITE 15
#define SYS_WITH_FLUSH (1ULL << 11)
#define SYS_WITH_ATOMIC_WRITE (1ULL << 12)
#define SYS_DEVICE_FLUSH (3ULL << 38)
#define SYS_DEVICE_ATOMIC_WRITE (1ULL << 40)

// A sys_request is a work request with no union and no pointer into Go's memory.
// Its spans and its inline data follow those of the request before it, in arrays of their own.
struct sys_request {
	uint64_t id, remote_addr, compare, swap_add, length;
	uint32_t op, flags, spans, inline_bytes;
	uint32_t imm, invalidate, remote_key, dest_qpn, qkey, access;
	uint8_t tag, placement, selectivity;
	struct ibv_ah *ah;
	struct ibv_mw *mw;
	struct ibv_mr *mr;
};

// A sys_posted says how many requests were taken, and the errno for the next.
struct sys_posted {
	int taken, error;
};

struct sys_posted sys_post_sends(struct ibv_qp *qp, const struct sys_request *r, int n, struct ibv_sge *spans,
				 const uint8_t *data);
// sys_post_recvs posts to srq, or to qp if that is NULL.
struct sys_posted sys_post_recvs(struct ibv_qp *qp, struct ibv_srq *srq, const struct sys_request *r, int n,
				 struct ibv_sge *spans);

int sys_query_port(struct ibv_context *context, uint8_t port, struct ibv_port_attr *attr);
struct ibv_mr *sys_register(struct ibv_pd *pd, void *addr, size_t length, uint64_t iova, unsigned access);
