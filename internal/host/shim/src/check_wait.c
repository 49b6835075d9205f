// Under --check: the supervisor holds a thread's requests back until the thread waits, because a thread
// that waits has done all that it could do to its buffers.
#include "verbs.h"

#include <rdma/ib_user_verbs.h>

static THREAD uint32_t poster; // this thread's ID, once it has posted
static THREAD bool has_armed, posted_since_wait, takes_completions;
static bool someone_takes_completions;

// note_posting returns the thread's ID, and says whether the thread leaves its completions to another.
uint32_t note_posting(bool *delegated) {
    *delegated = !takes_completions && LOAD(someone_takes_completions);
    posted_since_wait = true;
    return poster = syscall(SYS_gettid);
}

static void tell_of_wait(unsigned device, bool asleep, uint32_t progress) {
    STORE(pages[device]->checks.waiter, (uint64_t)asleep << 63 | (uint64_t)poster << 32 | progress);
    wake(device * HANDLES); // no QP has this handle
}

// The thread's latest post may not be held yet, and waiting until it is would cost a turn of the scheduler.
static bool awaits_hold(struct checks *checks) {
    return posted_since_wait || (poster && LOAD(checks->holding));
}

static void note_taker(void) {
    if (!takes_completions)
        STORE(someone_takes_completions, takes_completions = true);
}

void note_idle(uint32_t cq_handle, uint32_t progress) {
    note_taker();
    if (awaits_hold(&page_of(cq_handle)->checks))
        tell_of_wait(cq_handle / HANDLES % DEVICES, false, progress);
    posted_since_wait = false;
}

void note_arming(uint32_t cq_handle) {
    has_armed = true;
    page_of(cq_handle)->checks.armed_at[cq_handle % HANDLES] = site();
}

void note_cq_event(void *cq) {
    note_taker();
    uint32_t handle = ((struct ibv_cq *)cq)->handle;
    page_of(handle)->checks.read_at[handle % HANDLES] = site();
}

// A sleep counts as a wait only in a thread that arms CQs.
static void note_sleep(bool sleeps) {
    if (!sleeps || !has_armed)
        return;
    int before = errno;
    EACH_CHECKS(checks) {
        if (awaits_hold(checks))
            tell_of_wait(device, true, LOAD(pages[device]->progress));
    }
    posted_since_wait = false;
    errno = before;
}

#define SLEEP(type, name, sleeps, parameters, ...)                                                           \
    HOOK(type, name, LIST parameters) { return note_sleep(sleeps), NEXT(name)(__VA_ARGS__); }

// clang-format off
SLEEP(ssize_t, read, size == sizeof(struct ib_uverbs_comp_event_desc), (int fd, void *to, size_t size), fd, to, size)
SLEEP(int, poll, count && ms, (void *fds, unsigned long count, int ms), fds, count, ms)
SLEEP(int, epoll_wait, ms, (int fd, void *events, int room, int ms), fd, events, room, ms)
// clang-format on

// The time that a thread spends in a call to the supervisor does not count against its hold.
void note_calling(bool calling) {
    if (poster)
        EACH_CHECKS(checks) { STORE(checks->callers[poster % CALLERS], calling ? poster : 0); }
}

// Without --check, a request that is posted just before exit would usually have left.
__attribute__((destructor)) static void finish(void) {
    bool waiting = false;
    EACH_CHECKS(checks) { waiting |= LOAD(checks->holding) || LOAD(pages[device]->rung_top); }
    if (waiting)
        call(OP_INSPECT, -1, &(struct note){NOTE_EXITING}, sizeof(struct note));
}

// A child of vfork has its parent's variables, and must make no call.
HOOK(void, _exit, int status) {
    if (poster && poster == syscall(SYS_gettid))
        finish();
    NEXT(_exit)(status);
}

// A signal handler may make the first of these calls, and dlsym is not safe there.
__attribute__((constructor)) static void find_calls(void) {
    (void)NEXT(read), (void)NEXT(poll), (void)NEXT(_exit);
}
