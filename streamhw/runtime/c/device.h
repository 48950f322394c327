/* All that the C driver needs of a simulator or a board: a design's registers and its memory. */
#pragma once

#include <stddef.h>
#include <stdint.h>

typedef struct shw_device shw_device;

struct shw_device {
    uint32_t (*read_register)(shw_device *, uint32_t offset);
    void (*write_register)(shw_device *, uint32_t offset, uint32_t value);
    /* Returns when the interrupt is high, or sooner. */
    void (*wait)(shw_device *);
    /* The address of contiguous memory that begins a page, or 0 if there is no room. */
    uint64_t (*allocate)(shw_device *, size_t bytes);
    void (*release)(shw_device *, uint64_t address);
    /* Each copies the first bytes of an allocation, and sees to the processor's caches. */
    void (*write)(shw_device *, uint64_t address, const void *from, size_t bytes);
    void (*read)(shw_device *, uint64_t address, void *to, size_t bytes);
    /* Null until the device has failed. From then on its functions return at once. */
    const char *fault;
};
