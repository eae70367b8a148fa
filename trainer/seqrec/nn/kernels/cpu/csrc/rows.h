// Operations on one row of any width: layer norm, dropout and the dot product.
#pragma once

#include "vectors.h"

// A row's layer-norm statistics: LN(x) = (x - mean) · scale.
struct Moments {
  float mean, scale;

  Moments(const float* x, Index width, float eps) {
    Floats total{}, squares{};
    across(width, [&](Index c, Index n) { total += load(x + c, n); });
    mean = sum(total) * (1.f / width);
    across(width, [&](Index c, Index n) {
      Floats centred = first_lanes(n) ? load(x + c, n) - mean : Floats{};
      squares += centred * centred;
    });
    scale = 1 / __builtin_sqrtf(sum(squares) * (1.f / width) + eps);
  }

  Floats normed(Floats x) const { return (x - mean) * scale; }

  // The gradient of x from that of LN(x). `d_x` may be `d_normed` itself.
  void backward(const float* x, const float* d_normed, float* d_x, Index width) const {
    Floats total{}, along{};
    across(width, [&](Index c, Index n) {
      Floats d = load(d_normed + c, n);
      total += d, along += d * normed(load(x + c, n));
    });
    float mean_d = sum(total) * (1.f / width), mean_along = sum(along) * (1.f / width);
    across(width, [&](Index c, Index n) {
      Floats d = load(d_normed + c, n) - mean_d;
      store(d_x + c, (d - normed(load(x + c, n)) * mean_along) * scale, n);
    });
  }
};

// Inverted dropout. Each element has a random int16, its draw, and is kept if that is at least
// `least`. Null draws keep everything. There are LANES draws to spare at the end.
struct Dropout {
  const int16_t* draws;
  Index least;

  Floats operator()(Floats x, Index element) const {
    if (!draws) return x;
#ifdef __AVX512F__
    Ints own = Ints(_mm512_cvtepi16_epi32(load<__m256i>(draws + element)));
#else
    Ints own = Ints(_mm256_cvtepi16_epi32(load<__m128i>(draws + element)));
#endif
    return own >= int32_t(least) ? x * gain : Floats{};
  }

  float gain = 65536.f / float(32768 - least);
};

inline float dot(const float* a, const float* b, Index width) {
  Floats total{};
  across(width, [&](Index c, Index n) { total += load(a + c, n) * load(b + c, n); });
  return sum(total);
}

// Rows of a large table are far apart, and the processor cannot guess which comes next.
inline void prefetch(const float* row, Index width) {
  for (Index c = 0; c < width; c += 16) __builtin_prefetch(row + c);
}

// to += factor · from
inline void add_row(float* to, const float* from, float factor, Index width) {
  across(width,
         [&](Index c, Index n) { store(to + c, load(to + c, n) + load(from + c, n) * factor, n); });
}

// Shares out a table's rows among the threads of a team. Each thread adds to its own rows, in the
// order of the values, so no sum depends on the number of threads.
struct RowOwner {
  uint32_t me = omp_get_thread_num(), threads = omp_get_num_threads();
  std::vector<Index> own;

  // A multiplicative hash, of runs of 16 rows so that threads seldom share a cache line.
  bool owns(Index row) const {
    return (uint64_t(uint32_t(row >> 4) * 2654435769u) * threads >> 32) == me;
  }

  // Fills `own` with the indices of this thread's rows among `rows`, and returns their number.
  Index select(const Index* rows, Index count) {
    if (Index(own.size()) <= count) own.resize(count + 1);
    Index owned = 0, *indices = own.data();
    for (Index i = 0; i < count; i++) indices[owned] = i, owned += owns(rows[i]);
    return owned;
  }

  // table[rows[i]] += factor · values[i]
  void add_rows(float* table, const Index* rows, const float* values, float factor, Index count,
                Index width) {
    Index owned = select(rows, count);
    for (Index i = 0; i < owned; i++) {
      Index later = own[std::min(i + 6, owned - 1)];
      prefetch(table + rows[later] * width, width), prefetch(values + later * width, width);
      add_row(table + rows[own[i]] * width, values + own[i] * width, factor, width);
    }
  }
};
