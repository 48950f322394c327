/* The layouts and constants of BEAGLE 3's interface that MrBayes relies on.
 * They are declared here so that BEAGLE's headers need not be installed. */
#pragma once

enum { SUCCESS = 0 };

#define PRECISION_SINGLE (1L << 0)
#define THREADING_NONE (1L << 14)
#define PROCESSOR_FPGA (1L << 17)
#define FRAMEWORK_CPU (1L << 27)
#define THREADING_CPP (1L << 30)

/* An operation is this many ints. */
enum { OPERATION_FIELDS = 7 };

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
