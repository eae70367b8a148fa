// Reading and changing some rows of an embedding table.
#include "rows.h"

extern "C" {

// Whether every one of `rows` is in a table of `height` rows.
int rows_are_within(Index, const Index* rows, Index count, Index height) {
  bool outside = false;
  for (Index i = 0; i < count; i++) outside |= uint64_t(rows[i]) >= uint64_t(height);
  return !outside;
}

// Writes the distinct `rows` in ascending order, and each row's index among them, its slot. Returns
// their number. It needs no sort: a row's slot is the number of bits before its own in a bitmap.
int distinct_rows(Index, const Index* rows, Index count, Index height, Index* distinct,
                  Index* slots) {
  std::vector<uint64_t> bits(height / 64 + 1);
  std::vector<int32_t> before(bits.size());
  for (Index i = 0; i < count; i++) bits[rows[i] >> 6] |= uint64_t(1) << (rows[i] & 63);
  int found = 0;
  for (size_t word = 0; word < bits.size(); word++) {
    before[word] = found;
    for (uint64_t left = bits[word]; left; left &= left - 1)
      distinct[found++] = word * 64 + __builtin_ctzll(left);
  }
  for (Index i = 0; i < count; i++) {
    uint64_t lower = (uint64_t(1) << (rows[i] & 63)) - 1;
    slots[i] = before[rows[i] >> 6] + __builtin_popcountll(bits[rows[i] >> 6] & lower);
  }
  return found;
}

// out[i] = factor · table[rows[i]], or with `adds` out[i] += the same.
void gather_rows(Index threads, const float* table, const Index* rows, float factor, Index count,
                 Index width, Index adds, float* out) {
#pragma omp parallel for num_threads(threads) if (count > 256)
  for (Index i = 0; i < count; i++) {
    prefetch(table + rows[std::min(i + 8, count - 1)] * width, width);
    const float* row = table + rows[i] * width;
    float* own = out + i * width;
    if (adds) add_row(own, row, factor, width);
    else across(width, [&](Index c, Index n) { store(own + c, load(row + c, n) * factor, n); });
  }
}

// table[rows[i]] += factor · values[i]
void add_rows(Index threads, float* table, const Index* rows, const float* values, float factor,
              Index count, Index width) {
#pragma omp parallel num_threads(threads) if (count > 256)
  RowOwner().add_rows(table, rows, values, factor, count, width);
}

// For distinct rows: s += mean(g²); w = kept·w - rate·g / (√s + ε).
void rowwise_adagrad(Index threads, float* table, float* squares, const Index* rows,
                     const float* gradients, Index count, Index width, float kept, float rate,
                     float eps) {
#pragma omp parallel for num_threads(threads) if (count > 256)
  for (Index i = 0; i < count; i++) {
    Index later = rows[std::min(i + 8, count - 1)];
    prefetch(table + later * width, width), prefetch(squares + later, 1);
    const float* gradient = gradients + i * width;
    float* row = table + rows[i] * width;
    squares[rows[i]] += dot(gradient, gradient, width) / width;
    float step = rate / (__builtin_sqrtf(squares[rows[i]]) + eps);
    across(width, [&](Index c, Index n) {
      store(row + c, load(row + c, n) * kept - load(gradient + c, n) * step, n);
    });
  }
}
}
