#include "wire.h"

#include <errno.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <time.h>

#include "interface.h"

enum { NAME_BYTES = 32, ALIGNMENT = 8, QUEUE_LIMIT = 1 << 20 };

typedef struct {
    uint64_t bytes;
    char function[NAME_BYTES];
} CallHeader;

typedef struct {
    int32_t kind, number;
} ArgumentHeader;

static struct {
    char *bytes;
    size_t used, capacity;
} queue;

double wire_seconds;

static double processor_seconds(void) {
    struct timespec time;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
    return time.tv_sec + 1e-9 * time.tv_nsec;
}

void stop(const char *problem, const char *detail) {
    fprintf(stderr, "\n   Error in streamhw's BEAGLE library: %s%s\n", problem, detail);
    exit(EXIT_FAILURE);
}

static int connection(void) {
    const char *descriptor = getenv("STREAMHW_SOCKET");
    if (!descriptor) stop("it works only under `streamhw mrbayes`", "");
    return atoi(descriptor);
}

/* How far a send or receive got. An end that has closed is never waited for. */
static size_t moved(ssize_t result) {
    if (result > 0) return result;
    if (result < 0 && errno == EINTR) return 0;
    stop("the simulator has stopped", "");
}

static void send_queue(void) {
    for (size_t sent = 0; sent < queue.used;)
        sent += moved(send(connection(), queue.bytes + sent, queue.used - sent, MSG_NOSIGNAL));
    queue.used = 0;
}

static void receive(void *into, size_t bytes) {
    for (size_t got = 0; got < bytes;)
        got += moved(recv(connection(), (char *)into + got, bytes - got, 0));
}

static void append(const void *data, size_t bytes) {
    size_t padded = (bytes + ALIGNMENT - 1) / ALIGNMENT * ALIGNMENT;
    if (queue.used + padded > queue.capacity) {
        queue.capacity = 2 * (queue.used + padded);
        queue.bytes = realloc(queue.bytes, queue.capacity);
        if (!queue.bytes) stop("out of memory", "");
    }
    memcpy(queue.bytes + queue.used, data, bytes);
    memset(queue.bytes + queue.used + bytes, 0, padded - bytes);
    queue.used += padded;
}

int tell(const char *function, const char *kinds, ...) {
    double started = processor_seconds();
    if (queue.used > QUEUE_LIMIT) send_queue();
    CallHeader call = {0};
    snprintf(call.function, NAME_BYTES, "%s", function);
    size_t start = queue.used;
    append(&call, sizeof call);
    va_list arguments;
    va_start(arguments, kinds);
    for (const char *kind = kinds; *kind; kind++) {
        ArgumentHeader header = {*kind, *kind == '0' ? 0 : va_arg(arguments, int)};
        append(&header, sizeof header);
        if (*kind == 'i') append(va_arg(arguments, const int *), header.number * sizeof(int));
        if (*kind == 'd') append(va_arg(arguments, const double *), header.number * sizeof(double));
    }
    va_end(arguments);
    call.bytes = queue.used - start - sizeof call;
    memcpy(queue.bytes + start, &call, sizeof call);
    wire_seconds += processor_seconds() - started;
    return SUCCESS;
}

int answer(double *values, int count) {
    double started = processor_seconds();
    send_queue();
    struct {
        int32_t status, count;
    } header;
    receive(&header, sizeof header);
    if (header.count != count) stop("an answer has the wrong length", "");
    receive(values, count * sizeof(double));
    wire_seconds += processor_seconds() - started;
    return header.status;
}
