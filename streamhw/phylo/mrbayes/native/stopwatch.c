/* Stands between MrBayes and the real BEAGLE, and times the calls that the tree engine takes over.
 *
 * BEAGLE is held to one thread, and gets the divisions that streamhw says the engine would take.
 * At exit the times go to $STREAMHW_TIMES, for analysis.py.
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

#include "interface.h"
#include "link.h"

static double reading_seconds, partials_seconds, other_seconds, first_call, last_call;
static long readings, likelihoods, joins;

/* Processor time, less what reading the clock has cost. Other programs' load does not add to it. */
static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
    return time.tv_sec + 1e-9 * time.tv_nsec - ++readings * reading_seconds;
}

__attribute__((constructor)) static void start(void) {
    enum { TRIALS = 200 };
    double first = now(), last = first;
    for (int trial = 0; trial < TRIALS; trial++) last = now();
    reading_seconds = (last - first) / TRIALS;
}

__attribute__((destructor)) static void report(void) {
    int file = open(getenv("STREAMHW_TIMES"), O_WRONLY | O_CREAT | O_TRUNC, 0600);
    dprintf(file,
            "{\"seconds\": %.9f, \"chain_seconds\": %.9f, \"likelihood_seconds\": %.9f, "
            "\"partials_seconds\": %.9f, \"likelihoods\": %ld, \"joins\": %ld}\n",
            now(), last_call - first_call, partials_seconds + other_seconds, partials_seconds,
            likelihoods, joins);
    close(file);
}

#define RETURN_TIMED(seconds, function, ...)            \
    static __typeof__(function) *real;                  \
    if (!real) real = dlsym(RTLD_NEXT, #function);      \
    double started = now();                             \
    int status = real(__VA_ARGS__);                     \
    last_call = now();                                  \
    seconds += last_call - started;                     \
    return status

BenchmarkList *beagleGetBenchmarkedResourceList(void) { return only_resource(); }

int beagleSetCPUThreadCount(int instance, int threads) { return SUCCESS; }

int beagleCreateInstance(int tips, int partials, int compact, int states, int patterns, int eigens,
                         int matrices, int categories, int scales, int *resources, int count,
                         long preferred, long required, InstanceDetails *details) {
    __typeof__(beagleCreateInstance) *real = dlsym(RTLD_NEXT, "beagleCreateInstance");
    if (!is_accepted(states, preferred | required)) return NO_IMPLEMENTATION;
    int processor = 0;
    preferred = (preferred & ~THREADING_CPP) | THREADING_NONE;
    return real(tips, partials, compact, states, patterns, eigens, matrices, categories, scales,
                &processor, 1, preferred, required, details);
}

int beagleUpdateTransitionMatrices(int instance, int eigen, const int *matrices, const int *first,
                                   const int *second, const double *lengths, int count) {
    RETURN_TIMED(other_seconds, beagleUpdateTransitionMatrices, instance, eigen, matrices, first,
                 second, lengths, count);
}

int beagleUpdatePartials(int instance, const int *operations, int count, int scale) {
    if (!joins) first_call = now(), other_seconds = 0;
    joins += count;
    RETURN_TIMED(partials_seconds, beagleUpdatePartials, instance, operations, count, scale);
}

int beagleResetScaleFactors(int instance, int scale) {
    RETURN_TIMED(other_seconds, beagleResetScaleFactors, instance, scale);
}

int beagleAccumulateScaleFactors(int instance, const int *scales, int count, int total) {
    RETURN_TIMED(other_seconds, beagleAccumulateScaleFactors, instance, scales, count, total);
}

int beagleRemoveScaleFactors(int instance, const int *scales, int count, int total) {
    RETURN_TIMED(other_seconds, beagleRemoveScaleFactors, instance, scales, count, total);
}

int beagleCalculateRootLogLikelihoods(int instance, const int *roots, const int *weights,
                                      const int *frequencies, const int *scales, int count,
                                      double *total) {
    likelihoods++;
    RETURN_TIMED(other_seconds, beagleCalculateRootLogLikelihoods, instance, roots, weights,
                 frequencies, scales, count, total);
}

int beagleCalculateEdgeLogLikelihoods(int instance, const int *parents, const int *children,
                                      const int *matrices, const int *first, const int *second,
                                      const int *weights, const int *frequencies,
                                      const int *scales, int count, double *total,
                                      double *first_total, double *second_total) {
    likelihoods++;
    RETURN_TIMED(other_seconds, beagleCalculateEdgeLogLikelihoods, instance, parents, children,
                 matrices, first, second, weights, frequencies, scales, count, total, first_total,
                 second_total);
}
