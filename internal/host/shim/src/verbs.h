// What the files that stand between a program and the rxe provider share. They use libibverbs'
// public structures, whose layout its inline functions have fixed for good.
#include "shim.h"

#include <infiniband/verbs.h>

// The provider's functions that the hooks have replaced, each where the provider had put it.
extern struct provider {
    struct ibv_context_ops ops;
    struct ibv_cq_ex cq;
    struct ibv_qp_ex qp;
} provider;

void hook_polls(struct ibv_context_ops *ops);
void hook_posts(struct ibv_context_ops *ops);
void hook_extended_cq(struct ibv_cq_ex *cq);
void hook_extended_qp(struct ibv_qp_ex *qp);

// add_verbs fills ours, a table like the provider's. Each verb of places holds its place in a table, plus 1.
void add_verbs(void **ours, void *const *table, const struct verbs_context *places, void *library);

// REPLACE puts hook in slot. All contexts have one provider, so one saved function serves them.
#define REPLACE(slot, saved, hook)                                                                           \
    do {                                                                                                     \
        __typeof__(slot) found = LOAD(slot);                                                                 \
        if (found && found != hook && (!LOAD(saved) || LOAD(saved) == found)) {                              \
            STORE(saved, found);                                                                             \
            STORE(slot, hook);                                                                               \
        }                                                                                                    \
    } while (0)
