/* Each kernel as one would write it in C: plain loops, arranged so that they vectorise.
   A function takes the stream's length, the kernel's arguments, and then room for its results. */

#include <math.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#define IN(type, name) const type *restrict name
#define OUT(type, name) type *restrict name
#define FOR(i, count) for (long i = 0; i < (count); i++)
#define MIN(a, b) ((a) < (b) ? (a) : (b))
#define MAX(a, b) ((a) > (b) ? (a) : (b))

/* glibc has vector forms of these, which its header declares only under -ffast-math. */
__attribute__((simd, const)) float expf(float), logf(float);

static inline float normal_cdf(float d) {
    float k = 1 / (1 + 0.2316419f * fabsf(d));
    float series = (((1.330274429f * k - 1.821255978f) * k + 1.781477937f) * k - 0.356563782f) * k
                   + 0.319381530f;
    float tail = 0.3989422804f * expf(-0.5f * d * d) * k * series;
    return d > 0 ? 1 - tail : tail;
}

void black_scholes(long n, IN(float, spot), IN(float, strike), IN(float, years), IN(float, rate),
                   IN(float, volatility), OUT(float, call), OUT(float, put)) {
    float r = *rate, v = *volatility;
    FOR(i, n) {
        float spread = v * sqrtf(years[i]);
        float d1 = (logf(spot[i] / strike[i]) + (r + 0.5f * v * v) * years[i]) / spread;
        float discounted = strike[i] * expf(-r * years[i]);
        call[i] = spot[i] * normal_cdf(d1) - discounted * normal_cdf(d1 - spread);
        put[i] = call[i] - spot[i] + discounted;
    }
}

void crc32(long n, IN(uint8_t, data), OUT(uint32_t, result)) {
    static uint32_t table[256];
    if (!table[1]) FOR(byte, 256) {
        uint32_t crc = byte;
        FOR(bit, 8) crc = crc >> 1 ^ (crc & 1 ? 0xEDB88320 : 0);
        table[byte] = crc;
    }
    uint32_t crc = ~0u;
    FOR(i, n) crc = crc >> 8 ^ table[(crc ^ data[i]) & 255];
    *result = ~crc;
}

void dense(long n, IN(float, x), IN(float, weights), IN(float, bias), OUT(float, y)) {
    FOR(i, n) FOR(j, 4) {
        float sum = bias[j];
        FOR(k, 8) sum += x[8 * i + k] * weights[4 * k + j];
        y[4 * i + j] = MAX(sum, 0);
    }
}

void drawdown(long n, IN(float, price), OUT(float, worst), OUT(int64_t, when)) {
    float peak = price[0], most = 0;
    long at = 0;
    FOR(i, n) {
        peak = MAX(price[i], peak);
        float fall = 1 - price[i] / peak;
        if (fall > most) most = fall, at = i;
    }
    *worst = most, *when = at;
}

void fft16(long n, IN(float, x), OUT(float, y)) {
    static const int reversed[16] = {0, 8, 4, 12, 2, 10, 6, 14, 1, 9, 5, 13, 3, 11, 7, 15};
    FOR(i, n) {
        float re[16], im[16];
#pragma GCC unroll 16
        FOR(k, 16) re[k] = x[32 * i + 2 * reversed[k]], im[k] = x[32 * i + 2 * reversed[k] + 1];
#pragma GCC unroll 4
        FOR(level, 4) {
#pragma GCC unroll 8
            FOR(pair, 8) {
                int half = 1 << level, k = pair % half, a = 2 * (pair - k) + k, b = a + half;
                float c = cos(M_PI * k / half), s = -sin(M_PI * k / half);
                float tr = k ? c * re[b] - s * im[b] : re[b], ti = k ? c * im[b] + s * re[b] : im[b];
                re[b] = re[a] - tr, im[b] = im[a] - ti;
                re[a] += tr, im[a] += ti;
            }
        }
#pragma GCC unroll 16
        FOR(k, 16) y[32 * i + 2 * k] = re[k], y[32 * i + 2 * k + 1] = im[k];
    }
}

void fir(long n, IN(float, x), IN(float, taps), OUT(float, y)) {
    FOR(i, MIN(n, 7)) {
        y[i] = 0;
        FOR(k, i + 1) y[i] += taps[k] * x[i - k];
    }
    for (long i = 7; i < n; i++) {
        float sum = 0;
        FOR(k, 8) sum += taps[k] * x[i - k];
        y[i] = sum;
    }
}

void gram(long n, IN(float, a), IN(float, y), OUT(float, ata), OUT(float, aty)) {
    float uu = 0, uv = 0, uw = 0, vv = 0, vw = 0, ww = 0, uy = 0, vy = 0, wy = 0;
#pragma omp simd reduction(+ : uu, uv, uw, vv, vw, ww, uy, vy, wy)
    FOR(i, n) {
        float u = a[3 * i], v = a[3 * i + 1], w = a[3 * i + 2];
        uu += u * u, uv += u * v, uw += u * w, vv += v * v, vw += v * w, ww += w * w;
        uy += u * y[i], vy += v * y[i], wy += w * y[i];
    }
    memcpy(ata, (float[]){uu, uv, uw, uv, vv, vw, uw, vw, ww}, 9 * sizeof(float));
    aty[0] = uy, aty[1] = vy, aty[2] = wy;
}

void histogram(long n, IN(uint8_t, pixels), OUT(int64_t, counts)) {
    memset(counts, 0, 256 * sizeof *counts);
    FOR(i, n) counts[pixels[i]]++;
}

void iir(long n, IN(float, x), IN(float, b), IN(float, a), OUT(float, y)) {
    float s1 = 0, s2 = 0;
    FOR(i, n) {
        y[i] = b[0] * x[i] + s1;
        s1 = b[1] * x[i] + s2 - a[0] * y[i];
        s2 = b[2] * x[i] - a[1] * y[i];
    }
}

void kmeans(long n, IN(float, points), IN(float, centres), OUT(int64_t, nearest),
            OUT(int64_t, sizes)) {
    memset(sizes, 0, 8 * sizeof *sizes);
    for (long start = 0; start < n; start += 1024) {
        long stop = MIN(n, start + 1024);
        for (long i = start; i < stop; i++) {
            float least = INFINITY;
            int best = 0;
            for (int k = 0; k < 8; k++) {
                float dx = points[2 * i] - centres[2 * k], dy = points[2 * i + 1] - centres[2 * k + 1];
                float distance = dx * dx + dy * dy;
                best = distance < least ? k : best;
                least = MIN(distance, least);
            }
            nearest[i] = best;
        }
        for (long i = start; i < stop; i++) sizes[nearest[i]]++;
    }
}

void matmul(long n, IN(float, a), IN(float, b), OUT(float, c)) {
    FOR(i, 64 * n) {
        float row[64] = {0};
        FOR(k, 64) FOR(j, 64) row[j] += a[64 * i + k] * b[64 * k + j];
        memcpy(c + 64 * i, row, sizeof row);
    }
}

void nbody(long n, IN(float, position), IN(float, mass), IN(float, probe), OUT(float, pull)) {
    float fx = 0, fy = 0, fz = 0;
#pragma omp simd reduction(+ : fx, fy, fz)
    FOR(i, n) {
        float x = position[3 * i] - probe[0], y = position[3 * i + 1] - probe[1];
        float z = position[3 * i + 2] - probe[2];
        float squared = x * x + y * y + z * z + 1e-4f;
        float strength = mass[i] / (squared * sqrtf(squared));
        fx += strength * x, fy += strength * y, fz += strength * z;
    }
    pull[0] = fx, pull[1] = fy, pull[2] = fz;
}

void peaks(long n, IN(float, x), IN(float, threshold), OUT(int64_t, places), OUT(float, heights)) {
    long count = 0;
    for (long i = 1; i < n - 1; i++) {
        places[count] = i, heights[count] = x[i];
        count += (x[i] > x[i - 1]) & (x[i] >= x[i + 1]) & (x[i] > *threshold);
    }
}

static inline float branch(IN(float, p), IN(float, child), int rate, int from) {
    float sum = 0;
    FOR(to, 4) sum += p[16 * rate + 4 * from + to] * child[4 * rate + to];
    return sum;
}

void plf(long n, IN(float, left), IN(float, right), IN(float, p_left), IN(float, p_right),
         OUT(float, node)) {
    FOR(i, n) FOR(rate, 4) FOR(from, 4)
        node[16 * i + 4 * rate + from] =
            branch(p_left, left + 16 * i, rate, from) * branch(p_right, right + 16 * i, rate, from);
}

void plf_root(long n, IN(float, left), IN(float, right), IN(float, third), IN(float, p_left),
              IN(float, p_right), IN(float, p_third), OUT(float, node)) {
    FOR(i, n) FOR(rate, 4) FOR(from, 4)
        node[16 * i + 4 * rate + from] = branch(p_left, left + 16 * i, rate, from)
                                         * branch(p_right, right + 16 * i, rate, from)
                                         * branch(p_third, third + 16 * i, rate, from);
}

#define CHILD(into, STATES, side)                                                                \
    uint32_t side##_set = side##_tip[i] & ((1u << STATES) - 1);                                  \
    if (__builtin_popcount(side##_set) == 1)                                                     \
        FOR(k, STATES) into[k] = side##_table[STATES * __builtin_ctz(side##_set) + k];           \
    else if (side##_set) FOR(k, STATES) into[k] = side##_set >> k & 1 ? 0x1p60f : 0;             \
    else FOR(k, STATES) into[k] = side[(STATES + 1) * i + k]

#define JOIN(name, STATES, Tip)                                                                  \
    void name(long n, IN(float, left), IN(Tip, left_tip), IN(float, left_table),                 \
              IN(float, right), IN(Tip, right_tip), IN(float, right_table), IN(float, p),        \
              OUT(float, node)) {                                                                \
        float columns[STATES][STATES];                                                           \
        FOR(j, STATES) FOR(k, STATES) columns[k][j] = p[STATES * j + k];                         \
        FOR(i, n) {                                                                              \
            const float *l = left + (STATES + 1) * i, *r = right + (STATES + 1) * i;             \
            float a[STATES], b[STATES], *out = node + (STATES + 1) * i;                          \
            union { float value[STATES]; int32_t bits[STATES]; } product;                        \
            CHILD(a, STATES, left);                                                              \
            CHILD(b, STATES, right);                                                             \
            FOR(k, STATES) a[k] *= b[k];                                                         \
            FOR(j, STATES) {                                                                     \
                float sum = 0;                                                                   \
                _Pragma("GCC unroll 20")                                                         \
                FOR(k, STATES) sum += a[k] * columns[k][j];                                      \
                product.value[j] = sum;                                                          \
            }                                                                                    \
            int32_t top = INT32_MIN;                                                             \
            FOR(j, STATES) top = MAX(top, product.bits[j] >> 23);                                \
            int32_t shift = 187 - top, least = MAX(-shift, 0);                                   \
            FOR(j, STATES) {                                                                     \
                int32_t bits = product.bits[j];                                                  \
                product.bits[j] = bits >> 23 > least ? bits + shift * (1 << 23) : 0;             \
            }                                                                                    \
            FOR(j, STATES) out[j] = product.value[j];                                            \
            out[STATES] = l[STATES] + r[STATES] - (shift + 60);                                  \
        }                                                                                        \
    }
JOIN(tree_join, 4, uint8_t)
JOIN(protein_join, 20, uint32_t)

#define ROOT(name, STATES)                                                                       \
    void name(long n, IN(float, root), IN(float, site), IN(float, prior), OUT(float, sum)) {     \
        FOR(i, n) {                                                                              \
            float term = 0, so_far = site[2 * i];                                                \
            _Pragma("omp simd reduction(+ : term)")                                              \
            FOR(k, STATES) term += root[(STATES + 1) * i + k] * prior[k];                        \
            int p = root[(STATES + 1) * i + STATES], q = site[2 * i + 1];                        \
            int power = MAX(term > 0 ? p : q, so_far > 0 ? q : p);                               \
            sum[2 * i] = ldexpf(term, p - power) + ldexpf(so_far, q - power);                    \
            sum[2 * i + 1] = power;                                                              \
        }                                                                                        \
    }
ROOT(tree_root, 4)
ROOT(protein_root, 20)

void tree_total(long n, IN(float, site), IN(float, count), OUT(double, logs), OUT(double, total)) {
    double sum = 0;
    FOR(i, n) {
        int power;
        float fraction = frexpf(site[2 * i], &power);
        logs[i] = logf(fraction) + (power + (int)site[2 * i + 1] - 60) * M_LN2;
        sum += count[i] > 0 ? count[i] * logs[i] : 0;
    }
    *total = sum;
}

void rotate(long n, IN(float, x), IN(float, m), OUT(float, y)) {
    FOR(i, n) FOR(j, 3)
        y[3 * i + j] = m[3 * j] * x[3 * i] + m[3 * j + 1] * x[3 * i + 1] + m[3 * j + 2] * x[3 * i + 2];
}

void saxpy(long n, IN(float, a), IN(float, x), IN(float, y), OUT(float, z)) {
    FOR(i, n) z[i] = *a * x[i] + y[i];
}

void sobel(long n, IN(uint8_t, image), OUT(uint8_t, edges)) {
    FOR(row, n - 2) {
        const uint8_t *a = image + 1920 * row, *b = a + 1920, *c = b + 1920;
        FOR(j, 1918) {
            int16_t gx = a[j + 2] - a[j] + 2 * (b[j + 2] - b[j]) + c[j + 2] - c[j];
            int16_t gy = c[j] - a[j] + 2 * (c[j + 1] - a[j + 1]) + c[j + 2] - a[j + 2];
            int16_t size = (int16_t)abs(gx) + (int16_t)abs(gy);
            edges[1918 * row + j] = MIN(size, 255);
        }
    }
}

void spmv(long n, IN(float, values), IN(uint16_t, columns), IN(float, x), OUT(float, y)) {
    FOR(i, n) {
        float sum = 0;
        FOR(k, 4) sum += values[4 * i + k] * x[columns[4 * i + k]];
        y[i] = sum;
    }
}

void transpose(long n, IN(float, tiles), OUT(float, turned)) {
    FOR(i, n) FOR(row, 64) FOR(column, 64)
        turned[4096 * i + 64 * row + column] = tiles[4096 * i + 64 * column + row];
}

/* The kernels of kernels.py */

void blur(long n, IN(uint8_t, image), OUT(uint8_t, blurred)) {
    FOR(row, n - 2) {
        const uint8_t *a = image + 1920 * row, *b = a + 1920, *c = b + 1920;
        uint16_t columns[1920];
        FOR(j, 1920) columns[j] = a[j] + b[j] + c[j];
        FOR(j, 1918)
            blurred[1918 * row + j] = (uint16_t)(columns[j] + columns[j + 1] + columns[j + 2]) / 9;
    }
}

void int8_layer(long n, IN(int8_t, x), IN(int8_t, w), IN(int32_t, bias), OUT(int8_t, y)) {
    /* Products of 16-bit pairs have an instruction of their own. */
    static int16_t weights[128][256];
    FOR(k, 256) FOR(j, 128) weights[j][k] = w[128 * k + j];
    FOR(i, n) {
        int16_t row[256];
        FOR(k, 256) row[k] = x[256 * i + k];
        FOR(j, 128) {
            int32_t sum = 0;
            FOR(k, 256) sum += row[k] * weights[j][k];
            sum = (int32_t)((uint32_t)sum + bias[j]) >> 8;
            y[128 * i + j] = MIN(MAX(sum, 0), 127);
        }
    }
}

void product(long n, IN(float, x), IN(float, y), OUT(float, z)) {
    FOR(i, n) z[i] = x[i] * y[i];
}

void dot(long n, IN(double, x), IN(double, y), OUT(double, result)) {
    double sum = 0;
#pragma omp simd reduction(+ : sum)
    FOR(i, n) sum += x[i] * y[i];
    *result = sum;
}

void grey(long n, IN(uint8_t, rgb), OUT(uint8_t, y)) {
    FOR(i, 640 * n) y[i] = (uint16_t)(77 * rgb[3 * i] + 150 * rgb[3 * i + 1] + 29 * rgb[3 * i + 2]) >> 8;
}

void softmax(long n, IN(float, x), OUT(float, y)) {
    for (; n--; x += 256, y += 256) {
        float top = x[0], sum = 0;
#pragma omp simd reduction(max : top)
        FOR(j, 256) top = MAX(x[j], top);
#pragma omp simd reduction(+ : sum)
        FOR(j, 256) sum += y[j] = expf(x[j] - top);
        FOR(j, 256) y[j] /= sum;
    }
}

void layer_norm(long n, IN(float, x), IN(float, gain), OUT(float, y)) {
    for (; n--; x += 512, y += 512) {
        float sum = 0, squares = 0;
#pragma omp simd reduction(+ : sum)
        FOR(j, 512) sum += x[j];
        float mean = sum / 512;
#pragma omp simd reduction(+ : squares)
        FOR(j, 512) squares += (x[j] - mean) * (x[j] - mean);
        float scale = 1 / sqrtf(squares / 512 + 1e-5f);
        FOR(j, 512) y[j] = (x[j] - mean) * scale * gain[j];
    }
}

void block_difference(long n, IN(uint8_t, a), IN(uint8_t, b), OUT(int32_t, sums)) {
    FOR(i, n) {
        int sum = 0;
        FOR(j, 256) sum += abs(a[256 * i + j] - b[256 * i + j]);
        sums[i] = sum;
    }
}

void long_fir(long n, IN(float, x), IN(float, taps), OUT(float, y)) {
    FOR(i, n - 63) {
        float sum = 0;
#pragma GCC unroll 64
        FOR(k, 64) sum += taps[k] * x[i + 63 - k];
        y[i] = sum;
    }
}

void jacobi(long n, IN(double, u), OUT(double, v)) {
    FOR(row, n - 2) {
        const double *a = u + 1024 * row, *b = a + 1024, *c = b + 1024;
        FOR(j, 1022) v[1022 * row + j] = 0.25 * (a[j + 1] + c[j + 1] + b[j] + b[j + 2]);
    }
}

void mix(long n, IN(int16_t, left), IN(int16_t, right), IN(int16_t, gain), OUT(int16_t, mixed)) {
    FOR(i, n) {
        int32_t total = left[i] + (right[i] * *gain >> 12);
        mixed[i] = MIN(MAX(total, -32768), 32767);
    }
}

void smooth_rows(long n, IN(float, x), OUT(float, y)) {
    float level[128] = {0};
    FOR(i, n) FOR(j, 128) y[128 * i + j] = level[j] = 0.9f * level[j] + 0.1f * x[128 * i + j];
}
