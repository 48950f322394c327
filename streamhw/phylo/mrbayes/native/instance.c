/* The host makes the transition matrices, in float64: a branch's take less time than sending them.
 * The engine does all that grows with the sites, and sends back their sum. */
#include "instance.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "interface.h"
#include "link.h"

enum { MOST_STATES = 20 };

/* The number of values before the index-th of `count` arrays. */
static size_t offset(int index, int count, size_t values) {
    if (index < 0 || index >= count) stop("an index is beyond the instance's buffers", "");
    return index * values;
}

static double *eigen_at(const Instance *in, int index) {
    return in->eigens +
           offset(index, in->sizes.eigens, (2 * in->sizes.states + 1) * in->sizes.states);
}

static float *matrix_at(const Instance *in, int index) {
    const Sizes *sizes = &in->sizes;
    return in->matrices +
           offset(index, sizes->matrices, sizes->categories * sizes->states * sizes->states);
}

static const float *sound_matrix(const Instance *in, int index) {
    const float *matrix = matrix_at(in, index);
    if (!in->is_sound[index])
        stop("a transition matrix holds NaN, or has a row that sums to more than 1", "");
    return matrix;
}

Instance *CreateInstance(shw_chain *chain, Sizes sizes, Keep keep) {
    Instance *in = allocated(1, sizeof *in);
    int n = sizes.states, rates = sizes.categories;
    in->sizes = sizes;
    in->partition =
        partition_open(chain, n, sizes.patterns, rates, sizes.partials + sizes.compact, keep);
    in->rates = allocated(rates, sizeof(double));
    for (int rate = 0; rate < rates; rate++) in->rates[rate] = 1;
    in->eigens = allocated(sizes.eigens, (2 * n + 1) * n * sizeof(double));
    in->frequencies = allocated(sizes.eigens, n * sizeof(double));
    in->weights = allocated(sizes.eigens, rates * sizeof(double));
    in->matrices = allocated(sizes.matrices, rates * n * n * sizeof(float));
    in->is_sound = allocated(sizes.matrices, sizeof(bool));
    in->asked.node = -1;
    return in;
}

void FinalizeInstance(Instance *in) {
    partition_close(in->partition);
    free(in->rates), free(in->eigens), free(in->frequencies), free(in->weights);
    free(in->matrices), free(in->is_sound), free(in->sites), free(in);
}

void SetTipStates(Instance *in, int tip, const int *states) {
    uint32_t *sets = allocated(in->sizes.patterns, sizeof *sets), n = in->sizes.states;
    for (int at = 0; at < in->sizes.patterns; at++)
        sets[at] = (uint32_t)states[at] < n ? 1u << states[at] : (1u << n) - 1;
    set_tip(in->partition, tip, sets);
    free(sets);
}

/* MrBayes's are 0 or 1. */
void SetTipPartials(Instance *in, int tip, const double *partials) {
    uint32_t *sets = allocated(in->sizes.patterns, sizeof *sets);
    for (int at = 0; at < in->sizes.patterns; at++)
        for (int state = 0; state < in->sizes.states; state++)
            sets[at] |= (*partials++ > 0) << state;
    set_tip(in->partition, tip, sets);
    free(sets);
}

void SetPatternWeights(Instance *in, const double *weights) { set_weights(in->partition, weights); }

void SetEigenDecomposition(Instance *in, int index, const double *vectors, const double *inverse,
                           const double *values) {
    double *eigen = eigen_at(in, index);
    int n = in->sizes.states;
    memcpy(eigen, vectors, n * n * sizeof(double));
    memcpy(eigen + n * n, inverse, n * n * sizeof(double));
    memcpy(eigen + 2 * n * n, values, n * sizeof(double));
}

void SetStateFrequencies(Instance *in, int index, const double *frequencies) {
    int n = in->sizes.states;
    memcpy(in->frequencies + offset(index, in->sizes.eigens, n), frequencies, n * sizeof(double));
}

void SetCategoryWeights(Instance *in, int index, const double *weights) {
    int n = in->sizes.categories;
    memcpy(in->weights + offset(index, in->sizes.eigens, n), weights, n * sizeof(double));
}

void SetCategoryRates(Instance *in, const double *rates) {
    memcpy(in->rates, rates, in->sizes.categories * sizeof(double));
}

/* Inlined, so that its loops have a constant length. */
static inline bool exponentiate(int n, const double *eigen, double time, float *matrix) {
    const double *inverse = eigen + n * n, *values = inverse + n * n;
    double decays[MOST_STATES];
    bool is_sound = true;
    for (int k = 0; k < n; k++) decays[k] = exp(time * values[k]);
    for (int from = 0; from < n; from++) {
        double row[MOST_STATES], sum = 0;
        for (int to = 0; to < n; to++) row[to] = 0;
        for (int k = 0; k < n; k++)
            for (int to = 0; to < n; to++)
                row[to] += eigen[from * n + k] * decays[k] * inverse[k * n + to];
        /* An eigendecomposition leaves tiny negative entries, and tree_join takes no sign. */
        for (int to = 0; to < n; to++) sum += *matrix++ = row[to] <= 0 ? 0 : row[to];
        is_sound &= sum <= 2;
    }
    return is_sound;
}

void UpdateTransitionMatrices(Instance *in, int index, const int *matrices, const double *lengths,
                              int count) {
    const double *eigen = eigen_at(in, index);
    for (int at = 0, n = in->sizes.states; at < count; at++) {
        float *matrix = matrix_at(in, matrices[at]);
        bool is_sound = true;
        for (int rate = 0; rate < in->sizes.categories; rate++, matrix += n * n) {
            double time = lengths[at] * in->rates[rate];
            is_sound &= n == 4 ? exponentiate(4, eigen, time, matrix)
                               : exponentiate(n, eigen, time, matrix);
        }
        in->is_sound[matrices[at]] = is_sound;
    }
}

void UpdatePartials(Instance *in, const int *operations, int count) {
    for (const Operation *each = (const Operation *)operations; count--; each++)
        join(in->partition, each->parent, each->left, sound_matrix(in, each->p_left), each->right,
             sound_matrix(in, each->p_right));
}

double CalculateLogLikelihood(Instance *in, Question asked) {
    Root root = {
        asked.node,
        asked.other,
        asked.matrix < 0 ? NULL : sound_matrix(in, asked.matrix),
        in->frequencies + offset(asked.frequencies, in->sizes.eigens, in->sizes.states),
        in->weights + offset(asked.weights, in->sizes.eigens, in->sizes.categories),
    };
    in->asked = asked;
    return log_likelihood(in->partition, &root, in->sites);
}

/* A model that asks once asks each time, so from then on they come with the total. */
void GetSiteLogLikelihoods(Instance *in, double *sites) {
    if (!in->sites) {
        in->sites = allocated(in->sizes.patterns, sizeof(double));
        CalculateLogLikelihood(in, in->asked);
    }
    memcpy(sites, in->sites, in->sizes.patterns * sizeof(double));
}
