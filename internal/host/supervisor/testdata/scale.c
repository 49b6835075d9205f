// Many objects at once.
#include "verbs.h"

static int mappings(void) {
    FILE *maps = fopen("/proc/self/maps", "r");
    int lines = 0;
    for (int c; (c = getc(maps)) != EOF;)
        lines += c == '\n';
    fclose(maps);
    return lines;
}

// Each mapping counts against vm.max_map_count, and slows ibv_reg_mr before Linux 6.11.
static void rings_share_a_mapping(void) {
    enum { QPS = 500 };
    struct ibv_qp *qps[QPS] = {0};
    make(&a);
    shape.send_cq = shape.recv_cq = a.cq;
    int before = mappings();
    for (int step = 1; step <= 3; step++) {
        for (int i = 0; i < QPS && step > 1; i += step)
            DO(ibv_destroy_qp(qps[i]));
        for (int i = 0; i < QPS; i += step)
            qps[i] = NEED(ibv_create_qp(pd, &shape));
        SAY("%s", mappings() - before < QPS / 10 ? "few" : "many");
    }
}

static void channels_beyond_4096(void) {
    struct rlimit limit;
    getrlimit(RLIMIT_NOFILE, &limit), limit.rlim_cur = limit.rlim_max, setrlimit(RLIMIT_NOFILE, &limit);
    for (int i = 0; i < 4200; i++)
        if (!ibv_create_comp_channel(context)) {
            SAY("%s", errno_name(errno));
            break;
        }
    make(&a), SAY("the device still answers");
}

int main(int argc, char **argv) {
    static const struct test_case cases[] = {
        CASE(rings_share_a_mapping), CASE(channels_beyond_4096),
        {0},
    };
    return run_cases(cases, argv + 1);
}
