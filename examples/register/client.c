// client ADDRESS[,ADDRESS]...: each argument is one replica, with its address on each rail.
// Reads "put VALUE" or "get" from each line of the input, and answers "ok VALUE" or "no quorum".
#include "register.h"

#include <arpa/inet.h>
#include <poll.h>
#include <stdbool.h>
#include <string.h>

enum {
    MAX_RAILS = 4,
    STEP_MS = 500, // for each step of connecting. By itself, rdma_cm keeps trying for many seconds
    // A request fails after 4 tries of 4.096 us << 15 each: about half a second of silence.
    ACK_TIMEOUT = 15,
    RETRIES = 3,
};

struct replica {
    struct sockaddr_in rails[MAX_RAILS];
    int rail_count, rail;
    struct rdma_cm_id *id; // null while there is no connection
    struct ibv_mr *mr;
    struct place place;
    struct copy buffer;
};

static struct rdma_event_channel *channel;

// hang_up drops the connection. The next one will be on the next rail.
static void hang_up(struct replica *r) {
    if (r->mr)
        rdma_dereg_mr(r->mr);
    if (r->id->qp)
        rdma_destroy_qp(r->id);
    rdma_destroy_id(r->id);
    r->id = NULL;
    r->mr = NULL;
    r->rail = (r->rail + 1) % r->rail_count;
}

// await reports whether the connection's next event comes in time, and is the one expected.
static bool await(struct replica *r, enum rdma_cm_event_type expected) {
    struct rdma_cm_event *event;
    struct pollfd events = {.fd = channel->fd, .events = POLLIN};
    while (poll(&events, 1, STEP_MS) == 1 && !rdma_get_cm_event(channel, &event)) {
        bool ours = event->id == r->id, good = event->event == expected;
        if (ours && good && expected == RDMA_CM_EVENT_ESTABLISHED)
            memcpy(&r->place, event->param.conn.private_data, sizeof r->place);
        rdma_ack_cm_event(event);
        if (ours) // trouble on another connection shows when that is next used
            return good;
    }
    return false;
}

static bool dial(struct replica *r) {
    uint8_t timeout = ACK_TIMEOUT;
    if (rdma_create_id(channel, &r->id, NULL, RDMA_PS_TCP))
        die("create an ID");
    return !rdma_resolve_addr(r->id, NULL, (struct sockaddr *)&r->rails[r->rail], STEP_MS) &&
           await(r, RDMA_CM_EVENT_ADDR_RESOLVED) && !rdma_resolve_route(r->id, STEP_MS) &&
           await(r, RDMA_CM_EVENT_ROUTE_RESOLVED) &&
           !rdma_set_option(r->id, RDMA_OPTION_ID, RDMA_OPTION_ID_ACK_TIMEOUT, &timeout, sizeof timeout) &&
           !create_qp(r->id) && (r->mr = rdma_reg_msgs(r->id, &r->buffer, sizeof r->buffer)) &&
           !rdma_connect(r->id, &(struct rdma_conn_param){.initiator_depth = 1, .retry_count = RETRIES}) &&
           await(r, RDMA_CM_EVENT_ESTABLISHED);
}

// transfer reads the replica's copy into the buffer, or writes it from there. It tries the connection
// that it has, and then a new one on each rail.
static bool transfer(struct replica *r, bool write) {
    for (int tries = r->rail_count + !!r->id; tries--; hang_up(r)) {
        struct ibv_wc wc;
        if ((r->id || dial(r)) &&
            !(write ? rdma_post_write : rdma_post_read)(r->id, NULL, &r->buffer, sizeof r->buffer, r->mr, 0,
                                                        r->place.address, r->place.rkey) &&
            rdma_get_send_comp(r->id, &wc) == 1 && wc.status == IBV_WC_SUCCESS)
            return true;
    }
    return false;
}

// update finds the newest copy among a majority, changes it if there is a value, and writes it back to
// a majority. Writing back after a mere read repairs the replicas that have missed something.
static bool update(struct replica *replicas, int count, const char *value, struct copy *newest) {
    bool answered[count];
    int read = 0, written = 0;
    *newest = (struct copy){0};
    for (int i = 0; i < count; i++) {
        read += answered[i] = transfer(&replicas[i], false);
        if (answered[i] && replicas[i].buffer.version > newest->version)
            *newest = replicas[i].buffer;
    }
    if (read <= count / 2)
        return false;
    if (value) {
        newest->version++;
        snprintf(newest->value, sizeof newest->value, "%s", value);
    }
    for (int i = 0; i < count; i++) {
        replicas[i].buffer = *newest;
        written += answered[i] && transfer(&replicas[i], true);
    }
    return written > count / 2;
}

static bool parse(struct replica *r, char *addresses) {
    for (char *text; (text = strsep(&addresses, ",")); r->rail_count++) {
        if (r->rail_count == MAX_RAILS)
            return false;
        struct sockaddr_in *rail = &r->rails[r->rail_count];
        *rail = (struct sockaddr_in){.sin_family = AF_INET, .sin_port = htons(PORT)};
        if (inet_pton(AF_INET, text, &rail->sin_addr) != 1)
            return false;
    }
    return true;
}

int main(int argc, char **argv) {
    int count = argc - 1;
    struct replica *replicas = calloc(argc, sizeof *replicas);
    bool valid = replicas && count > 0;
    for (int i = 0; valid && i < count; i++)
        valid = parse(&replicas[i], argv[i + 1]);
    if (!valid) {
        fprintf(stderr, "usage: client ADDRESS[,ADDRESS]...\n");
        return 2;
    }
    if (!(channel = rdma_create_event_channel()))
        die("open rdma_cm");
    for (char line[256]; fgets(line, sizeof line, stdin); fflush(stdout)) {
        struct copy newest;
        line[strcspn(line, "\r\n")] = 0;
        bool put = !strncmp(line, "put ", 4);
        if (!put && strcmp(line, "get"))
            puts("say \"put VALUE\" or \"get\"");
        else if (update(replicas, count, put ? line + 4 : NULL, &newest))
            printf("ok %.*s\n", (int)sizeof newest.value, newest.value);
        else
            puts("no quorum");
    }
    return 0;
}
