// Layer norm and the L2 norm, in one pass each way, and dropout's random bits.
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

// out = x / max(‖x‖, eps) for each row. With a `d_out`, `out` gets the gradient of x instead.
void unit_rows(Index threads, const float* x, const float* d_out, float* out, Index rows,
               Index width, float eps) {
#pragma omp parallel for num_threads(threads) if (rows > 256)
  for (Index at = 0; at < rows * width; at += width) {
    float squares = dot(x + at, x + at, width);
    float factor = 1 / __builtin_sqrtf(std::max(squares, eps * eps));
    const float* from = d_out ? d_out : x;
    float radial = d_out && squares >= eps * eps ? dot(x + at, d_out + at, width) / squares : 0;
    across(width, [&](Index c, Index n) {
      store(out + at + c, (load(from + at + c, n) - load(x + at + c, n) * radial) * factor, n);
    });
  }
}

// The next `count` words of the generator SFC64, from its state of four. NumPy's gives the same.
void sfc64_words(Index, const uint64_t* state, uint64_t* out, Index count) {
  uint64_t a = state[0], b = state[1], c = state[2], counter = state[3];
  for (Index i = 0; i < count; i++) {
    uint64_t word = out[i] = a + b + counter++;
    a = b ^ (b >> 11), b = c + (c << 3), c = (c << 24 | c >> 40) + word;
  }
}
}
