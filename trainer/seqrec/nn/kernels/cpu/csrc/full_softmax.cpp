// log Σ_c e^(q·k_c) for each query over all keys, and its gradients, with no table of logits.
//
// Both directions sum the rows of one matrix, weighted by the softmax, for each row of the other.
// A thread takes one tile of those other rows at a time, so no sum depends on the threads.
#include "products.h"

namespace full_softmax {

constexpr Index TILE = LANES == 16 ? 64 : 48, CHUNK = 96;

// A thread's sums for one tile, with a column for each of its rows.
struct WeightedSums {
  Index width;
  Matrix tile{width, TILE}, logits{CHUNK, TILE}, sums{width, TILE};

  // Sums the `count` rows of `summed` for the `size` rows at `rows`. For each chunk of those,
  // `weigh(first, count)` turns `logits` into weights.
  template <class Weigh>
  void add_up(const float* rows, Index size, const float* summed, Index count, Weigh weigh) {
    transpose(rows, width, size, width, tile);
    sums.clear(width);
    for (Index first = 0; first < count; first += CHUNK) {
      Index now = std::min(CHUNK, count - first);
      const float* chunk = summed + first * width;
      product(SET, from_row(logits), {chunk, width, 1}, from_row(tile), now, width, size);
      weigh(first, now);
      product(ADD, from_row(sums), {chunk, 1, width}, from_row(logits), width, now, size);
    }
  }

  void scale(Index column, Floats factors) {
    for (Index r = 0; r < width; r++) store(sums[r] + column, load(sums[r] + column) * factors);
  }

  void write(Index size, float* out) { transpose(sums[0], TILE, width, size, out, width); }
};

}  // namespace full_softmax

extern "C" {

// Writes `log_sums` [count], and their gradients by the queries, `mean_keys` [count, width]. The
// softmax is the online one (Milakov and Gimelshein 2018).
void log_sums_of_products(Index threads, const float* queries, Index count, const float* keys,
                          Index key_count, Index width, float* log_sums, float* mean_keys) {
  using namespace full_softmax;
#pragma omp parallel num_threads(threads) if (count > TILE)
  {
    WeightedSums work{width};
#pragma omp for schedule(dynamic)
    for (Index start = 0; start < count; start += TILE) {
      Index size = std::min(TILE, count - start);
      Floats largest[TILE / LANES], totals[TILE / LANES] = {};
      std::fill_n(largest, TILE / LANES, splat(-1e30f));
      work.add_up(queries + start * width, size, keys, key_count, [&](Index, Index now) {
        for (Index c = 0, v = 0; c < size; c += LANES, v++) {
          Floats peak = largest[v], total{};
          for (Index r = 0; r < now; r++) peak = larger(peak, load(work.logits[r] + c));
          for (Index r = 0; r < now; r++) {
            Floats share = exponential(load(work.logits[r] + c) - peak);
            store(work.logits[r] + c, share), total += share;
          }
          Floats shrink = exponential(largest[v] - peak);
          work.scale(c, shrink);
          largest[v] = peak, totals[v] = totals[v] * shrink + total;
        }
      });
      for (Index c = 0, v = 0; c < size; c += LANES, v++) {
        work.scale(c, 1.f / totals[v]);
        // `total - total` carries a NaN past the logarithm, which works on bits.
        store(log_sums + start + c, largest[v] + logarithm(totals[v]) + (totals[v] - totals[v]),
              size - c);
      }
      work.write(size, mean_keys + start * width);
    }
  }
}

void log_sums_key_gradients(Index threads, const float* queries, Index count, const float* keys,
                            Index key_count, Index width, const float* log_sums,
                            const float* d_log_sums, float* d_keys) {
  using namespace full_softmax;
#pragma omp parallel num_threads(threads) if (key_count > TILE)
  {
    WeightedSums work{width};
#pragma omp for schedule(dynamic)
    for (Index start = 0; start < key_count; start += TILE) {
      Index size = std::min(TILE, key_count - start);
      work.add_up(keys + start * width, size, queries, count, [&](Index first, Index now) {
        for (Index r = 0; r < now; r++) {
          float *row = work.logits[r], log_sum = log_sums[first + r], d = d_log_sums[first + r];
          for (Index c = 0; c < size; c += LANES)
            store(row + c, exponential(load(row + c) - log_sum) * d);
        }
      });
      work.write(size, d_keys + start * width);
    }
  }
}
}
