// Tells the supervisor of each program that starts, so that it can say if the device is out of its reach.
#include "shim.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef char *const *strings;

// announce may run in a child of vfork, so it allocates nothing.
static void announce(const char *name, bool searched, strings environment) {
    int before = errno;
    struct launch launch = {name, searched ? getenv("PATH") ?: "/bin:/usr/bin" : NULL};
    for (; environment && *environment; environment++)
        if (!strncmp(*environment, "LD_PRELOAD=", strlen("LD_PRELOAD=")))
            launch.preload = *environment;
    call(OP_EXEC, -1, &launch, sizeof launch);
    errno = before;
}

#define START(type, name, path, searched, environment, parameters, ...)                                      \
    HOOK(type, name, LIST parameters) {                                                                      \
        announce(path, searched, environment);                                                               \
        return NEXT(name)(__VA_ARGS__);                                                                      \
    }

// clang-format off
START(int, execve, path, false, env, (const char *path, strings argv, strings env), path, argv, env)
START(int, execv, path, false, environ, (const char *path, strings argv), path, argv)
START(int, execvp, path, true, environ, (const char *path, strings argv), path, argv)
START(int, execvpe, path, true, env, (const char *path, strings argv, strings env), path, argv, env)
START(int, posix_spawn, path, false, env, (pid_t *pid, const char *path, void *a, void *b, strings argv, strings env), pid, path, a, b, argv, env)
START(int, posix_spawnp, path, true, env, (pid_t *pid, const char *path, void *a, void *b, strings argv, strings env), pid, path, a, b, argv, env)
START(int, system, "/bin/sh", false, environ, (const char *command), command)
START(FILE *, popen, "/bin/sh", false, environ, (const char *command, const char *mode), command, mode)
// clang-format on

// EXEC_LIST gathers the arguments into argv, and leaves in `rest` what follows their null.
#define EXEC_LIST(name, exec)                                                                                \
    HOOK(int, name, const char *path, char *first, ...) {                                                    \
        va_list rest;                                                                                        \
        size_t count = 1;                                                                                    \
        va_start(rest, first);                                                                               \
        for (char *word = first; word; word = va_arg(rest, char *))                                          \
            count++;                                                                                         \
        va_end(rest);                                                                                        \
        char *argv[count];                                                                                   \
        va_start(rest, first);                                                                               \
        for (size_t i = 0; i < count; i++)                                                                   \
            argv[i] = i ? va_arg(rest, char *) : first;                                                      \
        int result = exec;                                                                                   \
        va_end(rest);                                                                                        \
        return result;                                                                                       \
    }
EXEC_LIST(execl, hook_execv(path, argv))
EXEC_LIST(execlp, hook_execvp(path, argv))
EXEC_LIST(execle, hook_execve(path, argv, va_arg(rest, strings)))

// exec may follow fork in a program with threads, or come in a signal handler, and dlsym is not safe there.
__attribute__((constructor)) static void find_exec(void) {
    (void)NEXT(execve);
    (void)NEXT(execv);
    (void)NEXT(execvp);
    (void)NEXT(execvpe);
}
