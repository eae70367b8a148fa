// The columns with the largest values in each row of a table, found without a sort or a heap.
#include <functional>

#include "vectors.h"

namespace selection {

// The value that follows the `count` largest. It reorders them.
template <class Number>
Number runner_up(Number* values, Index size, Index count) {
  std::nth_element(values, values + count, values + size, std::greater<Number>());
  return values[count];
}

// Column c is in the group c % groups. A row's runner-up is no less than that of its groups' maxima,
// so only the groups above that are read again, and they leave few more than `count` columns.
template <class Number>
void largest(Index threads, const Number* table, const uint8_t* is_open, Index rows, Index width,
             Index stride, Index count, Number least, Index* out) {
  Index groups = round_up(std::max(3 * count + 1, width / 64), 32);
#pragma omp parallel num_threads(threads) if (rows * width > 1 << 18)
  {
    std::vector<Number> maxima(groups), values(std::max(groups, width));
    std::vector<Index> leading(groups), columns(width + 1);
#pragma omp for schedule(dynamic)
    for (Index row = 0; row < rows; row++) {
      const Number* cells = table + row * width;
      const uint8_t* open = is_open + row * stride;
      Number* highest = maxima.data();
      std::fill_n(highest, groups, least);
      for (Index start = 0; start < width; start += groups) {
        Index size = std::min(groups, width - start);
#pragma omp simd
        for (Index group = 0; group < size; group++) {
          Number value = cells[start + group], before = highest[group];
          highest[group] = (open[start + group] != 0) & (value > before) ? value : before;
        }
      }
      std::copy_n(highest, groups, values.data());
      Number limit = runner_up(values.data(), groups, count);
      Index above = 0, found = 0;
      for (Index group = 0; group < groups; group++) {
        leading[above] = group;
        above += highest[group] > limit;
      }
      for (Index start = 0; start < width; start += groups) {
        for (Index at = 0; at < above && start + leading[at] < width; at++) {
          Index column = start + leading[at];
          columns[found] = column;
          found += (open[column] != 0) & (cells[column] > limit);
        }
      }
      if (found > count) {
        for (Index at = 0; at < found; at++) values[at] = cells[columns[at]];
        limit = runner_up(values.data(), found, count);
      }
      Index* own = out + row * count;
      for (Index at = 0; at < found; at++)
        if (cells[columns[at]] > limit) *own++ = row * stride + columns[at];
      std::fill(own, out + (row + 1) * count, -1);
    }
  }
}

}  // namespace selection

// out[rows, count] = each row's chosen cells as indices of is_open[rows, stride], and then -1.
extern "C" void largest_in_rows(Index threads, const void* table, Index is_float64,
                                const uint8_t* is_open, Index rows, Index width, Index stride,
                                Index count, float least, Index* out) {
  auto run = [&](auto zero) {
    using Number = decltype(zero);
    selection::largest(threads, static_cast<const Number*>(table), is_open, rows, width, stride,
                       count, Number(least), out);
  };
  is_float64 ? run(0.0) : run(0.f);
}
