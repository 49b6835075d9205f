// Under --check: call stacks. The supervisor gives each a number, its site. Unwinding costs more than
// a post, so a stack is recognised again by its depth and by the return addresses that lie in it.
#include "shim.h"

#include <sys/uio.h>

enum { DEPTH = 32, KNOWN = 4096, PROBES = 64, LONGEST_SEARCH = 1 << 15 };

static struct known {
    uintptr_t *top; // of the stack; null while the entry is free
    uint32_t site;  // 0 while it is being filled
    uint16_t depth, at[DEPTH];
    uintptr_t frames[DEPTH];
} known[KNOWN];

__attribute__((weak)) int backtrace(void **frames, int room); // musl has none

// peek reads memory that may not be there. A thread's ID serves even after main has ended.
size_t peek(long thread, void *to, uintptr_t from, size_t length) {
    long got = syscall(SYS_process_vm_readv, thread, &(struct iovec){to, length}, 1ul,
                       &(struct iovec){(void *)from, length}, 1ul, 0ul);
    return got < 0 ? 0 : got;
}

// The high bits of a return address may hold a signature.
static bool same_code(uintptr_t a, uintptr_t b) { return !((a ^ b) << 16); }

static bool matches(const struct known *k) {
    int i = 0;
    while (i < k->depth && same_code(k->top[k->at[i]], k->frames[i]))
        i++;
    return i == k->depth;
}

// remember finds the return addresses in the stack, as far as it can be followed.
static void remember(struct known *k, const uintptr_t *frames, int count, uint32_t site) {
    uintptr_t word;
    for (int at = 0; k->depth < count && at < LONGEST_SEARCH; at++) {
        if ((uintptr_t)&k->top[at] % 4096 == 0 &&
            !peek(syscall(SYS_gettid), &word, (uintptr_t)&k->top[at], sizeof word))
            break;
        if (same_code(k->top[at], frames[k->depth]))
            k->frames[k->depth] = frames[k->depth], k->at[k->depth++] = at;
    }
    STORE(k->site, site);
}

__attribute__((noinline)) uint32_t site(void) {
    static THREAD uintptr_t frames[DEPTH]; // not on the stack, where a later search would find them
    static THREAD bool unwinding;
    uintptr_t *top = __builtin_frame_address(0), caller = (uintptr_t)__builtin_return_address(0);
    struct known *spare = NULL;
    for (size_t i = 0, first = ((uintptr_t)top ^ caller) * 0x9e3779b97f4a7c15 >> 40; i < PROBES && !spare;
         i++) {
        struct known *k = &known[(first + i) % KNOWN];
        if (!LOAD(k->top))
            spare = k;
        else if (k->top == top && LOAD(k->site) && matches(k))
            return k->site;
    }
    if (unwinding)
        return 0;
    unwinding = true;
    int before = errno, count = backtrace ? backtrace((void **)frames, DEPTH) : 0, own = 0;
    while (own < count && frames[own] != caller)
        own++;
    struct note note = {NOTE_STACK, count - own, (uintptr_t)(frames + own)};
    if (own < count && !call(OP_INSPECT, -1, &note, sizeof note) && note.value && spare &&
        __sync_bool_compare_and_swap(&spare->top, NULL, top))
        remember(spare, frames + own, count - own, note.value);
    unwinding = false;
    errno = before;
    return note.value;
}
