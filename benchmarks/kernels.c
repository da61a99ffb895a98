/* Workloads differentiated and fused by hand. They show the practical limit. */
#include <math.h>

/* centres is (3, m), weights is (4, m), and out is (17, n). */
void rbf(long n, long m, const double *x, const double *z, const double *t,
         const double *centres, const double *weights, double *out) {
#pragma omp parallel for
    for (long i = 0; i < n; i++) {
        double ux = 0, wx = 0, bx = 0, px = 0, uz = 0, wz = 0, bz = 0, pz = 0;
        double ut = 0, wt = 0, bt = 0, uxx = 0, wxx = 0, bxx = 0, uzz = 0, wzz = 0, bzz = 0;
        for (long j = 0; j < m; j++) {
            double dx = centres[j] - x[i];
            double dz = centres[m + j] - z[i];
            double dt = centres[2 * m + j] - t[i];
            double basis = exp(-0.5 * (dx * dx + dz * dz + dt * dt));
            double u = weights[j] * basis, w = weights[m + j] * basis;
            double b = weights[2 * m + j] * basis, p = weights[3 * m + j] * basis;
            double dxx = dx * dx - 1, dzz = dz * dz - 1;
            ux += u * dx, wx += w * dx, bx += b * dx, px += p * dx;
            uz += u * dz, wz += w * dz, bz += b * dz, pz += p * dz;
            ut += u * dt, wt += w * dt, bt += b * dt;
            uxx += u * dxx, wxx += w * dxx, bxx += b * dxx;
            uzz += u * dzz, wzz += w * dzz, bzz += b * dzz;
        }
        double sums[17] = {ux, wx, bx, px, uz, wz, bz, pz, ut, wt, bt, uxx, wxx, bxx, uzz, wzz, bzz};
        for (int k = 0; k < 17; k++)
            out[k * n + i] = sums[k];
    }
}

void logarithm(long n, const float *x, float *out) {
#pragma omp parallel for simd
    for (long i = 0; i < n; i++)
        out[i] = logf(x[i]);
}

void sixth_power(long n, const double *x, double *out) {
#pragma omp parallel for simd
    for (long i = 0; i < n; i++) {
        double cube = x[i] * x[i] * x[i];
        out[i] = cube * cube;
    }
}

void smooth_floor(long n, const float *x, float *out) {
#pragma omp parallel for simd
    for (long i = 0; i < n; i++) {
        float sum = -11;
#pragma GCC unroll 21
        for (int k = -10; k <= 10; k++) {
            /* Beyond this range the vector expf falls back to scalar code. */
            float exponent = fminf(fmaxf(5000 * (k - x[i]), -80), 80);
            sum += 1 / (1 + expf(exponent));
        }
        out[i] = sum;
    }
}

void positive_means(long n, long m, const float *rows, float *out) {
#pragma omp parallel for
    for (long i = 0; i < n; i++) {
        float sum = 0;
        int count = 0;
        for (long j = 0; j < m; j++) {
            sum += fmaxf(rows[i * m + j], 0);
            count += rows[i * m + j] > 0;
        }
        out[i] = sum / count;
    }
}
