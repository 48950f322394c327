/* Stands in for libhmsbeagle.so.1. It computes nothing: each call goes to streamhw. Those on an
 * instance have BEAGLE's arguments in BEAGLE's order, less those that receive results. */
#include <stdlib.h>

#include "interface.h"
#include "wire.h"

/* With FRAMEWORK_CPU, MrBayes makes one instance for each division of the data. */
#define FLAGS (PROCESSOR_FPGA | FRAMEWORK_CPU | PRECISION_SINGLE | THREADING_NONE)
#define NAME "streamhw"
#define DESCRIPTION "streamhw's tree engine, with no board"

/* The lengths of an instance's arrays. */
static struct Sizes {
    int states, patterns, categories;
} *sizes;
static int instances;

static struct Sizes of(int instance) {
    if (instance < 0 || instance >= instances) stop("there is no such instance", "");
    return sizes[instance];
}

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
    tell("CreateInstance", "nnnnnnnnnn", (int)(preferred | required), tips, partials, compact,
         states, patterns, eigens, matrices, categories, scales);
    int instance = answer(NULL, 0);
    /* MrBayes then computes the division with its own code. */
    if (instance < 0) return instance;
    instances = instance + 1;
    sizes = realloc(sizes, instances * sizeof *sizes);
    if (!sizes) stop("out of memory", "");
    sizes[instance] = (struct Sizes){states, patterns, categories};
    *details = (InstanceDetails){0, NAME, DESCRIPTION, "", FLAGS};
    return instance;
}

int beagleFinalizeInstance(int instance) {
    double seconds = wire_seconds;
    tell("FinalizeInstance", "nd", instance, 1, &seconds);
    return answer(NULL, 0);
}

int beagleSetCPUThreadCount(int instance, int threads) { return SUCCESS; }

int beagleSetTipStates(int instance, int tip, const int *states) {
    return tell("SetTipStates", "nni", instance, tip, of(instance).patterns, states);
}

int beagleSetTipPartials(int instance, int tip, const double *partials) {
    int count = of(instance).patterns * of(instance).states;
    return tell("SetTipPartials", "nnd", instance, tip, count, partials);
}

int beagleSetPatternWeights(int instance, const double *weights) {
    return tell("SetPatternWeights", "nd", instance, of(instance).patterns, weights);
}

int beagleSetEigenDecomposition(int instance, int index, const double *vectors,
                                const double *inverse, const double *values) {
    int n = of(instance).states;
    return tell("SetEigenDecomposition", "nnddd", instance, index, n * n, vectors, n * n, inverse,
                n, values);
}

int beagleSetStateFrequencies(int instance, int index, const double *frequencies) {
    return tell("SetStateFrequencies", "nnd", instance, index, of(instance).states, frequencies);
}

int beagleSetCategoryWeights(int instance, int index, const double *weights) {
    return tell("SetCategoryWeights", "nnd", instance, index, of(instance).categories, weights);
}

int beagleSetCategoryRates(int instance, const double *rates) {
    return tell("SetCategoryRates", "nd", instance, of(instance).categories, rates);
}

int beagleUpdateTransitionMatrices(int instance, int eigen, const int *matrices, const int *first,
                                   const int *second, const double *lengths, int count) {
    if (first || second) stop("derivatives are not supported", "");
    return tell("UpdateTransitionMatrices", "nni00dn", instance, eigen, count, matrices, count,
                lengths, count);
}

int beagleUpdatePartials(int instance, const int *operations, int count, int scale) {
    return tell("UpdatePartials", "ninn", instance, count * OPERATION_FIELDS, operations, count,
                scale);
}

int beagleResetScaleFactors(int instance, int scale) {
    return tell("ResetScaleFactors", "nn", instance, scale);
}

int beagleAccumulateScaleFactors(int instance, const int *scales, int count, int total) {
    return tell("AccumulateScaleFactors", "ninn", instance, count, scales, count, total);
}

int beagleRemoveScaleFactors(int instance, const int *scales, int count, int total) {
    return tell("RemoveScaleFactors", "ninn", instance, count, scales, count, total);
}

int beagleCalculateRootLogLikelihoods(int instance, const int *roots, const int *weights,
                                      const int *frequencies, const int *scales, int n,
                                      double *total) {
    tell("CalculateRootLogLikelihoods", "niiiin", instance, n, roots, n, weights, n, frequencies,
         n, scales, n);
    return answer(total, 1);
}

int beagleCalculateEdgeLogLikelihoods(int instance, const int *parents, const int *children,
                                      const int *matrices, const int *first, const int *second,
                                      const int *weights, const int *frequencies,
                                      const int *scales, int n, double *total) {
    if (first || second) stop("derivatives are not supported", "");
    tell("CalculateEdgeLogLikelihoods", "niii00iiin", instance, n, parents, n, children, n,
         matrices, n, weights, n, frequencies, n, scales, n);
    return answer(total, 1);
}

int beagleGetSiteLogLikelihoods(int instance, double *sites) {
    tell("GetSiteLogLikelihoods", "n", instance);
    return answer(sites, of(instance).patterns);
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
