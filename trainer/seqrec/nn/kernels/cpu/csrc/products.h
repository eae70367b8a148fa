// Products of matrices that fit in the cache, for which a BLAS call's overhead would dominate.
#pragma once

#include "vectors.h"

// The left operand. Its two strides let a matrix be read as it is (`rows_of`) or transposed
// (`columns_of`).
struct Left {
  const float* cells;
  Index row_step, inner_step;
};

inline Left rows_of(Matrix& m, Index first = 0) { return {m[first], m.stride, 1}; }
inline Left columns_of(Matrix& m) { return {m[0], 1, m.stride}; }

// A row-major view: the right operand, or the result.
struct Rows {
  float* cells;
  Index stride;
};

inline Rows from_row(Matrix& m, Index first = 0) { return {m[first], m.stride}; }
inline Rows from_column(Rows m, Index first) { return {m.cells + first, m.stride}; }
inline Left rows_of(Rows m) { return {m.cells, m.stride, 1}; }
inline Left columns_of(Rows m) { return {m.cells, 1, m.stride}; }

enum Mode { SET, ADD };

// The microkernel: `blocks` blocks of ROWS rows by VECTORS vectors, each summed in the registers.
template <int VECTORS, int ROWS>
__attribute__((noinline)) void product_blocks(Mode mode, const Rows& result, const Left& left,
                                              const Rows& right, Index blocks, Index inner) {
  Rows out = result, b = right;
  Left a = left;
  for (; blocks; blocks--, out.cells += ROWS * out.stride, a.cells += ROWS * a.row_step) {
    Floats sums[ROWS][VECTORS];
#pragma GCC unroll 8
    for (int r = 0; r < ROWS; r++)
#pragma GCC unroll 4
      for (int v = 0; v < VECTORS; v++)
        sums[r][v] = mode == ADD ? load(out.cells + r * out.stride + v * LANES) : Floats{};
    const float *factors = a.cells, *cells = b.cells;
    for (Index k = inner; k > 0; k--, factors += a.inner_step, cells += b.stride) {
      Floats row[VECTORS];
#pragma GCC unroll 4
      for (int v = 0; v < VECTORS; v++) row[v] = load(cells + v * LANES);
#pragma GCC unroll 8
      for (int r = 0; r < ROWS; r++) {
        Floats factor = splat(factors[r * a.row_step]);
#pragma GCC unroll 4
        for (int v = 0; v < VECTORS; v++) sums[r][v] += factor * row[v];
      }
    }
#pragma GCC unroll 8
    for (int r = 0; r < ROWS; r++)
#pragma GCC unroll 4
      for (int v = 0; v < VECTORS; v++) store(out.cells + r * out.stride + v * LANES, sums[r][v]);
  }
}

// VECTORS · LANES columns of the result. Three quarters of the registers hold sums. Rows that do
// not fill such blocks go into slightly lower ones, since a very low block would wait for its sums.
template <int VECTORS, int ROWS = std::min<int>(8, 3 * LANES / 2 / VECTORS)>
void product_columns(Mode mode, Rows out, Left a, Rows b, Index rows, Index inner) {
  Index lower_blocks = (ROWS - rows % ROWS) % ROWS;
  Index blocks = (rows + ROWS - 1) / ROWS - lower_blocks;
  if (blocks > 0) {
    product_blocks<VECTORS, ROWS>(mode, out, a, b, blocks, inner);
    out.cells += blocks * ROWS * out.stride, a.cells += blocks * ROWS * a.row_step;
    rows -= blocks * ROWS;
  }
  if constexpr (ROWS > 1)
    if (rows) product_columns<VECTORS, ROWS - 1>(mode, out, a, b, rows, inner);
}

// out[rows, columns] = or += a[rows, inner] · b[inner, columns]. The columns of `out` and `b` are
// taken in whole vectors.
__attribute__((noinline)) inline void product(Mode mode, Rows out, Left a, Rows b, Index rows,
                                              Index inner, Index columns) {
  constexpr Index MOST = LANES == 16 ? 4 : 3;
  // So many rows of `b`'s columns stay in the L1 cache.
  constexpr Index DEPTH = LANES == 16 ? 96 : 160;
  for (Index vectors = round_up(columns, LANES) / LANES; vectors > 0;) {
    // Avoid a last pass of one vector, which is the least efficient.
    Index now = vectors == MOST + 1 ? MOST - 1 : std::min(vectors, MOST);
    Index done = 0;
    do {
      Index depth = inner - done < DEPTH + DEPTH / 4 ? inner - done : DEPTH;
      Left left{a.cells + done * a.inner_step, a.row_step, a.inner_step};
      Rows right{b.cells + done * b.stride, b.stride};
      Mode own = done ? ADD : mode;
      if (now == 1) product_columns<1>(own, out, left, right, rows, depth);
      else if (now == 2) product_columns<2>(own, out, left, right, rows, depth);
      else if (now == 3) product_columns<3>(own, out, left, right, rows, depth);
      else product_columns<MOST>(own, out, left, right, rows, depth);
      done += depth;
    } while (done < inner);
    vectors -= now, out.cells += now * LANES, b.cells += now * LANES;
  }
}
