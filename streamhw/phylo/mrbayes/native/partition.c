#include "partition.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "link.h"

/* The streams that take uploads. */
enum { LEFT_TIP = 1, COUNT = 1 };
/* As `side_by_side` and `_WORTH_KEEPING` of engine.py. */
enum { SIDE_BY_SIDE = 4, WORTH_KEEPING = 6 };

/* A stream in the device's memory, if it has a buffer, and its number in the list being made. */
typedef struct {
    shw_buffer *buffer;
    int value;
} Stream;

/* Its meaning never changes, so a node can be joined anew while its parent stays as it was. */
typedef struct Subtree {
    struct Subtree *children[2];
    float *matrices[2];
    int references, joins;
    /* Some node's number still stands for it. */
    bool is_current, was_needed;
    /* The last route that came by, and on that the joins that making it again would take. */
    long route;
    int effort;
    bool is_to_keep;
    /* One for each category, or for a tip one in all. */
    Stream streams[];
} Subtree;

struct Partition {
    shw_chain *chain;
    int states, patterns, categories, node_count;
    Keep keep;
    Subtree **nodes;
    Stream weights;
    float *identity, *priors;

    long route;
    Counts counts;
    /* Children before parents, and larger ones first, so that few results wait on chip. */
    Subtree **joins;
    int join_room, made;
    shw_list list;
    shw_call *calls;
    bool *keeps;
};

enum { UNNUMBERED = -2 };

static void check(const Partition *p, bool is_well) {
    if (!is_well) stop(p->chain->fault, "");
}

static size_t matrix_size(const Partition *p) {
    return (size_t)p->categories * p->states * p->states;
}

static Subtree *new_subtree(int streams, size_t floats) {
    Subtree *made =
        allocated(1, sizeof *made + streams * sizeof(Stream) + 2 * floats * sizeof(float));
    made->matrices[0] = (float *)(made->streams + streams);
    made->matrices[1] = made->matrices[0] + floats;
    made->references = 1;
    return made;
}

/* A tip cannot be made again, so it stays for as long as any subtree holds it. */
static void drop(Partition *p, Subtree *subtree) {
    if (!subtree || --subtree->references) return;
    if (!subtree->joins) p->chain->release(p->chain, subtree->streams[0].buffer);
    drop(p, subtree->children[0]), drop(p, subtree->children[1]);
    free(subtree);
}

static void replace(Partition *p, int node, Subtree *subtree) {
    if (node < 0 || node >= p->node_count) stop("there is no such node", "");
    Subtree *old = p->nodes[node];
    for (int rate = 0; old && old->joins && rate < p->categories; rate++) {
        p->chain->release(p->chain, old->streams[rate].buffer);
        old->streams[rate].buffer = NULL;
    }
    if (old) old->is_current = false;
    drop(p, old);
    if ((p->nodes[node] = subtree)) subtree->is_current = true;
}

static Subtree *subtree_at(const Partition *p, int node) {
    if (node < 0 || node >= p->node_count || !p->nodes[node])
        stop("a node has not been set or joined", "");
    return p->nodes[node];
}

static Subtree *joined(Partition *p, const int nodes[2], const float *const matrices[2]) {
    Subtree *made = new_subtree(p->categories, matrix_size(p));
    made->joins = 1;
    for (int side = 0; side < 2; side++) {
        Subtree *child = made->children[side] = subtree_at(p, nodes[side]);
        child->references++, made->joins += child->joins;
        memcpy(made->matrices[side], matrices[side], matrix_size(p) * sizeof(float));
    }
    return made;
}

static double probability(double value, const char *what) {
    if (!(value >= 0 && value < INFINITY)) stop(what, " must be finite, and 0 or more");
    return fabs(value);
}

Partition *partition_open(shw_chain *chain, int states, int patterns, int categories, int nodes,
                          Keep keep) {
    if (patterns < 1 || categories < 1)
        stop("a partition has at least one site pattern and one rate category", "");
    Partition *p = allocated(1, sizeof *p);
    *p = (Partition){
        chain, states, patterns, categories, nodes, keep, allocated(nodes, sizeof(void *))};
    p->priors = allocated(categories * states, sizeof(float));
    p->identity = allocated(matrix_size(p), sizeof(float));
    for (int row = 0; row < categories * states; row++)
        p->identity[row * states + row % states] = 1;
    set_weights(p, NULL);
    return p;
}

static void free_list(Partition *p) { free(p->calls), free(p->keeps), free(p->list.buffers); }

void partition_close(Partition *p) {
    for (int node = 0; node < p->node_count; node++) replace(p, node, NULL);
    p->chain->release(p->chain, p->weights.buffer);
    free_list(p), free(p->joins), free(p->nodes), free(p->priors), free(p->identity), free(p);
}

void set_tip(Partition *p, int node, const uint32_t *sets) {
    uint8_t *bytes = p->states <= 8 ? allocated(p->patterns, 1) : NULL;
    for (int at = 0; bytes && at < p->patterns; at++) bytes[at] = sets[at];
    Subtree *tip = new_subtree(1, 0);
    const void *items = bytes ? bytes : (const void *)sets;
    check(p,
          tip->streams[0].buffer = p->chain->upload(p->chain, JOIN, LEFT_TIP, items, p->patterns));
    free(bytes);
    replace(p, node, tip);
}

void set_weights(Partition *p, const double *weights) {
    float *counts = allocated(p->patterns, sizeof *counts);
    for (int at = 0; at < p->patterns; at++)
        counts[at] = weights ? probability(weights[at], "weights") : 1;
    p->chain->release(p->chain, p->weights.buffer);
    check(p, p->weights.buffer = p->chain->upload(p->chain, TOTAL, COUNT, counts, p->patterns));
    free(counts);
}

void join(Partition *p, int parent, int left, const float *p_left, int right,
          const float *p_right) {
    replace(p, parent, joined(p, (int[]){left, right}, (const float *[]){p_left, p_right}));
}

static void route_to(Partition *p, Subtree *subtree) {
    if (subtree->route == p->route) return;
    subtree->route = p->route, subtree->effort = 0;
    if (subtree->streams[0].buffer) {
        ++*(subtree->joins ? &p->counts.nodes_read : &p->counts.tips_read);
        for (int at = 0; at < (subtree->joins ? p->categories : 1); at++)
            subtree->streams[at].value = UNNUMBERED;
        return;
    }
    Subtree **children = subtree->children;
    int larger = children[1]->joins >= children[0]->joins;
    route_to(p, children[larger]), route_to(p, children[!larger]);
    int effort = 1 + children[0]->effort + children[1]->effort;
    bool is_reused = subtree->was_needed && effort >= WORTH_KEEPING;
    subtree->is_to_keep =
        subtree->is_current && (p->keep == KEEP_ALL || (p->keep == KEEP_REUSED && is_reused));
    subtree->effort = subtree->is_to_keep ? 0 : effort;
    subtree->was_needed = true;
    p->counts.nodes_written += subtree->is_to_keep;
    p->joins[p->counts.joins++] = subtree;
}

/* Inputs are numbered as they are first read. */
static int value_of(Partition *p, Stream *stream) {
    if (stream->value == UNNUMBERED) {
        stream->value = p->list.input_count++;
        p->list.buffers[stream->value] = stream->buffer;
    }
    return stream->value;
}

static shw_call *add_call(Partition *p, int kernel) {
    shw_call *call = &p->calls[p->list.call_count++];
    call->kernel = kernel;
    return call;
}

static void add_join(Partition *p, Subtree *subtree, int rate) {
    shw_call *call = add_call(p, JOIN);
    for (int side = 0; side < 2; side++) {
        Subtree *child = subtree->children[side];
        bool is_tip = !child->joins;
        call->streams[2 * side + is_tip] = value_of(p, &child->streams[is_tip ? 0 : rate]);
        call->streams[2 * side + !is_tip] = SHW_ZEROS;
        call->params[side] = subtree->matrices[side] + rate * p->states * p->states;
    }
    p->keeps[subtree->streams[rate].value = p->made++] = subtree->is_to_keep;
}

static void make_room(Partition *p, int joins) {
    if (joins <= p->join_room) return;
    p->join_room = 2 * joins;
    size_t calls = (size_t)(p->join_room + 1) * p->categories + 1, values = 3 * calls + 1;
    free_list(p), free(p->joins);
    p->joins = allocated(p->join_room, sizeof *p->joins);
    p->list.calls = p->calls = allocated(calls, sizeof *p->calls);
    p->list.keep = p->keeps = allocated(values, sizeof *p->keeps);
    p->list.buffers = allocated(values, sizeof *p->list.buffers);
}

/* Its last two values are each site's logarithm and their total. */
static void make_list(Partition *p, Subtree *root, bool per_site) {
    make_room(p, root->joins);
    p->route++, p->counts = (Counts){0};
    route_to(p, root);
    p->list.length = p->patterns, p->list.input_count = p->list.call_count = 0;
    p->made = p->counts.tips_read + p->counts.nodes_read * p->categories + 1;
    memset(p->keeps, 0, p->made);
    int so_far = SHW_ZEROS;
    for (int first = 0; first < p->categories; first += SIDE_BY_SIDE) {
        int end = first + SIDE_BY_SIDE < p->categories ? first + SIDE_BY_SIDE : p->categories;
        for (int at = 0; at < p->counts.joins; at++)
            for (int rate = first; rate < end; rate++) add_join(p, p->joins[at], rate);
        for (int rate = first; rate < end; rate++) {
            shw_call *call = add_call(p, ROOT);
            call->streams[0] = value_of(p, &root->streams[rate]), call->streams[1] = so_far;
            call->params[0] = p->priors + rate * p->states;
            p->keeps[so_far = p->made++] = false;
        }
    }
    shw_call *call = add_call(p, TOTAL);
    p->weights.value = UNNUMBERED;
    call->streams[0] = so_far, call->streams[COUNT] = value_of(p, &p->weights);
    p->keeps[p->made++] = per_site, p->keeps[p->made++] = true;
}

static void fetch(Partition *p, shw_buffer *buffer, double *into) {
    check(p, p->chain->download(p->chain, buffer, into));
    p->chain->release(p->chain, buffer);
}

double log_likelihood(Partition *p, const Root *at, double *sites) {
    for (int rate = 0; rate < p->categories; rate++)
        for (int state = 0; state < p->states; state++)
            p->priors[rate * p->states + state] =
                probability(at->category_weights[rate], "category weights") *
                probability(at->frequencies[state], "frequencies");
    Subtree *root = subtree_at(p, at->node);
    if (at->matrices)
        root =
            joined(p, (int[]){at->node, at->other}, (const float *[]){p->identity, at->matrices});
    else if (root->joins) root->references++;
    else stop("a likelihood is taken at an inner node, or on an edge", "");
    make_list(p, root, sites);
    check(p, p->chain->run(p->chain, &p->list));
    for (int k = 0; k < p->counts.joins; k++)
        for (int rate = 0; p->joins[k]->is_to_keep && rate < p->categories; rate++)
            p->joins[k]->streams[rate].buffer = p->list.buffers[p->joins[k]->streams[rate].value];
    drop(p, root);
    double total;
    if (sites) fetch(p, p->list.buffers[p->made - 2], sites);
    fetch(p, p->list.buffers[p->made - 1], &total);
    return total;
}

const shw_list *last_list(const Partition *p) { return &p->list; }
Counts last_counts(const Partition *p) { return p->counts; }
