// Vectors of floats, for AVX-512 or AVX2, and the functions of them that the kernels need.
#pragma once

#include <immintrin.h>
#include <omp.h>

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <vector>

using Index = int64_t;

#ifdef __AVX512F__
constexpr Index LANES = 16;
#else
constexpr Index LANES = 8;
#endif

using Floats = float __attribute__((vector_size(4 * LANES)));
using Ints = int32_t __attribute__((vector_size(4 * LANES)));

template <class Vector = Floats, class Element>
inline Vector load(const Element* from) {
  Vector v;
  memcpy(&v, from, sizeof v);
  return v;
}

inline void store(float* to, Floats v) { memcpy(to, &v, sizeof v); }

inline Ints lane_numbers() {
  static constexpr int32_t numbers[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
  return load<Ints>(numbers);
}

inline Ints first_lanes(Index count) { return lane_numbers() < int32_t(count); }

// These loads and stores touch only the first `count` lanes, so that a row may have any width.
#ifdef __AVX512F__
inline __mmask16 mask(Index count) { return count >= LANES ? 0xffff : (1u << count) - 1; }
inline Floats load(const float* from, Index count) { return _mm512_maskz_loadu_ps(mask(count), from); }
inline void store(float* to, Floats v, Index count) { _mm512_mask_storeu_ps(to, mask(count), v); }
inline Floats splat(float x) { return _mm512_set1_ps(x); }
inline Floats larger(Floats a, Floats b) { return _mm512_max_ps(a, b); }
inline Floats smaller(Floats a, Floats b) { return _mm512_min_ps(a, b); }
inline float sum(Floats v) { return _mm512_reduce_add_ps(v); }
inline Floats inverse(Floats x) {
  Floats rough = _mm512_rcp14_ps(x);
  return rough * (2.f - x * rough);
}
#else
inline Floats load(const float* from, Index count) {
  return count >= LANES ? load(from) : _mm256_maskload_ps(from, __m256i(first_lanes(count)));
}
inline void store(float* to, Floats v, Index count) {
  count >= LANES ? store(to, v) : _mm256_maskstore_ps(to, __m256i(first_lanes(count)), v);
}
inline Floats splat(float x) { return _mm256_set1_ps(x); }
inline Floats larger(Floats a, Floats b) { return _mm256_max_ps(a, b); }
inline Floats smaller(Floats a, Floats b) { return _mm256_min_ps(a, b); }
inline float sum(Floats v) {
  __m128 half = _mm256_castps256_ps128(v) + _mm256_extractf128_ps(v, 1);
  half += _mm_movehl_ps(half, half);
  return half[0] + half[1];
}
inline Floats inverse(Floats x) { return 1.f / x; }
#endif

// Within e^±60, which keeps products clear of slow denormal numbers. A NaN stays one.
inline Floats exponential(Floats x) {
  x = smaller(splat(60), larger(splat(-60), x));
  // Adding 1.5·2²³ rounds to a whole number, which then lies in the lowest bits.
  constexpr float ROUNDER = 12582912.f;
  Floats shifted = x * 1.44269504f + ROUNDER, twos = shifted - ROUNDER;
  Floats r = x - twos * 0.693359375f + twos * 2.12194440e-4f;
  Floats series = r * (1.f / 720) + 1.f / 120;
  series = ((((series * r + 1.f / 24) * r + 1.f / 6) * r + 0.5f) * r + 1.f) * r + 1.f;
  return series * Floats((Ints(shifted) + 127) << 23);
}

// Of positive numbers: x = 2ⁿ·m with m near 1, and ln m = 2·atanh((m - 1) / (m + 1)).
inline Floats logarithm(Floats x) {
  Ints twos = (Ints(x) - Ints(splat(0.70710678f))) >> 23;
  Floats m = Floats(Ints(x) - (twos << 23)), z = (m - 1.f) * inverse(m + 1.f), zz = z * z;
  Floats series = z * (((zz * (2.f / 7) + 2.f / 5) * zz + 2.f / 3) * zz + 2.f);
  return __builtin_convertvector(twos, Floats) * 0.69314718f + series;
}

struct Silu {
  Floats value, slope;
};

inline Silu silu(Floats x) {
  Floats sigmoid = inverse(1.f + exponential(-x)), value = x * sigmoid;
  return {value, sigmoid + value * (1.f - sigmoid)};
}

inline Index round_up(Index count, Index to) { return (count + to - 1) / to * to; }

// A thread's aligned working memory, which starts as zeros.
struct Matrix {
  Index stride;
  std::vector<Floats> cells;

  Matrix(Index rows, Index columns) : stride(round_up(columns, LANES)), cells(rows * stride / LANES) {}
  float* operator[](Index row) { return reinterpret_cast<float*>(cells.data()) + row * stride; }
  void clear(Index rows) { memset(cells.data(), 0, rows * stride * sizeof(float)); }
};

// The first rows and columns of `from`, turned over.
inline void transpose(const float* from, Index stride, Index rows, Index columns, Matrix& to) {
  for (Index column = 0; column < columns; column += 4) {
    for (Index row = 0; row < rows; row += 4) {
      const float* corner = from + row * stride + column;
      __m128 a = _mm_load_ps(corner), b = _mm_load_ps(corner + stride);
      __m128 c = _mm_load_ps(corner + 2 * stride), d = _mm_load_ps(corner + 3 * stride);
      _MM_TRANSPOSE4_PS(a, b, c, d);
      _mm_store_ps(to[column] + row, a), _mm_store_ps(to[column + 1] + row, b);
      _mm_store_ps(to[column + 2] + row, c), _mm_store_ps(to[column + 3] + row, d);
    }
  }
}
