#define _GNU_SOURCE
#include "link.h"

#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <unistd.h>

/* Nothing else would tell a long run that streamhw has been killed. */
__attribute__((constructor)) static void end_with_streamhw(void) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
}

static FILE *opened(const char *mode) {
    const char *descriptor = getenv("STREAMHW_SOCKET");
    FILE *file = descriptor ? fdopen(atoi(descriptor), mode) : NULL;
    if (file) return file;
    fputs("\n   Error: streamhw's BEAGLE library works only under `streamhw mrbayes`\n", stderr);
    _exit(EXIT_FAILURE);
}

FILE *reports(void) {
    static FILE *file;
    return file ? file : (file = opened("w"));
}

const char *next_word(void) {
    static FILE *file;
    static char *word;
    static size_t room;
    if (!file) file = opened("r");
    /* streamhw has refused to go on, and says why itself. */
    if (getdelim(&word, &room, '\0', file) < 0) _exit(EXIT_FAILURE);
    return word;
}

int is_accepted(int states, long flags) {
    fprintf(reports(), "[\"instance\",%d,%ld]\n", states, flags);
    fflush(reports());
    return strcmp(next_word(), "yes") == 0;
}

void stop(const char *problem, const char *detail) {
    fputs("[\"fault\",\"", reports());
    for (const char *const *text = (const char *[]){problem, detail, NULL}; *text; text++)
        for (const char *at = *text; *at; at++) fprintf(reports(), "\\u%04x", (unsigned char)*at);
    fputs("\"]\n", reports());
    exit(EXIT_FAILURE);
}

void *allocated(size_t count, size_t size) {
    void *memory = calloc(count + !count, size);
    if (!memory) stop("the host has run out of memory", "");
    return memory;
}
