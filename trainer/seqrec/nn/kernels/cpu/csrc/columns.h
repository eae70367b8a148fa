// Operations on a matrix that has a column for each token, so that no sum crosses lanes.
#pragma once

#include "vectors.h"

// Calls `step(row, column)` for each vector of a matrix.
template <class Step>
inline void for_vectors(Index rows, Index columns, Step step) {
  for (Index row = 0; row < rows; row++)
    for (Index column = 0; column < columns; column += LANES) step(row, column);
}

// The layer norm of each column of a matrix.
struct ColumnNorm {
  Index rows;
  float eps;
  Matrix scales, sums;

  ColumnNorm(Index rows, Index columns, float eps)
      : rows(rows), eps(eps), scales(1, columns), sums(2, columns) {}

  // `out` may be `x` itself.
  void forward(Matrix& x, Matrix& out, Index columns) {
    float *total = sums[0], *squares = sums[1], *scale = scales[0], share = 1.f / rows;
    sums.clear(2);
    for_vectors(rows, columns,
                [&](Index r, Index c) { store(total + c, load(total + c) + load(x[r] + c)); });
    for_vectors(rows, columns, [&](Index r, Index c) {
      Floats centred = load(x[r] + c) - load(total + c) * share;
      store(out[r] + c, centred), store(squares + c, load(squares + c) + centred * centred);
    });
    for (Index c = 0; c < columns; c++) scale[c] = 1 / __builtin_sqrtf(squares[c] * share + eps);
    for_vectors(rows, columns,
                [&](Index r, Index c) { store(out[r] + c, load(out[r] + c) * load(scale + c)); });
  }

  // Turns `d` from the gradient of the last `forward`'s result, `normed`, into that of its input.
  void backward(Matrix& normed, Matrix& d, Index columns) {
    float *total = sums[0], *along = sums[1], *scale = scales[0], share = 1.f / rows;
    sums.clear(2);
    for_vectors(rows, columns, [&](Index r, Index c) {
      Floats own = load(d[r] + c);
      store(total + c, load(total + c) + own);
      store(along + c, load(along + c) + own * load(normed[r] + c));
    });
    for_vectors(rows, columns, [&](Index r, Index c) {
      Floats shift = load(total + c) + load(normed[r] + c) * load(along + c);
      store(d[r] + c, (load(d[r] + c) - shift * share) * load(scale + c));
    });
  }
};
