// The way in to the rxe provider.
#include "verbs.h"

struct provider provider;

static void *library_of(const void *address) {
    Dl_info info;
    return dladdr(address, &info) ? info.dli_fbase : NULL;
}

// A struct verbs_context grows at its start from version to version, and holds its size just before
// its ibv_context. known_part returns the end of it, which the headers of this build describe.
static struct verbs_context *known_part(void *whole) {
    size_t *word = whole;
    while (*word != (char *)(word + 1) - (char *)whole + sizeof(struct ibv_context))
        word++;
    return (void *)((char *)word - offsetof(struct verbs_context, sz));
}

// A provider hands libibverbs a private table of its verbs, whose order changes with the version.
// libibverbs copies most entries to public places. So a table whose entries are their own numbers,
// given to a scratch context, shows where each verb belongs.
HOOK(void, verbs_set_ops, void *whole, void *const *table) {
    enum { ROOM = 512 };
    static void *const *first_table;
    // The program may have loaded libibverbs privately, so its functions are found through the provider.
    Dl_info caller;
    void *library = dladdr(table, &caller) ? dlopen(caller.dli_fname, RTLD_LAZY | RTLD_NOLOAD) : NULL;
    __auto_type set_ops = library ? (__typeof__(&hook_verbs_set_ops))dlsym(library, "verbs_set_ops") : NULL;
    if (!set_ops || set_ops == hook_verbs_set_ops)
        set_ops = NEXT(verbs_set_ops);
    set_ops(whole, table);

    struct verbs_context *real = known_part(whole);
    struct stat status;
    if (!library || library_of(table) == library_of(set_ops) ||
        syscall(SYS_fstat, real->context.cmd_fd, &status) || device_of(status.st_mode) != MODE_VERBS ||
        (__sync_val_compare_and_swap(&first_table, NULL, table) ?: table) != table)
        return;

    void *numbers[ROOM], *ours[ROOM] = {0}, *private[ROOM];
    for (uintptr_t i = 0; i < ROOM; i++)
        numbers[i] = (void *)(i + 1);
    char *whole_scratch = __builtin_alloca(real->sz);
    struct verbs_context *scratch = (void *)(whole_scratch + real->sz - sizeof *real);
    scratch->priv = (void *)private;
    set_ops(whole_scratch, numbers);
    add_verbs(ours, table, scratch, library);
    set_ops(whole, ours);
    hook_polls(&real->context.ops);
    hook_posts(&real->context.ops);
}

// watch is the way in to a provider that is linked into the program, whose calls no hook sees.
void watch(void *address) {
    struct ibv_cq_ex *cq = address;
    hook_polls(&cq->context->ops);
    hook_posts(&cq->context->ops);
    if (cq->start_poll && library_of(cq->start_poll) == library_of(provider.ops.poll_cq))
        hook_extended_cq(cq);
}
