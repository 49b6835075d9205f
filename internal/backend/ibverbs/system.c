//go:build ibverbs && linux && cgo

#include "system.h"

#include <endian.h>
#include <errno.h>

// How many requests share one call, and so one doorbell.
enum { CHAIN = 32 };

int sys_query_port(struct ibv_context *context, uint8_t port, struct ibv_port_attr *attr)
{
	return ibv_query_port(context, port, attr);
}

struct ibv_mr *sys_register(struct ibv_pd *pd, void *addr, size_t length, uint64_t iova, unsigned access)
{
	return ibv_reg_mr_iova2(pd, addr, length, iova, access);
}

// The calls that newer libraries append to struct ibv_qp_ex. A provider has one if it made a
// QP with that call's flag, so the library that is loaded decides, and not the header.
struct late_calls {
	void (*atomic_write)(struct ibv_qp_ex *qp, uint32_t key, uint64_t addr, const void *value);
	void (*flush)(struct ibv_qp_ex *qp, uint32_t key, uint64_t addr, size_t length, uint8_t placement,
		      uint8_t selectivity);
};

// post_late posts a FLUSH or an ATOMIC WRITE, which ibv_post_send does not know.
static int post_late(struct ibv_qp *plain, const struct sys_request *r, const uint8_t *data)
{
	struct ibv_qp_ex *qp = ibv_qp_to_qp_ex(plain);
	if (!qp)
		return EOPNOTSUPP;
	const struct late_calls *calls = (const void *)(&qp->wr_abort + 1);
	ibv_wr_start(qp);
	qp->wr_id = r->id;
	qp->wr_flags = r->flags;
	if (r->op == SYS_OP_FLUSH)
		calls->flush(qp, r->remote_key, r->remote_addr, r->length, r->placement, r->selectivity);
	else
		calls->atomic_write(qp, r->remote_key, r->remote_addr, data);
	return ibv_wr_complete(qp);
}

// post_bind keeps the window's key up to date, since the provider names the window by it.
static int post_bind(struct ibv_qp *qp, const struct sys_request *r)
{
	struct ibv_mw_bind_info info = {r->mr, r->remote_addr, r->length, r->access};
	uint32_t key = (r->mw->rkey & ~0xffu) | r->tag;
	// This call chooses the key itself, so it cannot serve after a bind that was made but never posted.
	if (r->mw->type == IBV_MW_TYPE_1 && key == ibv_inc_rkey(r->mw->rkey))
		return ibv_bind_mw(qp, r->mw, &(struct ibv_mw_bind){r->id, r->flags, info});
	struct ibv_send_wr *bad, wr = {
		.wr_id = r->id, .opcode = IBV_WR_BIND_MW, .send_flags = r->flags, .bind_mw = {r->mw, key, info},
	};
	int error = ibv_post_send(qp, &wr, &bad);
	if (!error)
		r->mw->rkey = key;
	return error;
}

static int goes_alone(const struct sys_request *r)
{
	return r->op == IBV_WR_BIND_MW || r->op == SYS_OP_FLUSH || r->op == SYS_OP_ATOMIC_WRITE;
}

static void describe(struct ibv_send_wr *wr, const struct sys_request *r)
{
	*wr = (struct ibv_send_wr){.wr_id = r->id, .opcode = r->op, .send_flags = r->flags};
	if (r->op == IBV_WR_SEND_WITH_INV || r->op == IBV_WR_LOCAL_INV)
		wr->invalidate_rkey = r->invalidate;
	else
		wr->imm_data = htobe32(r->imm);

	if (r->ah) {
		wr->wr.ud.ah = r->ah;
		wr->wr.ud.remote_qpn = r->dest_qpn;
		wr->wr.ud.remote_qkey = r->qkey;
	} else if (r->op == IBV_WR_ATOMIC_CMP_AND_SWP || r->op == IBV_WR_ATOMIC_FETCH_AND_ADD) {
		wr->wr.atomic.remote_addr = r->remote_addr;
		wr->wr.atomic.rkey = r->remote_key;
		wr->wr.atomic.compare_add = r->op == IBV_WR_ATOMIC_CMP_AND_SWP ? r->compare : r->swap_add;
		wr->wr.atomic.swap = r->op == IBV_WR_ATOMIC_CMP_AND_SWP ? r->swap_add : 0;
	} else {
		wr->wr.rdma.remote_addr = r->remote_addr;
		wr->wr.rdma.rkey = r->remote_key;
	}
}

struct sys_posted sys_post_sends(struct ibv_qp *qp, const struct sys_request *r, int n, struct ibv_sge *spans,
				 const uint8_t *data)
{
	struct sys_posted p = {0, 0};
	while (p.taken < n && !p.error) {
		if (goes_alone(r)) {
			p.error = r->op == IBV_WR_BIND_MW ? post_bind(qp, r) : post_late(qp, r, data);
			p.taken += !p.error;
			data += r++->inline_bytes;
			continue;
		}
		struct ibv_send_wr chain[CHAIN], *bad = NULL;
		struct ibv_sge inlined[CHAIN];
		int i;
		for (i = 0; i < CHAIN && p.taken + i < n && !goes_alone(r); i++, r++) {
			describe(&chain[i], r);
			inlined[i] = (struct ibv_sge){(uintptr_t)data, r->inline_bytes, 0};
			chain[i].sg_list = r->inline_bytes ? &inlined[i] : spans;
			chain[i].num_sge = r->inline_bytes ? 1 : r->spans;
			chain[i].next = &chain[i + 1];
			spans += r->spans;
			data += r->inline_bytes;
		}
		chain[i - 1].next = NULL;
		p.error = ibv_post_send(qp, chain, &bad);
		p.taken += !p.error ? i : bad ? bad - chain : 0;
	}
	return p;
}

struct sys_posted sys_post_recvs(struct ibv_qp *qp, struct ibv_srq *srq, const struct sys_request *r, int n,
				 struct ibv_sge *spans)
{
	struct sys_posted p = {0, 0};
	while (p.taken < n && !p.error) {
		struct ibv_recv_wr chain[CHAIN], *bad = NULL;
		int i;
		for (i = 0; i < CHAIN && p.taken + i < n; i++, r++) {
			chain[i] = (struct ibv_recv_wr){r->id, &chain[i + 1], spans, r->spans};
			spans += r->spans;
		}
		chain[i - 1].next = NULL;
		p.error = srq ? ibv_post_srq_recv(srq, chain, &bad) : ibv_post_recv(qp, chain, &bad);
		p.taken += !p.error ? i : bad ? bad - chain : 0;
	}
	return p;
}
