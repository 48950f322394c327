/* What the code of every program shares. `Call` has a twin in Python. */

#include <time.h>

typedef struct {
    char *address;
    int64_t size;
} Slot;

typedef struct {
    /* The host gives up every stage below this one. */
    volatile int64_t stop;
    volatile int64_t stage;
    /* Each variable's bits, when the call starts and when it ends. */
    int64_t *words;
    Slot *slots;
    /* Gives a slot more room. False if there is none. */
    int (*grow)(int64_t slot, int64_t size);
    Gemm **gemm;
    /* A row for each stage: its seconds, and if it was given up, where. */
    double *stages;
    int64_t is_timed, has_called_blas;
} Call;

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
    return time.tv_sec + 1e-9 * time.tv_nsec;
}

/* It saturates, since a check may ask whether it is too large. */
static int64_t power(__int128 base, __int128 exponent) {
    int64_t total = 1, count = exponent < 0 ? 0 : exponent > 64 ? 64 + (exponent & 1) : exponent;
    for (int64_t step = 0; step < count; step++)
        if (__builtin_mul_overflow(total, base, &total))
            return base < 0 && count & 1 ? INT64_MIN : INT64_MAX;
    return total;
}

#define LEAST(a, b) ((a) < (b) ? (a) : (b))
