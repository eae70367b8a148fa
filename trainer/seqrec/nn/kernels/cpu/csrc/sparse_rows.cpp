// Weighted sums of the rows of a sparse matrix, as dense rows.
#include "vectors.h"

// out[bag] = Σ weights[entry] · matrix[rows[entry]], over the entries from offsets[bag].
// The matrix is in CSR form: `starts`, `columns` and `values`.
extern "C" void sum_sparse_rows(Index threads, const Index* offsets, Index bags, const Index* rows,
                                const double* weights, const Index* starts, const int32_t* columns,
                                const float* values, Index width, double* out) {
#pragma omp parallel for schedule(dynamic) num_threads(threads) if (bags > 1)
  for (Index bag = 0; bag < bags; bag++) {
    double* sums = out + bag * width;
    std::fill_n(sums, width, 0.0);
    for (Index entry = offsets[bag], last = offsets[bag + 1] - 1; entry <= last; entry++) {
      double weight = weights[entry];
      if (weight == 0) continue;
      // The rows are far apart, so the next one is fetched while this one is added.
      Index next = rows[std::min(entry + 1, last)];
      for (Index at = starts[next]; at < starts[next + 1]; at += 16) {
        __builtin_prefetch(columns + at);
        __builtin_prefetch(values + at);
      }
      Index end = starts[rows[entry] + 1];
#pragma GCC unroll 4
      for (Index at = starts[rows[entry]]; at < end; at++) sums[columns[at]] += weight * values[at];
    }
  }
}
