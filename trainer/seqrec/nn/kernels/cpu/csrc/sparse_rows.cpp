// Weighted sums of the rows of a sparse matrix, as dense rows.
#include <utility>

#include "vectors.h"

// out[bag] = Σ weight · matrix[rows[entry]], over the entries from offsets[bag] to the next offset.
// The matrix is square, and in CSR form: `starts`, `columns` and `values`.
//
// If `newest` is positive, only a bag's last so many entries count, and `weights` has their weights
// from the last backwards. Otherwise it has each entry's, and a row counts only where it is last in
// its bag. The result is 0 if a row lies outside the matrix.
extern "C" int sum_sparse_rows(Index threads, const Index* offsets, Index bags, const Index* rows,
                               const double* weights, Index newest, const Index* starts,
                               const int32_t* columns, const float* values, Index width,
                               double* out) {
  auto is_outside = [&](Index row) { return row < 0 || row >= width; };
  if (std::any_of(rows + offsets[0], rows + offsets[bags], is_outside)) return 0;
#pragma omp parallel num_threads(threads) if (bags > 1)
  {
    // The last bag in which each row has counted.
    std::vector<int32_t> counted(newest ? 0 : width, -1);
#pragma omp for schedule(dynamic)
    for (Index bag = 0; bag < bags; bag++) {
      double* sums = out + bag * width;
      std::fill_n(sums, width, 0.0);
      Index last = offsets[bag + 1] - 1;
      Index first = newest ? std::max(offsets[bag], last + 1 - newest) : offsets[bag];
      for (Index entry = last; entry >= first; entry--) {
        Index row = rows[entry], end = starts[row + 1];
        if (!newest && std::exchange(counted[row], bag) == bag) continue;
        // The rows are far apart, so the next one is fetched while this one is added.
        Index next = rows[std::max(entry - 1, first)];
        for (Index at = starts[next]; at < starts[next + 1]; at += 16) {
          __builtin_prefetch(columns + at);
          __builtin_prefetch(values + at);
        }
        double weight = weights[newest ? last - entry : entry];
#pragma GCC unroll 4
        for (Index at = starts[row]; at < end; at++) sums[columns[at]] += weight * values[at];
      }
    }
  }
  return 1;
}
