/* Opens the design's Verilator model as a device, in this process. */
#include <dlfcn.h>

#include "design.h"

/* Of the testbench's library. */
typedef int64_t Open(const char *model, const char *control, const char *master,
                     uint64_t word_bytes, const void *timing, uint64_t timeout_cycles);

shw_chain *shw_open(void) {
    static shw_chain failed;
    void *testbench = dlopen(TESTBENCH, RTLD_NOW);
    Open *open_device = testbench ? (Open *)dlsym(testbench, "system_open_device") : NULL;
    if (!open_device) return failed.fault = dlerror(), &failed;
    int64_t device = open_device(MODEL, CONTROL, MASTER, BUS_BYTES, TIMING, TIMEOUT_CYCLES);
    return device > 0 ? shw_drive((shw_device *)(intptr_t)device) : NULL;
}
