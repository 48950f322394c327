/* A BEAGLE instance on the tree engine. The functions have BEAGLE's names and arguments. */
#pragma once

#include "partition.h"

#pragma GCC visibility push(hidden)

/* What beagleCreateInstance takes first. */
typedef struct {
    int tips, partials, compact, states, patterns, eigens, matrices, categories, scales;
} Sizes;

/* What a likelihood is asked of. `matrix` is -1 at a root. */
typedef struct {
    int node, other, matrix, weights, frequencies;
} Question;

typedef struct {
    Sizes sizes;
    Partition *partition;
    double *rates, *eigens, *frequencies, *weights;
    float *matrices;
    /* For each matrix: it has been set, and no row holds NaN or sums to much over 1. */
    bool *is_sound;
    Question asked;
    /* Null until they are first asked for. */
    double *sites;
} Instance;

Instance *CreateInstance(shw_chain *, Sizes, Keep);
void FinalizeInstance(Instance *);
void SetTipStates(Instance *, int tip, const int *states);
void SetTipPartials(Instance *, int tip, const double *partials);
void SetPatternWeights(Instance *, const double *weights);
void SetEigenDecomposition(Instance *, int index, const double *vectors, const double *inverse,
                           const double *values);
void SetStateFrequencies(Instance *, int index, const double *frequencies);
void SetCategoryWeights(Instance *, int index, const double *weights);
void SetCategoryRates(Instance *, const double *rates);
void UpdateTransitionMatrices(Instance *, int eigen, const int *matrices, const double *lengths,
                              int count);
void UpdatePartials(Instance *, const int *operations, int count);
double CalculateLogLikelihood(Instance *, Question);
void GetSiteLogLikelihoods(Instance *, double *sites);

#pragma GCC visibility pop
