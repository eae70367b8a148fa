// Some cells of tables of scores, each set against its row's root mean square and squashed.
#include <cmath>

#include "vectors.h"

namespace squashed_scores {

struct Table {
  const void* cells;  // [rows, width]
  Index is_float64;
};

// asinh x = ln(1 + y) with y = |x| + x² / (1 + √(1 + x²)). The ratio to the rounded y keeps the
// logarithm accurate for a small one.
inline Floats inverse_sinh(Floats x) {
  Floats root = x * x + 1.f;
  for (Index lane = 0; lane < LANES; lane++) root[lane] = __builtin_sqrtf(root[lane]);
  Floats y = larger(x, -x) + x * x / (root + 1.f), sum = y + 1.f;
  Floats size = sum == 1.f ? y : logarithm(sum) * (y / (sum - 1.f));
  return x < 0.f ? -size : size;
}

template <class Number>
void scale_row(const Number* row, Index width, const Index* columns, Index count, double gain,
               float* out) {
  // Several sums, so that no addition waits for the one before.
  constexpr Index SUMS = 4 * LANES;
  Number sums[SUMS] = {};
  Index column = 0;
  for (; column + SUMS <= width; column += SUMS)
    for (Index n = 0; n < SUMS; n++) sums[n] += row[column + n] * row[column + n];
  double squares = 0;
  for (; column < width; column++) squares += row[column] * row[column];
  for (Number each : sums) squares += each;
  double scale = gain / std::max(std::sqrt(squares / width), 1e-12);
  for (Index at = 0; at < count; at++) out[at] = columns[at] < width ? row[columns[at]] * scale : 0;
  across(count, [&](Index c, Index n) { store(out + c, inverse_sinh(load(out + c, n)), n); });
}

}  // namespace squashed_scores

// out[count, offsets[rows]]. Row r's columns are those from offsets[r] to offsets[r + 1].
extern "C" void squash_scores(Index threads, const squashed_scores::Table* tables, Index count,
                              Index rows, Index width, const Index* offsets, const Index* columns,
                              float gain, float* out) {
#pragma omp parallel for collapse(2) num_threads(threads) if (rows * width > 1 << 18)
  for (Index table = 0; table < count; table++) {
    for (Index row = 0; row < rows; row++) {
      Index start = offsets[row];
      auto run = [&](auto* cells) {
        squashed_scores::scale_row(cells + row * width, width, columns + start,
                                   offsets[row + 1] - start, gain,
                                   out + table * offsets[rows] + start);
      };
      const void* cells = tables[table].cells;
      if (tables[table].is_float64) run(static_cast<const double*>(cells));
      else run(static_cast<const float*>(cells));
    }
  }
}
