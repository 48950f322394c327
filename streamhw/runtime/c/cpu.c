/* Takes the driver's place, and runs each kernel's native code on whole arrays. */
#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>

#include "design.h"

enum { LINE = 64 };

struct shw_buffer {
    size_t bytes;
    _Alignas(LINE) char items[];
};

/* What each kernel's library has. */
typedef void Repeat(int times, int length, int *kept, void *gemm, void **arrays);

typedef struct {
    shw_chain chain;
    Repeat *repeat[KERNELS];
    /* Each kernel's arrays that do not grow with the stream. */
    shw_buffer *fixed[KERNELS][MOST_ARRAYS];
    shw_buffer *zeros;
} Cpu;

static shw_buffer *new_buffer(shw_chain *chain, size_t bytes) {
    shw_buffer *buffer = aligned_alloc(LINE, sizeof *buffer + (bytes / LINE + 1) * LINE);
    if (buffer) buffer->bytes = bytes;
    else chain->fault = "the host has run out of memory";
    return buffer;
}

static shw_buffer *new_zeros(shw_chain *chain, size_t bytes) {
    shw_buffer *buffer = new_buffer(chain, bytes);
    if (buffer) memset(buffer->items, 0, bytes);
    return buffer;
}

static shw_buffer *upload(shw_chain *chain, int kernel, int stream, const void *items,
                          size_t length) {
    shw_buffer *buffer = new_buffer(chain, length * kernels[kernel].stream_bytes[stream]);
    if (buffer) memcpy(buffer->items, items, buffer->bytes);
    return buffer;
}

static bool download(shw_chain *chain, const shw_buffer *buffer, void *items) {
    return memcpy(items, buffer->items, buffer->bytes), true;
}

static void release(shw_chain *chain, shw_buffer *buffer) { free(buffer); }

static void call_kernel(Cpu *cpu, const shw_call *call, int length, shw_buffer **values, int made) {
    const Code *code = &codes[call->kernel];
    void *arrays[MOST_ARRAYS];
    int kept[SHW_MOST];
    for (int k = 0; k < code->count; k++) {
        const Array *array = &code->arrays[k];
        shw_buffer *buffer = cpu->fixed[call->kernel][k];
        if (array->role == STREAM) {
            int value = call->streams[array->number];
            buffer = value == SHW_ZEROS ? cpu->zeros : values[value];
        } else if (array->role == RESULT) {
            buffer = values[made + array->number];
        } else if (array->role == PARAM && !array->index) {
            memcpy(buffer->items, call->params[array->number], buffer->bytes);
        } else if (array->role == PARAM) {
            const char *from = call->params[array->number];
            for (size_t at = 0, size = array->value_bytes; at < array->count; at++)
                if (array->index[at] >= 0)
                    memcpy(buffer->items + at * size, from + array->index[at] * size, size);
        }
        arrays[k] = buffer->items;
    }
    cpu->repeat[call->kernel](1, length, kept, NULL, arrays);
}

static bool run(shw_chain *chain, const shw_list *list) {
    Cpu *cpu = (Cpu *)chain;
    if (list->length >= MOST_ITEMS)
        return chain->fault = "a stream is too long for one call", false;
    if (!cpu->zeros || cpu->zeros->bytes < list->length * WIDEST_ITEM) {
        free(cpu->zeros);
        if (!(cpu->zeros = new_zeros(chain, list->length * WIDEST_ITEM))) return false;
    }
    int count = list->input_count, made = count;
    for (int number = 0; number < list->call_count; number++)
        count += kernels[list->calls[number].kernel].results;
    shw_buffer **values = calloc(count + 1, sizeof *values);
    int *uses = calloc(count + 1, sizeof *uses);
    bool is_well = values && uses;
    if (!is_well)
        return free(values), free(uses), chain->fault = "the host has run out of memory", false;
    memcpy(values, list->buffers, made * sizeof *values);
    for (const shw_call *call = list->calls; call < list->calls + list->call_count; call++)
        for (int k = 0; k < kernels[call->kernel].streams; k++)
            if (call->streams[k] != SHW_ZEROS) uses[call->streams[k]]++;
    for (const shw_call *call = list->calls; is_well && call < list->calls + list->call_count;
         call++) {
        const Kernel *kernel = &kernels[call->kernel];
        for (int k = 0; is_well && k < kernel->results; k++) {
            size_t item = kernel->result_bytes[k];
            values[made + k] =
                item ? new_buffer(chain, list->length * item) : new_zeros(chain, sizeof(double));
            is_well = values[made + k];
        }
        if (is_well) call_kernel(cpu, call, list->length, values, made);
        made += kernel->results;
        for (int k = 0; k < kernel->streams; k++) {
            int value = call->streams[k];
            if (value >= list->input_count && !--uses[value] && !list->keep[value])
                free(values[value]), values[value] = NULL;
        }
    }
    for (int at = list->input_count; at < count; at++) {
        if (is_well && list->keep[at]) list->buffers[at] = values[at];
        else free(values[at]);
    }
    free(values), free(uses);
    chain->usage.lists++, chain->usage.calls += list->call_count;
    return is_well;
}

shw_chain *shw_open(void) {
    Cpu *cpu = calloc(1, sizeof *cpu);
    if (!cpu) return NULL;
    cpu->chain = (shw_chain){upload, download, release, run, .fault = NULL};
    for (int kernel = 0; kernel < KERNELS; kernel++) {
        const Code *code = &codes[kernel];
        void *library = dlopen(code->library, RTLD_NOW);
        if (!library || !(cpu->repeat[kernel] = (Repeat *)dlsym(library, "repeat")))
            return cpu->chain.fault = dlerror(), &cpu->chain;
        for (int k = 0; k < code->count; k++) {
            const Array *array = &code->arrays[k];
            shw_buffer *buffer = new_zeros(&cpu->chain, array->count * array->value_bytes);
            if (buffer && array->constants) memcpy(buffer->items, array->constants, buffer->bytes);
            cpu->fixed[kernel][k] = buffer;
        }
    }
    return &cpu->chain;
}

/* There is no hardware to copy. */
shw_chain *shw_open_copies(int count) { return shw_open(); }
