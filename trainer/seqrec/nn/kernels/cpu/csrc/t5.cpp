// T5's encoder between its matrix products, forward only.
#include "numbers.h"
#include "products.h"
#include "rows.h"

extern "C" void rms_norm(Index threads, const float* x, const float* gain, Index rows, Index width,
                         float eps, void* out, Index is_bfloat16) {
  Numbers normed{out, is_bfloat16};
#pragma omp parallel for num_threads(threads) if (rows > 64)
  for (Index row = 0; row < rows; row++) {
    const float* cells = x + row * width;
    float scale = 1 / __builtin_sqrtf(dot(cells, cells, width) / width + eps);
    across(width, [&](Index c, Index n) {
      normed.write(row * width + c, load(cells + c, n) * scale * load(gain + c, n), n);
    });
  }
}

// From rows [a, b] to GELU(a) · b. The tanh form of GELU is a · sigmoid(2u).
extern "C" void gated_gelu(Index threads, void* pairs, Index is_bfloat16, Index rows, Index width,
                           void* out) {
  constexpr float SLOPE = -2 * 0.7978845608f * LOG2_E;
  Numbers from{pairs, is_bfloat16}, to{out, is_bfloat16};
#pragma omp parallel for num_threads(threads) if (rows > 64)
  for (Index row = 0; row < rows; row++)
    across(width, [&](Index c, Index n) {
      Floats a = from.read(2 * row * width + c, n), b = from.read((2 * row + 1) * width + c, n);
      Floats sigmoid = inverse(1.f + power_of_two(SLOPE * a * (1.f + 0.044715f * a * a)));
      to.write(row * width + c, a * sigmoid * b, n);
    });
}

// Attention with T5's relative position bias. `qkv` is [T, 3, H, d]. `biases` is [H, 2·longest - 1],
// by query position minus key position, from 1 - longest up.
// Weights have a row for each key and a lane for each query of a tile.
extern "C" void biased_attention(Index threads, void* qkv, Index is_bfloat16, const Index* ends,
                                 Index sequences, Index longest, Index heads, Index width,
                                 const float* biases, void* out) {
  constexpr Index TILE = 64;
  Numbers from{qkv, is_bfloat16}, to{out, is_bfloat16};
  Index inner = heads * width;
#pragma omp parallel num_threads(threads)
  {
    Matrix q(TILE, width), k(longest, width), v(longest, width), mixed(TILE, width);
    Matrix turned(width, TILE), weights(longest, TILE), totals(1, TILE);
#pragma omp for schedule(dynamic)
    for (Index job = 0; job < sequences * heads; job++) {
      Index sequence = job / heads, head = job % heads;
      Index start = sequence ? ends[sequence - 1] : 0, length = ends[sequence] - start;
      auto read = [&](Matrix& into, Index part, Index first, Index rows) {
        for (Index row = 0; row < rows; row++) {
          Index at = ((start + first + row) * 3 + part) * inner + head * width;
          across(width, [&](Index c, Index n) { store(into[row] + c, from.read(at + c, n)); });
        }
      };
      read(k, 1, 0, length), read(v, 2, 0, length);
      for (Index first = 0; first < length; first += TILE) {
        Index queries = std::min(TILE, length - first);
        const float* bias = biases + head * (2 * longest - 1) + longest - 1 + first;
        read(q, 0, first, queries);
        transpose(q[0], q.stride, queries, width, turned);
        product(SET, from_row(weights), rows_of(k), from_row(turned), length, width, queries);
        across(queries, [&](Index i, Index n) {
          Floats largest = splat(-__builtin_inff()), total{};
          for (Index j = 0; j < length; j++) {
            Floats logit = load(weights[j] + i) + load(bias + i - j, n);
            store(weights[j] + i, logit), largest = larger(largest, logit);
          }
          for (Index j = 0; j < length; j++) {
            Floats share = exponential(load(weights[j] + i) - largest);
            store(weights[j] + i, share), total += share;
          }
          store(totals[0] + i, total);
        });
        product(SET, from_row(mixed), columns_of(weights), from_row(v), queries, length, width);
        for (Index row = 0; row < queries; row++) {
          Index at = (start + first + row) * inner + head * width;
          float scale = 1 / totals[0][row];
          across(width, [&](Index c, Index n) { to.write(at + c, load(mixed[row] + c) * scale, n); });
        }
      }
    }
  }
}
