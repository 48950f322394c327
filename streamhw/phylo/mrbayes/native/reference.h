/* The real BEAGLE in double precision, which --check gives the engine's calls to. */
#pragma once

#include "instance.h"

#pragma GCC visibility push(hidden)

typedef struct Reference Reference;

/* The real library's function of that name, less `beagle`. */
#define REAL(function) ((int (*)())real_function("beagle" #function))
void *real_function(const char *name);
void expect_success(int status);

Reference *reference_open(Sizes);
void reference_close(Reference *);
int reference_number(const Reference *);
void reference_set_weights(Reference *, const double *weights);
void reference_update(Reference *, const int *operations, int count);

/* Each reports the engine's answer beside BEAGLE's. */
void compare_total(Reference *, Question, double total);
void compare_sites(Reference *, const double *sites);

#pragma GCC visibility pop
