/* MrBayes rescales less and less while the engine never underflows, so its plan is not followed:
 * BEAGLE rescales every node, into the scale buffer that has the node's number. */
#define _GNU_SOURCE
#include "reference.h"

#include <dlfcn.h>
#include <stdlib.h>

#include "interface.h"
#include "link.h"

struct Reference {
    int number, nodes;
    Sizes sizes;
    double *weights, *sites;
    /* By the parent. Its `parent` is NONE until it has been joined. */
    Operation *joins;
    int *below;
};

void *real_function(const char *name) {
    void *function = dlsym(RTLD_NEXT, name);
    if (!function) stop("--check needs the real BEAGLE's ", name);
    return function;
}

void expect_success(int status) {
    char number[16];
    if (status >= 0) return;
    snprintf(number, sizeof number, "%d", status);
    stop("the real BEAGLE, which only --check needs, has failed with error ", number);
}

Reference *reference_open(Sizes s) {
    Reference *made = allocated(1, sizeof *made);
    int nodes = s.partials + s.compact, processor = 0;
    InstanceDetails details;
    /* Unless it has its list already, it asks for it by the name that our library has taken. */
    REAL(GetResourceList)();
    int number = REAL(CreateInstance)(s.tips, s.partials, s.compact, s.states, s.patterns, s.eigens,
                                      s.matrices, s.categories, nodes + 1, &processor, 1,
                                      THREADING_NONE, PRECISION_DOUBLE | SCALERS_LOG, &details);
    expect_success(number);
    *made = (Reference){number, nodes, s};
    made->weights = allocated(s.patterns, sizeof(double));
    made->sites = allocated(s.patterns, sizeof(double));
    made->joins = allocated(nodes, sizeof(Operation));
    made->below = allocated(nodes, sizeof(int));
    for (int at = 0; at < s.patterns; at++) made->weights[at] = 1;
    for (int at = 0; at < nodes; at++) made->joins[at].parent = NONE;
    return made;
}

void reference_close(Reference *r) {
    expect_success(REAL(FinalizeInstance)(r->number));
    free(r->weights), free(r->sites), free(r->joins), free(r->below), free(r);
}

int reference_number(const Reference *r) { return r->number; }

void reference_set_weights(Reference *r, const double *weights) {
    for (int at = 0; at < r->sizes.patterns; at++) r->weights[at] = weights[at];
    expect_success(REAL(SetPatternWeights)(r->number, weights));
}

void reference_update(Reference *r, const int *operations, int count) {
    for (const Operation *each = (const Operation *)operations; count--; each++) {
        Operation *own = &r->joins[each->parent];
        *own = *each, own->scale_written = own->parent, own->scale_read = NONE;
        expect_success(REAL(UpdatePartials)(r->number, own, 1, NONE));
    }
}

static double weighted(const Reference *r, const double *sites) {
    double total = 0;
    for (int at = 0; at < r->sizes.patterns; at++)
        total += r->weights[at] * (sites ? sites[at] : 1);
    return total;
}

static void report(const Reference *r, double found, double expected) {
    double size = r->sizes.tips * weighted(r, NULL);
    fprintf(reports(), "[\"compared\",\"%a\",\"%a\",\"%a\"]\n", found, expected, size);
}

void compare_total(Reference *r, Question q, double total) {
    int count = 0, scale = r->nodes;
    if (r->joins[q.node].parent != NONE) r->below[count++] = q.node;
    for (int at = 0; at < count; at++)
        for (int side = 0; side < 2; side++) {
            int child = side ? r->joins[r->below[at]].right : r->joins[r->below[at]].left;
            if (r->joins[child].parent != NONE && count < r->nodes) r->below[count++] = child;
        }
    expect_success(REAL(ResetScaleFactors)(r->number, scale));
    expect_success(REAL(AccumulateScaleFactors)(r->number, r->below, count, scale));
    double expected = 0;
    int status = q.matrix < 0
                     ? REAL(CalculateRootLogLikelihoods)(r->number, &q.node, &q.weights,
                                                         &q.frequencies, &scale, 1, &expected)
                     : REAL(CalculateEdgeLogLikelihoods)(r->number, &q.node, &q.other, &q.matrix,
                                                         NULL, NULL, &q.weights, &q.frequencies,
                                                         &scale, 1, &expected, NULL, NULL);
    if (status != NOT_FINITE) expect_success(status);
    report(r, total, expected);
}

void compare_sites(Reference *r, const double *sites) {
    expect_success(REAL(GetSiteLogLikelihoods)(r->number, r->sites));
    report(r, weighted(r, sites), weighted(r, r->sites));
}
