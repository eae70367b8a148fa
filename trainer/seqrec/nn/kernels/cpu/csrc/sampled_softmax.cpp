// The sampled softmax and its gradients in one call: from rows of the item table, through their
// norms and the logits, back to those rows.
//
// Each distinct row is normalised once. Then a thread takes one group of targets at a time, for
// the losses and the queries' gradients. Last, each thread sums the gradients of its own rows.
#include <utility>

#include "products.h"
#include "rows.h"

namespace {

constexpr float MASKED = -1e30f, LEAST_SQUARES = 1e-12f;

// Rows gathered from a table, L2-normalised if `unit`, and multiplied by `scale`.
struct Gathered {
  const float* table;
  const Index* rows;
  Index width;
  bool unit;
  float scale;
  Rows vectors;    // padded with zeros to whole vectors
  float* squares;  // each row's squared length in the table

  float* operator[](Index i) const { return vectors.cells + i * vectors.stride; }

  float factor(Index i) const {
    return unit ? scale / __builtin_sqrtf(std::max(squares[i], LEAST_SQUARES)) : scale;
  }

  void gather(Index first, Index end) const {
    // In separate passes, so that no row waits for the sum and the root of the one before.
    for (Index i = first; i < end; i++) {
      prefetch(table + rows[std::min(i + 8, end - 1)] * width, width);
      const float* row = table + rows[i] * width;
      squares[i] = dot(row, row, width);
    }
    for (Index i = first; i < end; i++) {
      const float* row = table + rows[i] * width;
      float *vector = (*this)[i], own = factor(i);
      across(width, [&](Index c, Index n) { store(vector + c, load(row + c, n) * own); });
    }
  }

  // From a vector's gradient to its row's. Normalising removes the radial part.
  void backward(Index i, const float* gradient, float* out) const {
    const float* vector = (*this)[i];
    bool has_length = unit && squares[i] >= LEAST_SQUARES;
    float radial = has_length ? dot(gradient, vector, width) / (scale * scale) : 0, own = factor(i);
    across(width, [&](Index c, Index n) {
      store(out + c, (load(gradient + c, n) - load(vector + c) * radial) * own, n);
    });
  }
};

inline void copy_vectors(float* to, const float* from, Index width) {
  for (Index c = 0; c < width; c += LANES) {
    store(to + c, load(from + c));
    // Keeps the compiler from making this a call of memcpy, which is slow for so few bytes.
    asm("");
  }
}

// Sets the excluded logits to MASKED.
// `logits` has a row for each negative and a column for each target.
void mask_out(Rows logits, const uint8_t* excluded, Index targets, Index negatives) {
  for (Index target = 0; target < targets; target++, excluded += negatives) {
    float* column = logits.cells + target;
    Index first = 0;
    for (; first + 32 <= negatives; first += 32) {
      __m256i flags = _mm256_slli_epi16(load<__m256i>(excluded + first), 7);
      for (uint32_t bits = _mm256_movemask_epi8(flags); bits; bits &= bits - 1)
        column[(first + __builtin_ctz(bits)) * logits.stride] = MASKED;
    }
    for (; first < negatives; first++)
      if (excluded[first]) column[first * logits.stride] = MASKED;
  }
}

// For LANES targets: turns their logits into the weighted loss's gradients. Returns the losses.
Floats softmax_slopes(Rows logits, Index column, Index negatives, float* positives,
                      Floats weights) {
  float* cells = logits.cells + column;
  Floats positive = load(positives + column), largest = positive, others{};
  for (Index n = 0; n < negatives; n++) largest = larger(largest, load(cells + n * logits.stride));
  for (Index n = 0; n < negatives; n++) {
    Floats logit = load(cells + n * logits.stride);
    Floats share = logit == MASKED ? Floats{} : exponential(logit - largest);
    store(cells + n * logits.stride, share), others += share;
  }
  Floats total = others + exponential(positive - largest), factor = weights / total;
  for (Index n = 0; n < negatives; n++)
    store(cells + n * logits.stride, load(cells + n * logits.stride) * factor);
  store(positives + column, -others * factor);
  // `total - total` carries a NaN past the logarithm, which works on bits.
  return logarithm(total) + (largest - positive) + (total - total);
}

// P = `count` targets lie in G = `groups` of S = `size`, and each group shares R = `drawn`
// negatives. `slots` and `log_q` have the targets' and then the negatives'.
struct SoftmaxGroups {
  Gathered queries, keys;
  const Index* slots;  // [P + G·R] indices of `keys`
  const float *log_q, *weights;
  const uint8_t* excluded;  // [G, S, R]
  Index count, groups, size, drawn, width;
  Rows slopes;  // [G, R + 1, S] the gradients of the negatives' logits, and of the targets'

  Index filled(Index group) const { return std::clamp<Index>(count - group * size, 0, size); }
  Index first_negative(Index group) const { return count + group * drawn; }
  float* slopes_of(Index group, Index draw) const {
    return slopes.cells + (group * (drawn + 1) + draw) * slopes.stride;
  }
};

// A thread's work on groups.
struct SoftmaxWork {
  const SoftmaxGroups& p;
  Matrix negatives{p.drawn, odd_lines(p.width)}, d_queries{p.size, p.width};
  Matrix turned{p.width, odd_lines(p.size)}, own_slopes{p.drawn, p.size};
  RowOwner owner;

  // Writes the group's losses and slopes, and the gradients of its targets' states.
  void score(Index group, float* losses, float* d_states) {
    Index first = group * p.size, filled = p.filled(group), drawn = p.drawn, width = p.width;
    const Index* slots = p.slots + p.first_negative(group);
    Rows logits{p.slopes_of(group, 0), p.slopes.stride};
    float* positives = p.slopes_of(group, drawn);
    p.queries.gather(first, first + filled);
    for (Index n = 0; n < drawn; n++) {
      prefetch(p.keys[slots[std::min(n + 8, drawn - 1)]], width);
      copy_vectors(negatives[n], p.keys[slots[n]], width);
    }
    std::fill_n(positives, p.slopes.stride, 0.f);
    for (Index i = first; i < first + filled; i++)
      positives[i - first] =
          dot(p.queries[i], p.keys[p.slots[i]], width) - (p.log_q ? p.log_q[i] : 0);
    for (Index n = 0; p.log_q && n < drawn; n++)
      for (Index i = 0; i < filled; i += LANES)
        store(p.slopes_of(group, n) + i, splat(-p.log_q[p.first_negative(group) + n]));
    transpose(p.queries[first], p.queries.vectors.stride, filled, width, turned);
    product(p.log_q ? ADD : SET, logits, rows_of(negatives), from_row(turned), drawn, width,
            filled);
    mask_out(logits, p.excluded + first * drawn, filled, drawn);
    for (Index i = 0; i < filled; i += LANES) {
      Floats weights = load(p.weights + first + i, filled - i);
      store(losses + first + i, softmax_slopes(logits, i, drawn, positives, weights), filled - i);
    }
    product(SET, from_row(d_queries), columns_of(logits), from_row(negatives), filled, drawn,
            width);
    for (Index i = 0; i < filled; i++)
      add_row(d_queries[i], p.keys[p.slots[first + i]], positives[i], round_up(width, LANES));
    for (Index i = 0; i < filled; i++)
      p.queries.backward(first + i, d_queries[i], d_states + (first + i) * width);
  }

  // Adds the group's share to the gradients of this thread's keys.
  void add_to_keys(Index group, float* d_keys) {
    Index first = group * p.size, filled = p.filled(group), width = p.width;
    const Index* slots = p.slots + p.first_negative(group);
    Index owned = owner.select(slots, p.drawn);
    for (Index n = 0; n < owned; n++)
      copy_vectors(own_slopes[n], p.slopes_of(group, owner.own[n]), filled);
    product(SET, from_row(negatives), rows_of(own_slopes),
            {p.queries[first], p.queries.vectors.stride}, owned, filled, width);
    for (Index n = 0; n < owned; n++) {
      prefetch(d_keys + slots[owner.own[std::min(n + 8, owned - 1)]] * width, width);
      add_row(d_keys + slots[owner.own[n]] * width, negatives[n], 1, width);
    }
    owned = owner.select(p.slots + first, filled);
    for (Index n = 0; n < owned; n++) {
      Index i = owner.own[n];
      add_row(d_keys + p.slots[first + i] * width, p.queries[first + i],
              p.slopes_of(group, p.drawn)[i], width);
    }
  }
};

}  // namespace

extern "C" {

// `rows` are the table's `distinct` rows that `slots` index, and `d_keys` gets their gradients.
// `d_states` starts at zero. With W and S the width and `size` rounded up to 16, `scratch` has room
// for (2·count + distinct)·(W + 1) + groups·(drawn + 1)·S floats.
void sampled_softmax(Index threads, const float* states, const Index* positions, Index unit_states,
                     float scale, const float* table, Index unit_keys, Index width,
                     const Index* rows, Index distinct, const Index* slots, const float* weights,
                     Index count, const uint8_t* excluded, Index groups, Index size, Index drawn,
                     const float* log_q, float* scratch, float* losses, float* d_states,
                     float* d_keys) {
  auto take = [&](Index floats) { return std::exchange(scratch, scratch + floats); };
  auto take_rows = [&](Index height, Index columns) {
    return Rows{take(height * round_up(columns, LANES)), round_up(columns, LANES)};
  };
  Rows query_vectors = take_rows(count, width), key_vectors = take_rows(distinct, width);
  Rows slopes = take_rows(groups * (drawn + 1), size);
  float* d_of_targets = take(count * width);
  Gathered queries{states, positions, width, bool(unit_states), scale, query_vectors, take(count)};
  Gathered keys{table, rows, width, bool(unit_keys), 1, key_vectors, take(distinct)};
  SoftmaxGroups p{queries, keys,   slots, log_q, weights, excluded,
                  count,   groups, size,  drawn, width,   slopes};
  constexpr Index RUN = 64;
#pragma omp parallel num_threads(threads) if (groups > 1)
  {
    SoftmaxWork work{p};
#pragma omp for schedule(dynamic, 2)
    for (Index first = 0; first < distinct; first += RUN)
      keys.gather(first, std::min(first + RUN, distinct));
#pragma omp for schedule(dynamic, 2)
    for (Index group = 0; group < groups; group++) work.score(group, losses, d_of_targets);
    for (Index i = 0; i < distinct; i++)
      if (work.owner.owns(i)) std::fill_n(d_keys + i * width, width, 0.f);
    for (Index group = 0; group < groups; group++) work.add_to_keys(group, d_keys);
    for (Index i = 0; unit_keys && i < distinct; i++)
      if (work.owner.owns(i)) keys.backward(i, d_keys + i * width, d_keys + i * width);
    work.owner.add_rows(d_states, positions, d_of_targets, 1, count, width);
  }
}

// Fills `excluded` [groups, size, drawn] with whether each negative is its target. Padding repeats
// the first targets.
void exclude_targets(Index threads, const Index* targets, Index count, const Index* negatives,
                     Index groups, Index size, Index drawn, uint8_t* excluded) {
#pragma omp parallel num_threads(threads) if (groups > 16)
  {
    // 32-bit comparisons are twice as fast.
    std::vector<int32_t> own(drawn);
#pragma omp for
    for (Index group = 0; group < groups; group++) {
      std::copy_n(negatives + group * drawn, drawn, own.data());
      for (Index i = group * size; i < (group + 1) * size; i++) {
        uint8_t* __restrict flags = excluded + i * drawn;
        const int32_t *rows = own.data(), target = targets[i < count ? i : i % count];
        for (Index r = 0, end = drawn; r < end; r++) flags[r] = rows[r] == target;
      }
    }
  }
}

// Excludes each negative that a target's user has seen at or before position `places[target]`.
// `order` lists the targets by their history, and `order_ends` says where each history's end.
// `items` and `negatives` are numbers below `distinct`.
void exclude_seen(Index threads, const Index* items, const Index* offsets, Index histories,
                  Index distinct, const Index* order, const Index* order_ends, const Index* places,
                  const Index* negatives, Index size, Index drawn, uint8_t* excluded) {
#pragma omp parallel num_threads(threads) if (histories > 1)
  {
    std::vector<int32_t> first_places(distinct, INT32_MAX);
    int32_t* first_place = first_places.data();
#pragma omp for schedule(dynamic)
    for (Index history = 0; history < histories; history++) {
      const Index* seen = items + offsets[history];
      Index length = offsets[history + 1] - offsets[history];
      for (Index place = length - 1; place >= 0; place--) first_place[seen[place]] = place;
      for (Index n = history ? order_ends[history - 1] : 0; n < order_ends[history]; n++) {
        Index target = order[n];
        const Index* rows = negatives + target / size * drawn;
        uint8_t* __restrict flags = excluded + target * drawn;
        int32_t place = places[target];
#pragma GCC unroll 8
        for (Index r = 0, end = drawn; r < end; r++) flags[r] |= first_place[rows[r]] <= place;
      }
      for (Index place = 0; place < length; place++) first_place[seen[place]] = INT32_MAX;
    }
  }
}
}
