/* The line to streamhw, which supervisor.py reads. No likelihood waits for it. */
#pragma once

#include <stdio.h>

#pragma GCC visibility push(hidden)

/* Each report is a line of JSON: a list whose first item names it. They may wait in the buffer. */
FILE *reports(void);

/* Whether the engine is to take the division that MrBayes wants an instance for. */
int is_accepted(int states, long flags);

/* The next word of streamhw's answer. It lasts until the next call. */
const char *next_word(void);

/* MrBayes ignores most return codes, so a fault that it must not survive ends it here. */
_Noreturn void stop(const char *problem, const char *detail);

/* Zeroed. */
void *allocated(size_t count, size_t size);

#pragma GCC visibility pop
