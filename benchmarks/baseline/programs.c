/* Each whole program as one would write it in C. A function takes the program's arguments, each
   array followed by its length along the first axis. */

#include <stdint.h>

#define IN(type, name) const type *restrict name, long name##_length
#define OUT(type, name) type *restrict name, long name##_length
#define FOR(i, first, end) for (long i = (first); i < (end); i++)

static void relax(const double *restrict from, double *restrict to, long n) {
    FOR(i, 1, n - 1) FOR(j, 1, n - 1) {
        const double *at = from + i * n + j;
        to[i * n + j] = at[0] + 0.1 * (at[-n] + at[n] + at[-1] + at[1] - 4 * at[0]);
    }
}

void diffuse(OUT(double, u), OUT(double, v), long steps) {
    FOR(step, 0, steps) {
        relax(u, v, u_length);
        relax(v, u, u_length);
    }
}

void back_substitute(IN(double, upper), OUT(double, x)) {
    long n = x_length;
    for (long i = n - 1; i >= 0; i--) {
        double known = 0;
#pragma omp simd reduction(+ : known)
        FOR(j, i + 1, n) known += upper[i * n + j] * x[j];
        x[i] = (x[i] - known) / upper[i * n + i];
    }
}

void collatz(IN(int64_t, starts), OUT(int64_t, lengths)) {
    FOR(i, 0, starts_length) {
        int64_t n = starts[i], steps = 0;
        for (; n != 1; steps++) n = n % 2 == 0 ? n / 2 : 3 * n + 1;
        lengths[i] = steps;
    }
}

void sparse_product(IN(int32_t, starts), IN(int32_t, columns), IN(double, values), IN(double, x),
                    OUT(double, y)) {
    FOR(row, 0, y_length) {
        double total = 0;
        FOR(k, starts[row], starts[row + 1]) total += values[k] * x[columns[k]];
        y[row] = total;
    }
}

void escape(IN(double, cx), IN(double, cy), OUT(double, x), OUT(double, y), OUT(int64_t, counts),
            long steps) {
    FOR(step, 0, steps) FOR(i, 0, x_length) {
        double a = x[i], b = y[i];
        int is_inside = a * a + b * b < 4;
        x[i] = is_inside ? a * a - b * b + cx[i] : a;
        y[i] = is_inside ? 2 * a * b + cy[i] : b;
        counts[i] += is_inside;
    }
}
