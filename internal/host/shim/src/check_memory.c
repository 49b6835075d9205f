// Under --check: tells the supervisor when memory that may be registered loses its pages.
#include "shim.h"

#include <stdarg.h>
#include <sys/mman.h>

// A sanitizer may own malloc where no hook reaches it, and offers hooks of its own.
__attribute__((weak)) int __sanitizer_install_malloc_and_free_hooks(void (*)(void *, size_t),
                                                                    void (*)(void *));
__attribute__((weak)) int __sanitizer_get_ownership(void *);
__attribute__((weak)) size_t __sanitizer_get_allocated_size(void *);
size_t malloc_usable_size(void *);

static unsigned devices; // one more than the highest number that has been opened
static bool sized;       // malloc_usable_size and free are the same allocator's

// marked reports whether a range touches a set bit of a map that wraps around.
static bool marked(uint64_t *words, int shift, uintptr_t start, size_t length) {
    uint64_t first = start >> shift, last = (start + length - 1) >> shift;
    for (uint64_t w = first / 64; length && w <= last / 64 && w <= first / 64 + MARKS / 64; w++) {
        uint64_t bits = __atomic_load_n(&words[w % (MARKS / 64)], __ATOMIC_RELAXED);
        bits &= w == first / 64 ? ~0ul << first % 64 : ~0ul;
        if (bits & (w == last / 64 ? ~0ul >> (63 - last % 64) : ~0ul))
            return true;
    }
    return false;
}

static void lose(enum note_kind how, const void *start, size_t length) {
    static THREAD bool telling;
    bool known = false;
    for (unsigned device = 0; device < LOAD(devices); device++) {
        struct page *page = LOAD(pages[device]);
        known |= page &&
                 (how == NOTE_FREED ? marked(page->checks.middles, MIDDLE_SHIFT, (uintptr_t)start, length)
                                    : marked(page->checks.regions, REGION_SHIFT, (uintptr_t)start, length));
    }
    if (known && !telling) {
        int before = errno;
        telling = true;
        call(OP_INSPECT, -1, &(struct note){how, site(), (uintptr_t)start, length}, sizeof(struct note));
        telling = false;
        errno = before;
    }
}

// ---- The heap ----

static size_t size_of(void *block) { return block && LOAD(sized) ? malloc_usable_size(block) : 0; }

HOOK(void, free, void *block) {
    static THREAD bool looking; // dlsym may free
    if (!LOAD(next_free)) {
        if (looking)
            return;
        looking = true;
        (void)NEXT(free);
    }
    lose(NOTE_FREED, block, size_of(block));
    NEXT(free)(block);
}

HOOK(void *, realloc, void *block, size_t size) {
    size_t old = size_of(block);
    void *made = NEXT(realloc)(block, size);
    size_t kept = made == block || (!made && size) ? size_of(block) : 0;
    if (kept < old)
        lose(NOTE_FREED, (char *)block + kept, old - kept);
    return made;
}

static void sanitizer_allocated(void *block, size_t size) { (void)block, (void)size; }

static void sanitizer_freeing(void *block) {
    if (__sanitizer_get_ownership(block))
        lose(NOTE_FREED, block, __sanitizer_get_allocated_size(block));
}

void watch_memory(unsigned device) {
    site(); // the first unwinding loads a library, which must not happen inside free
    unsigned before;
    while ((before = LOAD(devices)) <= device && !__sync_bool_compare_and_swap(&devices, before, device + 1))
        continue;
    Dl_info a, b;
    if (before)
        return;
    if (__sanitizer_install_malloc_and_free_hooks && __sanitizer_get_ownership)
        __sanitizer_install_malloc_and_free_hooks(sanitizer_allocated, sanitizer_freeing);
    else if (dladdr(NEXT(free), &a) && dladdr(dlsym(RTLD_NEXT, "malloc_usable_size"), &b))
        STORE(sized, a.dli_fbase == b.dli_fbase);
}

// ---- Mappings ----

// losing comes before a system call, whether that is made by name or by number.
void losing(long number, long a, long b, long c, long d) {
    enum { DONTNEED_LOCKED = 24 };
    if (number == SYS_munmap)
        lose(NOTE_UNMAPPED, (void *)a, b);
    else if (number == SYS_mmap && d & MAP_FIXED)
        lose(NOTE_REPLACED, (void *)a, b);
    else if (number == SYS_madvise && (c == MADV_DONTNEED || c == MADV_FREE || c == DONTNEED_LOCKED))
        lose(NOTE_TRIMMED, (void *)a, b);
    else if (number == SYS_madvise && c == MADV_REMOVE)
        lose(NOTE_REPLACED, (void *)a, b);
    else if (number == SYS_shmdt)
        lose(NOTE_DETACHED, (void *)a, 1ul << 40);
}

#define MAPPING(type, name, number, parameters, a, b, c, d, ...)                                             \
    HOOK(type, name, LIST parameters) {                                                                      \
        losing(number, (long)a, b, c, d);                                                                    \
        return NEXT(name)(__VA_ARGS__);                                                                      \
    }

// clang-format off
MAPPING(int, munmap, SYS_munmap, (void *at, size_t n), at, n, 0, 0, at, n)
MAPPING(int, madvise, SYS_madvise, (void *at, size_t n, int advice), at, n, advice, 0, at, n, advice)
MAPPING(int, shmdt, SYS_shmdt, (void *at), at, 0, 0, 0, at)
MAPPING(void *, mmap, SYS_mmap, (void *at, size_t n, int use, int flags, int fd, off_t offset), at, n, use, flags, at, n, use, flags, fd, offset)
MAPPING(void *, mmap64, SYS_mmap, (void *at, size_t n, int use, int flags, int fd, off_t offset), at, n, use, flags, at, n, use, flags, fd, offset)
// clang-format on

HOOK(void *, mremap, char *old, size_t old_length, size_t length, int flags, ...) {
    va_list rest;
    va_start(rest, flags);
    char *wanted = flags & MREMAP_FIXED ? va_arg(rest, char *) : NULL;
    va_end(rest);
    if (wanted)
        lose(NOTE_REPLACED, wanted, length);
    char *made = NEXT(mremap)(old, old_length, length, flags, wanted);
    size_t kept = made == old ? (length + getpagesize() - 1) & -getpagesize() : 0;
    if (made != MAP_FAILED && kept < old_length)
        lose(NOTE_UNMAPPED, old + kept, old_length - kept);
    return made;
}

HOOK(void *, sbrk, intptr_t change) {
    char *before = NEXT(sbrk)(change);
    if (change < 0 && before != (void *)-1)
        lose(NOTE_FREED, before + change, -change);
    return before;
}

HOOK(int, brk, char *end) {
    char *before = NEXT(sbrk)(0);
    int result = NEXT(brk)(end);
    if (!result && end < before)
        lose(NOTE_FREED, end, before - end);
    return result;
}
