// Regression trees for many rows at once: every split is evaluated, so no row takes a branch.
#include "vectors.h"

namespace forest {

constexpr Index BLOCK_VECTORS = 8, BLOCK_ROWS = BLOCK_VECTORS * LANES;

// `SPLIT` of forest.py. A child is a later split of the same tree, or else the complement of a leaf.
struct Split {
  int32_t feature;
  float threshold;
  int32_t missing_goes_left, left, right;
};

// Each row's value under one split, from its values under the two children.
template <class Left, class Right>
inline void choose(const Split& split, const Floats* x, Left left, Right right, Floats* out) {
  Floats threshold = splat(split.threshold);
  if (split.missing_goes_left)
    for (Index v = 0; v < BLOCK_VECTORS; v++) out[v] = x[v] > threshold ? right(v) : left(v);
  else
    for (Index v = 0; v < BLOCK_VECTORS; v++) out[v] = x[v] <= threshold ? left(v) : right(v);
}

// From the last split up to the root, which leaves the tree's values at the start of `values`.
inline void evaluate(const Split* splits, Index count, const float* leaves, const Floats* block,
                     Floats* values) {
  auto with_child = [&](int32_t child, auto use) {
    if (child < 0) use([leaf = splat(leaves[~child])](Index) { return leaf; });
    else use([own = values + child * BLOCK_VECTORS](Index v) { return own[v]; });
  };
  for (Index index = count - 1; index >= 0; index--) {
    const Split& split = splits[index];
    const Floats* x = block + split.feature * BLOCK_VECTORS;
    with_child(split.left, [&](auto left) {
      with_child(split.right, [&](auto right) {
        choose(split, x, left, right, values + index * BLOCK_VECTORS);
      });
    });
  }
}

}  // namespace forest

// out[rows] = the sum of the trees over columns[features, rows]. Tree t has the splits from
// starts[t] to starts[t + 1], at most `most_splits`, and one leaf more.
extern "C" void forest_scores(Index threads, const forest::Split* splits, const float* leaves,
                              const Index* starts, Index trees, Index most_splits,
                              const float* columns, Index features, Index rows, float* out) {
  constexpr Index VECTORS = forest::BLOCK_VECTORS, ROWS = forest::BLOCK_ROWS;
#pragma omp parallel num_threads(threads) if (rows > 64 * ROWS)
  {
    Matrix block{features, ROWS}, values{most_splits, ROWS};
#pragma omp for schedule(dynamic, 16)
    for (Index first = 0; first < rows; first += ROWS) {
      Index count = std::min(ROWS, rows - first);
      for (Index feature = 0; feature < features; feature++)
        std::copy_n(columns + feature * rows + first, count, block[feature]);
      Floats sums[VECTORS] = {};
      for (Index tree = 0; tree < trees; tree++) {
        forest::evaluate(splits + starts[tree], starts[tree + 1] - starts[tree],
                         leaves + starts[tree] + tree, block.cells.data(), values.cells.data());
        for (Index v = 0; v < VECTORS; v++) sums[v] += values.cells[v];
      }
      memcpy(out + first, sums, count * sizeof(float));
    }
  }
}
