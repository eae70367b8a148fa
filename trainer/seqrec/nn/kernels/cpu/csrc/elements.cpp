// Layer norm, in one pass each way.
#include "rows.h"

extern "C" {

void layer_norm(Index threads, const float* x, float* out, Index rows, Index width, float eps) {
#pragma omp parallel for num_threads(threads) if (rows > 256)
  for (Index at = 0; at < rows * width; at += width) {
    Moments moments(x + at, width, eps);
    across(width,
           [&](Index c, Index n) { store(out + at + c, moments.normed(load(x + at + c, n)), n); });
  }
}

void layer_norm_backward(Index threads, const float* x, const float* d_out, float* d_x, Index rows,
                         Index width, float eps) {
#pragma omp parallel for num_threads(threads) if (rows > 256)
  for (Index at = 0; at < rows * width; at += width)
    Moments(x + at, width, eps).backward(x + at, d_out + at, d_x + at, width);
}
}
