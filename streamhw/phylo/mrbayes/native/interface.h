/* The layouts and constants of BEAGLE 3's interface that MrBayes relies on.
 * They are declared here so that BEAGLE's headers need not be installed. */
#pragma once

enum { SUCCESS = 0, NO_IMPLEMENTATION = -7, NOT_FINITE = -8 };
/* In an index's place. */
enum { NONE = -1 };

#define PRECISION_SINGLE (1L << 0)
#define PRECISION_DOUBLE (1L << 1)
#define SCALERS_LOG (1L << 10)
#define THREADING_NONE (1L << 14)
#define PROCESSOR_FPGA (1L << 17)
#define FRAMEWORK_CPU (1L << 27)
#define THREADING_CPP (1L << 30)

typedef struct {
    int parent, scale_written, scale_read, left, p_left, right, p_right;
} Operation;

typedef struct {
    int resource;
    const char *resource_name, *name, *description;
    long flags;
} InstanceDetails;

typedef struct {
    const char *name, *description;
    long supported, required;
} Resource;

typedef struct {
    Resource *list;
    int length;
} ResourceList;

typedef struct {
    int number;
    const char *name, *description;
    long supported, required;
    int status;
    const char *implementation;
    long benchmarked;
    double milliseconds, speedup;
} Benchmark;

typedef struct {
    Benchmark *list;
    int length;
} BenchmarkList;

/* MrBayes asks which resource is the fastest. There is one, so nothing need be timed. */
static inline BenchmarkList *only_resource(void) {
    static Benchmark first = {.name = "", .description = "", .implementation = ""};
    static BenchmarkList all = {&first, 1};
    return &all;
}
