/* One tree over one set of site patterns, as lists of the tree engine's chain.
 * It makes the lists that `Partition` of engine.py does. Any fault ends the program. */
#pragma once

#include "chain.h"

#pragma GCC visibility push(hidden)

/* The chain's kernels. */
enum { JOIN, ROOT, TOTAL };

/* As `WAYS_OF_KEEPING`. */
typedef enum { KEEP_ALL, KEEP_REUSED, KEEP_NONE, WAYS } Keep;

typedef struct {
    int joins, tips_read, nodes_read, nodes_written;
} Counts;

typedef struct Partition Partition;

Partition *partition_open(shw_chain *, int states, int patterns, int categories, int nodes, Keep);
void partition_close(Partition *);

/* For each pattern, a bit for each state that the tip allows. */
void set_tip(Partition *, int node, const uint32_t *sets);
void set_weights(Partition *, const double *weights);

/* Matrices have the axes (category, from, to). The join waits until a likelihood needs it. */
void join(Partition *, int parent, int left, const float *p_left, int right, const float *p_right);

typedef struct {
    /* With `matrices`, the likelihood is on the edge from `node` to `other`. */
    int node, other;
    const float *matrices;
    const double *frequencies, *category_weights;
} Root;

/* `sites` may be null. */
double log_likelihood(Partition *, const Root *, double *sites);

/* Of the last likelihood. */
const shw_list *last_list(const Partition *);
Counts last_counts(const Partition *);

#pragma GCC visibility pop
