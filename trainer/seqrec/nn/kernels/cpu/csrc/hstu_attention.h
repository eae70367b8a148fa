// HSTU's attention (Zhai et al. 2024) for one head of one sequence: A·V, where A is
// SiLU(Q·Kᵀ + bias), causally masked.
//
// V, Q and K have a row for each feature and a column for each token. A exists only for one tile of
// queries at a time, with a row for each key. A tile may reach past the sequence's end, and what is
// written there means nothing, so sequences that lie side by side have to be taken in order.
#pragma once

#include "products.h"

namespace hstu {

constexpr Index TILE = 2 * LANES, TIME_BUCKETS = 129;
// A row of time buckets is padded to a multiple of this, which is a whole number of tiles.
constexpr Index BUCKET_PADDING = 32;

// The attention bias of one call.
struct Bias {
  const float *by_distance, *by_time;
  const uint8_t* buckets;  // [T, longest]: for each key, its queries' time buckets; or null
  Index longest;

  Index bucket_stride() const { return round_up(longest, BUCKET_PADDING); }
};

// One head of one sequence, whose first token is the call's token `start`.
struct Head {
  Index start, length, width;
  Rows v, q, k;
};

class Attention {
 public:
  explicit Attention(const Bias& bias) : bias(bias) {
    std::copy_n(bias.by_distance, bias.longest, by_distance[0] + TILE);
  }

  void forward(const Head& head, Rows out) {
    for (Index query = 0; query < head.length; query += TILE) {
      Index keys = std::min(query + TILE, head.length);
      score(head, query, keys);
      for_weights(query, keys, [&](Index key, Index lane, Silu weights) {
        store(scores[key] + lane, weights.value);
      });
      product(SET, from_column(out, query), rows_of(head.v), from_row(scores), head.width, keys,
              keys - query);
    }
  }

 protected:
  const Bias& bias;
  Matrix scores{round_up(bias.longest, TILE), TILE};
  // Distance 0 is at TILE.
  Matrix by_distance{1, bias.longest + 2 * TILE};

  const uint8_t* buckets_of(const Head& head, Index query) const {
    return bias.buckets + head.start * bias.bucket_stride() + query;
  }

  // Fills `scores` with q·k and the time bias, for the tile from `query` to `keys`.
  void score(const Head& head, Index query, Index keys) {
    if (bias.buckets) {
      const uint8_t* buckets = buckets_of(head, query);
      const float* by_time = bias.by_time;
      for (Index key = 0, stride = bias.bucket_stride(); key < keys; key++, buckets += stride) {
        // Volatile, because a compiler would build vectors of these, which is slower.
        volatile float* row = scores[key];
#pragma GCC unroll 32
        for (Index i = 0; i < TILE; i++) row[i] = by_time[buckets[i]];
      }
    }
    product(bias.buckets ? ADD : SET, from_row(scores), columns_of(head.k),
            from_column(head.q, query), keys, head.width, keys - query);
  }

  // Calls `visit(key, lane, weights)` with each vector of the tile's weights and their derivatives.
  // Both are zero for a query before the key.
  template <class Visit>
  void for_weights(Index query, Index keys, Visit visit) {
    const float* position_bias = by_distance[0] + TILE + query;
    auto weigh = [&](Index key, Index lane) {
      return silu(load(scores[key] + lane) + load(position_bias + lane - key));
    };
    for (Index lane = 0; lane < keys - query; lane += LANES) {
      Index key = 0, first = query + lane;
      // Two at once, so that neither waits for its own long chain of steps.
      for (; key < first; key += 2) {
        Silu a = weigh(key, lane), b = weigh(key + 1, lane);
        visit(key, lane, a), visit(key + 1, lane, b);
      }
      for (; key < std::min(keys, first + LANES); key++) {
        Silu a = weigh(key, lane);
        Ints unseen = first_lanes(key - first);
        visit(key, lane, Silu{unseen ? Floats{} : a.value, unseen ? Floats{} : a.slope});
      }
      for (; key < keys; key++) visit(key, lane, Silu{});
    }
  }
};

// The backward pass, which computes A again.
class AttentionGradients : Attention {
 public:
  using Attention::Attention;

  // Writes the gradients of v, q and k to `d`, and adds to those of the bias.
  void backward(const Head& head, Rows d_out, const Head& d) {
    for (Index first = 0; first < head.length; first += BAND) {
      Index end = std::min(first + BAND, head.length);
      for (Index query = first; query < end; query += TILE) {
        Index keys = std::min(query + TILE, end), queries = keys - query;
        differentiate(head, d_out, query, keys);
        product(SET, from_column(d.q, query), rows_of(head.k), from_row(d_scores), head.width, keys,
                queries);
        // In whole blocks, which are faster. The rest meets only columns past the sequence's end.
        Index rows = round_up(keys, 8), columns = round_up(queries, 8);
        transpose(scores[0], TILE, rows, columns, band[query - first], band.stride);
        transpose(d_scores[0], TILE, rows, columns, d_band[query - first], d_band.stride);
      }
      add_band(band, d_out, d.v, head.width, first, end);
      add_band(d_band, head.q, d.k, head.width, first, end);
    }
  }

  // Writes the bias's gradients, [longest] and [TIME_BUCKETS], and starts their sums again.
  void take_bias_gradients(float* d_distance, float* d_time) {
    std::fill_n(d_distance, bias.longest, 0.f);
    for (Index row = 0; row < LANES; row++) {
      const float* sums = d_by_distance[row] + TILE + row;
      for (Index i = 0; i < bias.longest; i++) d_distance[i] += sums[i];
    }
    std::fill_n(d_time, TIME_BUCKETS, 0.f);
    for (Index row = 0; row < TILE; row++)
      for (Index i = 0; i < TIME_BUCKETS; i++) d_time[i] += d_by_time[row][i];
    d_by_distance.clear(LANES), d_by_time.clear(TILE);
  }

 private:
  // The keys' and values' gradients sum over queries, so they take a band of tiles, transposed.
  static constexpr Index BAND = 64, TIME_STRIDE = 144;
  Matrix d_scores{round_up(bias.longest, TILE), TILE};
  Matrix band{BAND, odd_lines(bias.longest)}, d_band{BAND, odd_lines(bias.longest)};
  // A row of sums for each key modulo LANES, which makes every addition an aligned one.
  Matrix d_by_distance{LANES, bias.longest + 3 * TILE};
  // A row of sums for each query of a tile. Neighbours often share a bucket, and would wait.
  Matrix d_by_time{TILE, TIME_STRIDE};

  // Fills `scores` with the tile's weights and `d_scores` with the gradients before SiLU.
  void differentiate(const Head& head, Rows d_out, Index query, Index keys) {
    Index queries = keys - query;
    score(head, query, keys);
    product(SET, from_row(d_scores), columns_of(head.v), from_column(d_out, query), keys,
            head.width, queries);
    // Lanes past the sequence's end may hold anything, and must not reach the bias.
    Ints real[] = {first_lanes(queries), first_lanes(queries - LANES)};
    for_weights(query, keys, [&](Index key, Index lane, Silu weights) {
      Floats d = Floats(Ints(load(d_scores[key] + lane) * weights.slope) & real[lane != 0]);
      store(scores[key] + lane, weights.value), store(d_scores[key] + lane, d);
      Index row = key & (LANES - 1);
      float* sums = d_by_distance[row] + TILE + query + lane - (key - row);
      store(sums, load(sums) + d);
    });
    if (!bias.buckets) return;
    const uint8_t* buckets = buckets_of(head, query);
    float* sums = d_by_time[0];
    for (Index key = 0, stride = bias.bucket_stride(); key < keys; key++, buckets += stride) {
      for (Index lane = 0; lane < queries; lane += LANES) {
        const float* d = d_scores[key] + lane;
        float* own = sums + lane * TIME_STRIDE;
#pragma GCC unroll 16
        for (Index i = 0; i < LANES; i++) own[i * TIME_STRIDE + buckets[lane + i]] += d[i];
      }
    }
  }

  // out[:, keys] gets left[:, queries] · weights[queries, keys], for the queries `first` to `end`.
  void add_band(Matrix& weights, Rows left, Rows out, Index width, Index first, Index end) {
    product(ADD, out, rows_of(from_column(left, first)), from_row(weights), width, end - first,
            first);
    // These keys get their first share, and only from their own tile of queries on.
    for (Index key = first; key < end; key += TILE)
      product(SET, from_column(out, key), rows_of(from_column(left, key)),
              from_column(from_row(weights, key - first), key), width, end - key,
              std::min(TILE, end - key));
  }
};

}  // namespace hstu
