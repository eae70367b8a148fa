// SIMD vectors of LANES floats, for AVX-512 or AVX2, and the maths that the kernels need on them.
#pragma once

#include <immintrin.h>
#include <omp.h>

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <new>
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

// Not memcpy, which may alias anything and so makes the compiler reload every size and pointer.
inline void store(float* to, Floats v) {
  typedef float Unaligned __attribute__((vector_size(4 * LANES), aligned(4)));
  *reinterpret_cast<Unaligned*>(to) = v;
}

// Calls `step(column, lanes)` across a row. Only the last call has to mask.
template <class Step>
__attribute__((always_inline)) inline void across(Index width, Step step) {
  Index column = 0;
  for (; column + LANES <= width; column += LANES) step(column, LANES);
  if (column < width) step(column, width % LANES);
}

inline Ints lane_numbers() {
  static constexpr int32_t numbers[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
  return load<Ints>(numbers);
}

// A mask that is true in the first `count` lanes.
inline Ints first_lanes(Index count) { return lane_numbers() < int32_t(count); }

// These loads and stores touch only the first `count` lanes, so that a row may have any width.
#ifdef __AVX512F__
inline Floats load(const float* from, Index count) {
  return count >= LANES ? load(from) : _mm512_maskz_loadu_ps((1u << count) - 1, from);
}
inline void store(float* to, Floats v, Index count) {
  count >= LANES ? store(to, v) : _mm512_mask_storeu_ps(to, (1u << count) - 1, v);
}
inline Floats splat(float x) { return _mm512_set1_ps(x); }
inline Floats larger(Floats a, Floats b) { return _mm512_max_ps(a, b); }
inline Floats smaller(Floats a, Floats b) { return _mm512_min_ps(a, b); }
inline float sum(Floats v) { return _mm512_reduce_add_ps(v); }
// 1 / x: a 14-bit estimate and one Newton step, which is faster than a division.
inline Floats inverse(Floats x) {
  Floats rough = _mm512_rcp14_ps(x);
  return rough * (2.f - x * rough);
}
#else
inline Floats load(const float* from, Index count) {
  return count >= LANES ? load(from) : _mm256_maskload_ps(from, __m256i(first_lanes(count)));
}
// In pieces, because AVX2's masked store is very slow on AMD's processors.
inline void store(float* to, Floats v, Index count) {
  if (count >= LANES) return store(to, v);
  typedef float Four __attribute__((vector_size(16), aligned(4)));
  Four rest = _mm256_castps256_ps128(v);
  if (count & 4) *reinterpret_cast<Four*>(to) = rest, rest = _mm256_extractf128_ps(v, 1), to += 4;
  if (count & 2) to[0] = rest[0], to[1] = rest[1], rest = _mm_movehl_ps(rest, rest), to += 2;
  if (count & 1) to[0] = rest[0];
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

// 2^x, clamped to 2^±80, which keeps products clear of slow denormals. A NaN stays a NaN.
inline Floats power_of_two(Floats x) {
  x = smaller(splat(80), larger(splat(-80), x));
  // Adding 1.5·2²³ rounds to a whole number, which then lies in the lowest bits.
  constexpr float ROUNDER = 12582912.f;
  Floats shifted = x + (ROUNDER + 127), r = x - (shifted - (ROUNDER + 127)), rr = r * r;
  // A fit to 2^r for |r| ≤ ½, with a relative error under 2e-7.
  Floats fit = ((r * 0.001321870f + 0.009671744f) * rr + (r * 0.055508935f + 0.240222373f)) * rr +
               (r * 0.693146855f + 1.f);
  return fit * Floats(Ints(shifted) << 23);
}

constexpr float LOG2_E = 1.44269504f;

inline Floats exponential(Floats x) { return power_of_two(x * LOG2_E); }

// ln x for x > 0: x = 2ⁿ·m with m near 1, and ln m = 2·atanh((m - 1) / (m + 1)).
inline Floats logarithm(Floats x) {
  Ints twos = (Ints(x) - Ints(splat(0.70710678f))) >> 23;
  Floats m = Floats(Ints(x) - (twos << 23)), z = (m - 1.f) * inverse(m + 1.f), zz = z * z;
  Floats series = z * (((zz * (2.f / 7) + 2.f / 5) * zz + 2.f / 3) * zz + 2.f);
  return __builtin_convertvector(twos, Floats) * 0.69314718f + series;
}

// SiLU(x) and its derivative.
struct Silu {
  Floats value, slope;
};

inline Silu silu(Floats x) {
  Floats sigmoid = inverse(1.f + power_of_two(x * -LOG2_E)), value = x * sigmoid;
  return {value, sigmoid + value * (1.f - sigmoid)};
}

inline Index round_up(Index count, Index to) { return (count + to - 1) / to * to; }

// Starts a vector's memory at a cache line.
template <class T>
struct CacheAligned {
  using value_type = T;
  T* allocate(size_t n) {
    return static_cast<T*>(operator new(n * sizeof(T), std::align_val_t(64)));
  }
  void deallocate(T* memory, size_t) { operator delete(memory, std::align_val_t(64)); }
  bool operator==(CacheAligned) const { return true; }
  bool operator!=(CacheAligned) const { return false; }
};

// A thread's scratch matrix: zeros at first, with rows padded to whole, aligned vectors.
struct Matrix {
  Index stride;
  std::vector<Floats, CacheAligned<Floats>> cells;

  Matrix(Index rows, Index columns)
      : stride(round_up(columns, LANES)), cells(rows * stride / LANES) {}
  float* operator[](Index row) { return reinterpret_cast<float*>(cells.data()) + row * stride; }
  void clear(Index rows) { std::fill_n(cells.data(), rows * stride / LANES, Floats{}); }
};

// At least `columns`, and an odd number of cache lines, so that a column uses every set of a cache.
inline Index odd_lines(Index columns) { return round_up(columns, 16) | 16; }

inline void transpose_8x8(const float* from, Index stride, float* to, Index to_stride) {
  typedef float Eight __attribute__((vector_size(32), aligned(4)));
#pragma GCC unroll 2
  for (int half = 0; half < 2; half++, from += 4, to += 4 * to_stride) {
    auto pair = [&](Index row) {
      return _mm256_loadu2_m128(from + (row + 4) * stride, from + row * stride);
    };
    __m256 a = pair(0), b = pair(1), c = pair(2), d = pair(3);
    __m256 ab_low = _mm256_unpacklo_ps(a, b), ab_high = _mm256_unpackhi_ps(a, b);
    __m256 cd_low = _mm256_unpacklo_ps(c, d), cd_high = _mm256_unpackhi_ps(c, d);
    *reinterpret_cast<Eight*>(to) = _mm256_shuffle_ps(ab_low, cd_low, 0x44);
    *reinterpret_cast<Eight*>(to + to_stride) = _mm256_shuffle_ps(ab_low, cd_low, 0xee);
    *reinterpret_cast<Eight*>(to + 2 * to_stride) = _mm256_shuffle_ps(ab_high, cd_high, 0x44);
    *reinterpret_cast<Eight*>(to + 3 * to_stride) = _mm256_shuffle_ps(ab_high, cd_high, 0xee);
  }
}

// to[column][row] = from[row][column]. The last blocks overlap, so neither needs any padding.
__attribute__((noinline)) inline void transpose(const float* from, Index stride, Index rows,
                                                Index columns, float* to, Index to_stride) {
  if (rows < 8 || columns < 8) {
    for (Index row = 0; row < rows; row++)
      for (Index c = 0; c < columns; c++) to[c * to_stride + row] = from[row * stride + c];
    return;
  }
  for (Index row = 0; row < rows; row += 8) {
    for (Index column = 0; column < columns; column += 8) {
      Index r = std::min(row, rows - 8), c = std::min(column, columns - 8);
      transpose_8x8(from + r * stride + c, stride, to + c * to_stride + r, to_stride);
    }
  }
}

inline void transpose(const float* from, Index stride, Index rows, Index columns, Matrix& to) {
  transpose(from, stride, rows, columns, to[0], to.stride);
}
