#include "partition.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "link.h"

/* The streams that take uploads. */
enum { LEFT_TIP = 1, COUNT = 1 };
/* As `side_by_side` and `_WORTH_KEEPING` of engine.py. */
enum { SIDE_BY_SIDE = 4, WORTH_KEEPING = 6 };

/* As in tree_join.py. */
#define ONE 0x1p60f

/* A stream in the device's memory, if it has a buffer, and its number in the list being made. */
typedef struct {
    shw_buffer *buffer;
    int value;
} Stream;

typedef struct Branch Branch;

/* Its meaning never changes, so a node can be joined anew while its parent stays as it was. */
typedef struct {
    Branch *children[2];
    /* The branches above it that are held, as a list. */
    Branch *branches;
    int references, joins;
    /* Of a tip, which has no joins: its sets, and the last route that came by. */
    Stream sets;
    long route;
} Subtree;

/* A subtree seen from the top of a branch: what a join makes, unless the subtree is a tip. */
struct Branch {
    Subtree *subtree;
    /* Above a tip, the tables. */
    float *matrices;
    Branch *next;
    /* Holders are those of the references that some node's number still stands for. */
    int references, holders;
    bool was_needed;
    /* The last route that came by, and on that the joins that making it again would take. */
    long route;
    int effort;
    bool is_to_keep;
    /* One for each category. */
    Stream streams[];
};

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
    Branch **joins;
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

/* Unlike calloc, malloc hands out what was freed last, which is still in the cache. */
static void *uncleared(size_t bytes) {
    void *memory = malloc(bytes);
    if (!memory) stop("the host has run out of memory", "");
    return memory;
}

/* With no children, a tip. The caller has its one reference. */
static Subtree *new_subtree(Branch *left, Branch *right) {
    Subtree *made = uncleared(sizeof *made);
    *made = (Subtree){{left, right}, .references = 1};
    if (!left) return made;
    left->references++, right->references++;
    made->joins = 1 + left->subtree->joins + right->subtree->joins;
    return made;
}

/* A held one serves again, with whatever the device has kept of it. */
static Branch *branch_above(const Partition *p, Subtree *subtree, const float *matrices) {
    size_t floats = matrix_size(p), n = p->states;
    for (Branch *each = subtree->branches; each; each = each->next)
        if (!memcmp(each->matrices, matrices, floats * sizeof(float))) return each;
    size_t streams = p->categories * sizeof(Stream);
    Branch *made = uncleared(sizeof *made + streams + floats * sizeof(float));
    *made = (Branch){subtree, (float *)(made->streams + p->categories)};
    memset(made->streams, 0, streams);
    subtree->references++;
    if (subtree->joins) return memcpy(made->matrices, matrices, floats * sizeof(float)), made;
    for (float *table = made->matrices; table < made->matrices + floats; table += n * n)
        for (size_t from = 0; from < n; from++)
            for (size_t to = 0; to < n; to++) table[to * n + from] = ONE * *matrices++;
    return made;
}

/* A tip cannot be made again, so it stays for as long as any subtree holds it. */
static void drop(Partition *p, Subtree *subtree) {
    if (--subtree->references) return;
    p->chain->release(p->chain, subtree->sets.buffer);
    for (int side = 0; subtree->joins && side < 2; side++) {
        Branch *child = subtree->children[side];
        if (!--child->references) drop(p, child->subtree), free(child);
    }
    free(subtree);
}

/* Nothing is kept of a branch above a tip, so it is not listed. */
static void hold(Branch *branch) {
    if (branch->holders++ || !branch->subtree->joins) return;
    branch->next = branch->subtree->branches, branch->subtree->branches = branch;
}

static void let_go(Partition *p, Branch *branch) {
    if (--branch->holders || !branch->subtree->joins) return;
    for (int rate = 0; rate < p->categories; rate++) {
        p->chain->release(p->chain, branch->streams[rate].buffer);
        branch->streams[rate].buffer = NULL;
    }
    Branch **place = &branch->subtree->branches;
    while (*place != branch) place = &(*place)->next;
    *place = branch->next;
}

static void replace(Partition *p, int node, Subtree *subtree) {
    if (node < 0 || node >= p->node_count) stop("there is no such node", "");
    Subtree *old = p->nodes[node];
    for (int side = 0; subtree && subtree->joins && side < 2; side++) hold(subtree->children[side]);
    for (int side = 0; old && old->joins && side < 2; side++) let_go(p, old->children[side]);
    if (old) drop(p, old);
    p->nodes[node] = subtree;
}

static Subtree *subtree_at(const Partition *p, int node) {
    if (node < 0 || node >= p->node_count || !p->nodes[node])
        stop("a node has not been set or joined", "");
    return p->nodes[node];
}

static Subtree *joined(const Partition *p, Subtree *left, const float *p_left, Subtree *right,
                       const float *p_right) {
    return new_subtree(branch_above(p, left, p_left), branch_above(p, right, p_right));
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
    uint32_t all = (1u << p->states) - 1, has_other_sets = 0;
    for (int at = 0, end = p->patterns; at < end; at++)
        has_other_sets |= sets[at] == all ? 0 : sets[at] & (sets[at] - 1);
    uint8_t *bytes = p->states <= 8 ? allocated(p->patterns, 1) : NULL;
    for (int at = 0, end = bytes ? p->patterns : 0; at < end; at++) bytes[at] = sets[at];
    Subtree *tip = new_subtree(NULL, NULL);
    const void *items = bytes ? bytes : (const void *)sets;
    check(p, tip->sets.buffer = p->chain->upload(p->chain, JOIN, LEFT_TIP, items, p->patterns));
    free(bytes);
    replace(p, node, has_other_sets ? joined(p, tip, p->identity, tip, p->identity) : tip);
    if (has_other_sets) drop(p, tip);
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
    replace(p, parent, joined(p, subtree_at(p, left), p_left, subtree_at(p, right), p_right));
}

static void route_to(Partition *p, Branch *branch) {
    Subtree *subtree = branch->subtree;
    if (!subtree->joins) {
        p->counts.tips_read += subtree->route != p->route;
        subtree->route = p->route, subtree->sets.value = UNNUMBERED;
        return;
    }
    if (branch->route == p->route) return;
    branch->route = p->route, branch->effort = 0;
    if (branch->streams[0].buffer) {
        p->counts.nodes_read++;
        for (int rate = 0; rate < p->categories; rate++) branch->streams[rate].value = UNNUMBERED;
        return;
    }
    Branch **children = subtree->children;
    int larger = children[1]->subtree->joins >= children[0]->subtree->joins;
    route_to(p, children[larger]), route_to(p, children[!larger]);
    int effort = 1 + children[0]->effort + children[1]->effort;
    bool is_reused = branch->was_needed && effort >= WORTH_KEEPING;
    branch->is_to_keep =
        branch->holders && (p->keep == KEEP_ALL || (p->keep == KEEP_REUSED && is_reused));
    branch->effort = branch->is_to_keep ? 0 : effort;
    branch->was_needed = true;
    p->counts.nodes_written += branch->is_to_keep;
    p->joins[p->counts.joins++] = branch;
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

/* A child that is no tip needs no table, and its matrices stand in. */
static void add_join(Partition *p, Branch *branch, int rate) {
    shw_call *call = add_call(p, JOIN);
    size_t offset = (size_t)rate * p->states * p->states;
    for (int side = 0; side < 2; side++) {
        Branch *child = branch->subtree->children[side];
        bool is_tip = !child->subtree->joins;
        Stream *stream = is_tip ? &child->subtree->sets : &child->streams[rate];
        call->streams[2 * side + is_tip] = value_of(p, stream);
        call->streams[2 * side + !is_tip] = SHW_ZEROS;
        call->params[side] = child->matrices + offset;
    }
    call->params[2] = branch->matrices + offset;
    p->keeps[branch->streams[rate].value = p->made++] = branch->is_to_keep;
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
static void make_list(Partition *p, Branch *root, bool per_site) {
    make_room(p, root->subtree->joins);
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
    Subtree *top = subtree_at(p, at->node);
    if (at->matrices) top = joined(p, top, p->identity, subtree_at(p, at->other), at->matrices);
    else if (top->joins) top->references++;
    else stop("a likelihood is taken at an inner node, or on an edge", "");
    Branch *root = branch_above(p, top, p->identity);
    make_list(p, root, sites);
    check(p, p->chain->run(p->chain, &p->list));
    for (int k = 0; k < p->counts.joins; k++)
        for (int rate = 0; p->joins[k]->is_to_keep && rate < p->categories; rate++)
            p->joins[k]->streams[rate].buffer = p->list.buffers[p->joins[k]->streams[rate].value];
    if (!root->references) drop(p, top), free(root);
    drop(p, top);
    double total;
    if (sites) fetch(p, p->list.buffers[p->made - 2], sites);
    fetch(p, p->list.buffers[p->made - 1], &total);
    return total;
}

const shw_list *last_list(const Partition *p) { return &p->list; }
Counts last_counts(const Partition *p) { return p->counts; }
