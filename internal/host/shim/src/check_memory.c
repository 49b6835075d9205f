// Under --check: tells the supervisor when memory that may be registered loses its pages.
//
// Most losses are told after the call, which may fail or keep the memory. By then another thread may have
// registered the same addresses, so each loss names the newest region that it can concern.
#include "shim.h"

#include <stdarg.h>
#include <sys/mman.h>

// A sanitizer may own malloc where no hook reaches it, and offers hooks of its own.
__attribute__((weak)) int __sanitizer_install_malloc_and_free_hooks(void (*)(void *, size_t),
                                                                    void (*)(void *));
__attribute__((weak)) int __sanitizer_get_ownership(void *);
__attribute__((weak)) size_t __sanitizer_get_allocated_size(void *);
size_t malloc_usable_size(void *);
__attribute__((weak)) extern char *__curbrk; // glibc's

unsigned devices_opened;
static bool sized; // malloc_usable_size and free are the same allocator's

// A moment is what the process was like before a call.
struct moment {
    uint64_t newest;
    char *heap_end;
};

static struct moment moment(void) {
    struct moment now = {0, &__curbrk ? LOAD(__curbrk) : NULL};
    EACH_CHECKS(checks) {
        uint64_t newest = LOAD(checks->newest_region);
        now.newest = newest > now.newest ? newest : now.newest;
    }
    return now;
}

// marked reports whether a range touches a set bit of a map that wraps around.
static bool marked(uint64_t *words, int shift, uintptr_t start, uintptr_t end) {
    uint64_t first = start >> shift, last = (end - 1) >> shift;
    for (uint64_t w = first / 64; w <= last / 64 && w <= first / 64 + MARKS / 64; w++) {
        uint64_t bits = __atomic_load_n(&words[w % (MARKS / 64)], __ATOMIC_RELAXED);
        bits &= w == first / 64 ? ~0ul << first % 64 : ~0ul;
        if (bits & (w == last / 64 ? ~0ul >> (63 - last % 64) : ~0ul))
            return true;
    }
    return false;
}

// lose tells of all but the first `kept` bytes of a block.
static void lose(struct moment before, enum loss_kind how, const void *block, size_t kept, size_t size) {
    static THREAD bool telling;
    uintptr_t start = (uintptr_t)block, end = start + size;
    bool known = false;
    if (kept >= size || telling)
        return;
    EACH_CHECKS(checks) {
        known |= how == LOSS_FREED ? marked(checks->middles, MIDDLE_SHIFT, start, end)
                                   : marked(checks->regions, REGION_SHIFT, start + kept, end);
    }
    if (known) {
        int error = errno;
        telling = true;
        struct loss loss = {how, site(), start, start + kept, end, before.newest};
        call(OP_LOSE, -1, &loss, sizeof loss);
        telling = false;
        errno = error;
    }
}

static uintptr_t whole_pages(uintptr_t n) { return (n + getpagesize() - 1) & -getpagesize(); }

// ---- The heap ----

static size_t size_of(void *block) { return block && LOAD(sized) ? malloc_usable_size(block) : 0; }

// lose_heap tells of the pages that the heap has given back.
static void lose_heap(struct moment before) {
    char *end = before.newest && before.heap_end ? LOAD(__curbrk) : NULL;
    if (end && end < before.heap_end) {
        uintptr_t from = whole_pages((uintptr_t)end);
        lose(before, LOSS_UNMAPPED, (void *)from, 0, whole_pages((uintptr_t)before.heap_end) - from);
    }
}

HOOK(void, free, void *block) {
    static THREAD bool looking; // dlsym may free
    if (!LOAD(next_free)) {
        if (looking)
            return;
        looking = true;
        (void)NEXT(free);
    }
    struct moment before = moment();
    lose(before, LOSS_FREED, block, 0, size_of(block));
    NEXT(free)(block);
    lose_heap(before);
}

HOOK(void *, realloc, void *block, size_t size) {
    struct moment before = moment();
    size_t old = size_of(block);
    void *made = NEXT(realloc)(block, size);
    lose(before, LOSS_FREED, block, made == block || (!made && size) ? size_of(block) : 0, old);
    lose_heap(before);
    return made;
}

HOOK(void *, sbrk, intptr_t change) {
    struct moment before = moment();
    char *end = NEXT(sbrk)(change);
    if (change < 0 && end != (void *)-1)
        lose(before, LOSS_FREED, end + change, 0, -change);
    lose_heap(before);
    return end;
}

HOOK(int, brk, char *end) {
    struct moment before = moment();
    int result = NEXT(brk)(end);
    if (!result && end < before.heap_end)
        lose(before, LOSS_FREED, end, 0, before.heap_end - end);
    lose_heap(before);
    return result;
}

static void sanitizer_allocated(void *block, size_t size) { (void)block, (void)size; }

static void sanitizer_freeing(void *block) {
    if (__sanitizer_get_ownership(block))
        lose(moment(), LOSS_FREED, block, 0, __sanitizer_get_allocated_size(block));
}

void watch_memory(unsigned device) {
    site(); // the first unwinding loads a library, which must not happen inside free
    unsigned before;
    while ((before = LOAD(devices_opened)) <= device &&
           !__sync_bool_compare_and_swap(&devices_opened, before, device + 1))
        continue;
    Dl_info a, b;
    if (before)
        return;
    if (__sanitizer_install_malloc_and_free_hooks && __sanitizer_get_ownership)
        __sanitizer_install_malloc_and_free_hooks(sanitizer_allocated, sanitizer_freeing);
    else if (dladdr(NEXT(free), &a) && dladdr(dlsym(RTLD_NEXT, "malloc_usable_size"), &b))
        STORE(sized, a.dli_fbase == b.dli_fbase);
}

// ---- Mappings, whether a call is made by name or by number ----

// These two are told beforehand: a transfer that followed them would fail, and its cause would be unknown.
static struct moment mapping(long number, char *at, size_t length) {
    struct moment before = moment();
    if (number == SYS_munmap)
        lose(before, LOSS_UNMAPPED, at, 0, length);
    else if (number == SYS_shmdt)
        lose(before, LOSS_DETACHED, at, 0, 1ul << 40);
    return before;
}

static long mapped(struct moment before, long number, char *at, size_t length, long c, long d, long result) {
    enum { DONTNEED_LOCKED = 24 };
    if (result == -1 && (number != SYS_madvise || errno != ENOMEM)) // madvise passes over holes
        return result;
    if ((number == SYS_mmap && d & MAP_FIXED) || (number == SYS_madvise && c == MADV_REMOVE))
        lose(before, LOSS_REPLACED, at, 0, length);
    else if (number == SYS_madvise && (c == MADV_DONTNEED || c == MADV_FREE || c == DONTNEED_LOCKED))
        lose(before, LOSS_TRIMMED, at, 0, length);
    else if (number == SYS_mremap) {
        lose(before, LOSS_UNMAPPED, at, (char *)result == at ? whole_pages(c) : 0, length);
        lose(before, LOSS_REPLACED, (char *)result, 0, d & MREMAP_FIXED ? c : 0);
    }
    return result;
}

long watched_syscall(long number, long a, long b, long c, long d, long e, long f) {
    struct moment before = mapping(number, (char *)a, b);
    return mapped(before, number, (char *)a, b, c, d, syscall(number, a, b, c, d, e, f));
}

#define MAPPING(type, name, number, parameters, length, c, d, ...)                                           \
    HOOK(type, name, LIST parameters) {                                                                      \
        struct moment before = mapping(number, at, length);                                                  \
        return (type)mapped(before, number, at, length, c, d, (long)NEXT(name)(__VA_ARGS__));                \
    }

#define ADDRESS_AFTER(flags)                                                                                 \
    ({                                                                                                       \
        va_list rest;                                                                                        \
        va_start(rest, flags);                                                                               \
        void *address = flags & MREMAP_FIXED ? va_arg(rest, void *) : NULL;                                  \
        va_end(rest);                                                                                        \
        address;                                                                                             \
    })

// clang-format off
MAPPING(int, munmap, SYS_munmap, (void *at, size_t n), n, 0, 0, at, n)
MAPPING(int, madvise, SYS_madvise, (void *at, size_t n, int advice), n, advice, 0, at, n, advice)
MAPPING(int, shmdt, SYS_shmdt, (void *at), 0, 0, 0, at)
MAPPING(void *, mmap, SYS_mmap, (void *at, size_t n, int use, int flags, int fd, off_t offset), n, use, flags, at, n, use, flags, fd, offset)
MAPPING(void *, mmap64, SYS_mmap, (void *at, size_t n, int use, int flags, int fd, off_t offset), n, use, flags, at, n, use, flags, fd, offset)
MAPPING(void *, mremap, SYS_mremap, (void *at, size_t n, size_t wanted, int flags, ...), n, wanted, flags, at, n, wanted, flags, ADDRESS_AFTER(flags))
// clang-format on
