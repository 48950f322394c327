/* Calls on their way to streamhw, which reads them in wire.py. */
#pragma once

/* The processor time that tell and answer have taken so far. */
extern double wire_seconds;

/* Queues a call. Each letter of `kinds` describes one argument:
 *   n  an int
 *   i  a count, and then a pointer to that many ints
 *   d  a count, and then a pointer to that many doubles
 *   0  a null pointer, which takes no argument
 * Gives SUCCESS: a fault in a queued call ends the program at the next answer. */
int tell(const char *function, const char *kinds, ...);

/* Sends the queue, waits for the last call's `count` values, and gives its status. */
int answer(double *values, int count);

/* MrBayes ignores most return codes, so a fault that it must not survive ends it here. */
_Noreturn void stop(const char *problem, const char *detail);
