/* Stands in for libhmsbeagle, and drives the tree engine from MrBayes's own process.
 *
 * For a projection, each call is also made and timed on a device that answers at once, once for
 * each way of keeping nodes. For --check it goes to the real BEAGLE too. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "instance.h"
#include "interface.h"
#include "link.h"
#include "reference.h"

/* With FRAMEWORK_CPU, MrBayes makes one instance for each division of the data. */
#define FLAGS (PROCESSOR_FPGA | FRAMEWORK_CPU | PRECISION_SINGLE | THREADING_NONE)
#define NAME "streamhw"
#define DESCRIPTION "streamhw's tree engine, with no board"

/* One for each number of states. */
typedef struct Engine {
    int states;
    shw_chain *chain, *timed[WAYS];
    /* Processor time. It includes reading the clock. */
    double seconds[WAYS];
    struct Engine *next;
} Engine;

typedef struct {
    Engine *engine;
    Instance *own, *timed[WAYS];
    Reference *reference;
    bool is_recorded;
} Division;

static Engine *engines;
static Division *divisions;
static int division_count;
static long calls, likelihoods, joins;

static double seconds_on(clockid_t clock) {
    struct timespec time;
    clock_gettime(clock, &time);
    return time.tv_sec + 1e-9 * time.tv_nsec;
}

__attribute__((destructor)) static void report_totals(void) {
    for (const Engine *each = engines; each; each = each->next) {
        const shw_usage *u = &each->chain->usage;
        uint64_t counts[] = {u->lists,       u->calls,      u->jobs,          u->cycles,
                             u->busy_cycles, u->bytes_read, u->bytes_written, u->link_bytes};
        fprintf(reports(), "[\"usage\",%d,", each->states);
        for (int at = 0; at < 8; at++) fprintf(reports(), "%c%" PRIu64, at ? ',' : '[', counts[at]);
        fprintf(reports(), "],[%.9f,%.9f,%.9f]]\n", each->seconds[0], each->seconds[1],
                each->seconds[2]);
    }
    if (!calls) return;
    fprintf(reports(), "[\"totals\",%ld,%ld,%ld]\n", calls, likelihoods, joins);
    fflush(reports());
}

/* The next two words name a library, and count the copies that it is to open. */
static void open_chains(shw_chain **chains, int count) {
    const char *path = next_word();
    void *library = *path && count ? dlopen(path, RTLD_NOW) : NULL;
    if (*path && count && !library) stop("the engine cannot be loaded: ", dlerror());
    int copies = atoi(next_word());
    for (int at = 0; library && at < count; at++) {
        shw_chain *chain = chains[at] =
            ((__typeof__(shw_open_copies) *)dlsym(library, "shw_open_copies"))(copies);
        if (!chain || chain->fault)
            stop(chain ? chain->fault : "the host has run out of memory", "");
    }
}

/* streamhw names the engine's library, and then the one to time, if any. */
static Engine *engine_for(int states) {
    Engine *engine = engines;
    while (engine && engine->states != states) engine = engine->next;
    if (engine) return open_chains(NULL, 0), open_chains(NULL, 0), engine;
    engine = allocated(1, sizeof *engine);
    *engine = (Engine){states, .next = engines};
    open_chains(&engine->chain, 1), open_chains(engine->timed, WAYS);
    return engines = engine;
}

static Division *called(int instance) {
    calls++;
    if (instance < 0 || instance >= division_count || !divisions[instance].own)
        stop("there is no such instance", "");
    return &divisions[instance];
}

#define TIMED(division, action)                                                          \
    for (Keep way = 0; way < WAYS && division->engine->timed[way]; way++) {              \
        double started = seconds_on(CLOCK_THREAD_CPUTIME_ID);                            \
        action;                                                                          \
        division->engine->seconds[way] += seconds_on(CLOCK_THREAD_CPUTIME_ID) - started; \
    }

#define ON_THE_ENGINE(function, ...) \
    Division *d = called(instance);  \
    function(d->own, __VA_ARGS__);   \
    TIMED(d, function(d->timed[way], __VA_ARGS__))

#define EVERYWHERE(function, ...)                                                                  \
    ON_THE_ENGINE(function, __VA_ARGS__)                                                           \
    if (d->reference) expect_success(REAL(function)(reference_number(d->reference), __VA_ARGS__)); \
    return SUCCESS

const char *beagleGetVersion(void) { return "3.1.2 (streamhw's stand-in)"; }

ResourceList *beagleGetResourceList(void) {
    static Resource engine = {NAME, DESCRIPTION, FLAGS, 0};
    static ResourceList all = {&engine, 1};
    return &all;
}

BenchmarkList *beagleGetBenchmarkedResourceList(void) { return only_resource(); }

int beagleCreateInstance(int tips, int partials, int compact, int states, int patterns, int eigens,
                         int matrices, int categories, int scales, int *resources, int count,
                         long preferred, long required, InstanceDetails *details) {
    calls++;
    /* MrBayes then computes the division with its own code. */
    if (!is_accepted(states, preferred | required)) return NO_IMPLEMENTATION;
    Sizes sizes = {tips, partials, compact, states, patterns, eigens, matrices, categories, scales};
    divisions = realloc(divisions, (division_count + 1) * sizeof *divisions);
    if (!divisions) stop("the host has run out of memory", "");
    Division *d = &divisions[division_count];
    *d = (Division){engine_for(states)};
    d->own = CreateInstance(d->engine->chain, sizes, KEEP_ALL);
    TIMED(d, d->timed[way] = CreateInstance(d->engine->timed[way], sizes, way))
    if (strcmp(next_word(), "yes") == 0) d->reference = reference_open(sizes);
    d->is_recorded = strcmp(next_word(), "yes") == 0;
    *details = (InstanceDetails){0, NAME, DESCRIPTION, "", FLAGS};
    return division_count++;
}

int beagleFinalizeInstance(int instance) {
    Division *d = called(instance);
    FinalizeInstance(d->own), d->own = NULL;
    TIMED(d, FinalizeInstance(d->timed[way]))
    if (d->reference) reference_close(d->reference);
    return SUCCESS;
}

int beagleSetCPUThreadCount(int instance, int threads) { return SUCCESS; }

int beagleSetTipStates(int instance, int tip, const int *states) {
    EVERYWHERE(SetTipStates, tip, states);
}

int beagleSetTipPartials(int instance, int tip, const double *partials) {
    EVERYWHERE(SetTipPartials, tip, partials);
}

int beagleSetPatternWeights(int instance, const double *weights) {
    ON_THE_ENGINE(SetPatternWeights, weights)
    if (d->reference) reference_set_weights(d->reference, weights);
    return SUCCESS;
}

int beagleSetEigenDecomposition(int instance, int index, const double *vectors,
                                const double *inverse, const double *values) {
    EVERYWHERE(SetEigenDecomposition, index, vectors, inverse, values);
}

int beagleSetStateFrequencies(int instance, int index, const double *frequencies) {
    EVERYWHERE(SetStateFrequencies, index, frequencies);
}

int beagleSetCategoryWeights(int instance, int index, const double *weights) {
    EVERYWHERE(SetCategoryWeights, index, weights);
}

int beagleSetCategoryRates(int instance, const double *rates) {
    EVERYWHERE(SetCategoryRates, rates);
}

int beagleUpdateTransitionMatrices(int instance, int eigen, const int *matrices, const int *first,
                                   const int *second, const double *lengths, int count) {
    if (first || second) stop("derivatives are not supported", "");
    ON_THE_ENGINE(UpdateTransitionMatrices, eigen, matrices, lengths, count)
    if (d->reference)
        expect_success(REAL(UpdateTransitionMatrices)(reference_number(d->reference), eigen,
                                                      matrices, NULL, NULL, lengths, count));
    return SUCCESS;
}

int beagleUpdatePartials(int instance, const int *operations, int count, int scale) {
    ON_THE_ENGINE(UpdatePartials, operations, count)
    joins += count;
    if (d->reference) reference_update(d->reference, operations, count);
    return SUCCESS;
}

/* The engine rescales every node and keeps the power with it, so these have nothing to do. */
int beagleResetScaleFactors(int instance) { return called(instance), SUCCESS; }
int beagleAccumulateScaleFactors(int instance) { return called(instance), SUCCESS; }
int beagleRemoveScaleFactors(int instance) { return called(instance), SUCCESS; }

/* As the fields of a `CommandList`. A join has four streams, and the total two results. */
static void report_commands(const Division *d, double started, double ended) {
    const shw_list *list = last_list(d->own->partition);
    FILE *file = reports();
    int made = list->input_count;
    fprintf(file, "[\"list\",%d,[%.9f,%.9f],[", d->engine->states, started, ended);
    for (int at = 0; at < list->call_count; at++, made++) {
        const shw_call *call = &list->calls[at];
        fprintf(file, "%c[%d,", at ? ',' : '[', call->kernel);
        for (int k = 0; k < (call->kernel == JOIN ? 4 : 2); k++)
            fprintf(file, "%c%d", k ? ',' : '[', call->streams[k]);
        fprintf(file, "],[],[%d", made);
        if (call->kernel == TOTAL) fprintf(file, ",%d", ++made);
        fputs("]]", file);
    }
    fputs("],", file);
    for (int at = 0; at < list->input_count; at++)
        fprintf(file, "%c%zu", at ? ',' : '[', list->length);
    fputs("],", file);
    for (int value = list->input_count, kept = 0; value < made; value++)
        if (list->keep[value]) fprintf(file, "%c%d", kept++ ? ',' : '[', value);
    fputs("]]]\n", file);
}

/* As the fields of a `Traversal`. */
static void report_traversal(const Division *d) {
    const Sizes *sizes = &d->own->sizes;
    fprintf(reports(), "[\"traversal\",%d,%d,%d,%s", sizes->states, sizes->patterns,
            sizes->categories, d->own->sites ? "true" : "false");
    for (Keep way = 0; way < WAYS; way++) {
        Counts c = last_counts(d->timed[way]->partition);
        fprintf(reports(), ",[%d,%d,%d,%d]", c.joins, c.tips_read, c.nodes_read, c.nodes_written);
    }
    fputs("]\n", reports());
}

static int likelihood(int instance, Question question, int count, double *total) {
    Division *d = called(instance);
    if (count != 1) stop("the tree engine takes no mixture of several rate matrices", "");
    likelihoods++;
    double started = seconds_on(CLOCK_MONOTONIC);
    *total = CalculateLogLikelihood(d->own, question);
    if (d->is_recorded) report_commands(d, started, seconds_on(CLOCK_MONOTONIC));
    TIMED(d, CalculateLogLikelihood(d->timed[way], question))
    if (d->timed[0]) report_traversal(d);
    if (d->reference) compare_total(d->reference, question, *total);
    return isfinite(*total) ? SUCCESS : NOT_FINITE;
}

int beagleCalculateRootLogLikelihoods(int instance, const int *roots, const int *weights,
                                      const int *frequencies, const int *scales, int count,
                                      double *total) {
    return likelihood(instance, (Question){*roots, NONE, NONE, *weights, *frequencies}, count,
                      total);
}

int beagleCalculateEdgeLogLikelihoods(int instance, const int *parents, const int *children,
                                      const int *matrices, const int *first, const int *second,
                                      const int *weights, const int *frequencies, const int *scales,
                                      int count, double *total) {
    if (first || second) stop("derivatives are not supported", "");
    Question question = {*parents, *children, *matrices, *weights, *frequencies};
    return likelihood(instance, question, count, total);
}

int beagleGetSiteLogLikelihoods(int instance, double *sites) {
    Division *d = called(instance);
    bool runs_a_list = !d->own->sites;
    /* First, so that the engine's own values are those that stay. */
    TIMED(d, GetSiteLogLikelihoods(d->timed[way], sites))
    double started = seconds_on(CLOCK_MONOTONIC);
    GetSiteLogLikelihoods(d->own, sites);
    if (runs_a_list && d->is_recorded) report_commands(d, started, seconds_on(CLOCK_MONOTONIC));
    if (runs_a_list && d->timed[0]) report_traversal(d);
    if (d->reference) compare_sites(d->reference, sites);
    return SUCCESS;
}

/* MrBayes links these, and calls them only when one instance holds several divisions. */
#define REFUSED(function) \
    int function(void) { stop(#function, " is not supported"); }

REFUSED(beagleAccumulateScaleFactorsByPartition)
REFUSED(beagleCalculateEdgeLogLikelihoodsByPartition)
REFUSED(beagleCalculateRootLogLikelihoodsByPartition)
REFUSED(beagleRemoveScaleFactorsByPartition)
REFUSED(beagleResetScaleFactorsByPartition)
REFUSED(beagleSetCategoryRatesWithIndex)
REFUSED(beagleSetPatternPartitions)
REFUSED(beagleUpdatePartialsByPartition)
REFUSED(beagleUpdateTransitionMatricesWithMultipleModels)
