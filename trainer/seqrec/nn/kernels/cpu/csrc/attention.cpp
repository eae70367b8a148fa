// Softmax attention between sequences that lie end to end. A thread takes one head of one sequence
// at a time. Weights have a row for each key and a lane for each query, so no sum crosses lanes.
#include "numbers.h"
#include "products.h"
#include "rows.h"

namespace attention {

struct Problem {
  Numbers queries, keys_values;  // [T, H, d] and [S, H, 2, d]
  const Index *query_ends, *key_ends;
  Index most_queries, most_keys, heads, width, causal;
  Dropout drop;  // Its draws are [B, H, most_keys, most_queries].
};

// A thread's scratch memory for one head of one sequence.
struct Head {
  const Problem& p;
  Matrix q, k, v, turned, weights, result;
  Index queries, keys, query_at, key_at, draw_at;
  float scale = 1 / __builtin_sqrtf(p.width);

  explicit Head(const Problem& p)
      : p(p),
        q(p.most_queries, p.width),
        k(p.most_keys, p.width),
        v(p.most_keys, p.width),
        turned(p.width, p.most_queries),
        weights(p.most_keys, p.most_queries),
        result(std::max(p.most_queries, p.most_keys), p.width) {}

  // Copies the head's rows into `to`.
  // `parts` is 1 for what is laid out like the queries, and 2 like the keys and values.
  void read(Matrix& to, Numbers from, Index at, Index rows, Index parts) const {
    for (Index row = 0; row < rows; row++, at += parts * p.heads * p.width) {
      float* cells = to[row];
      across(p.width, [&](Index c, Index n) { store(cells + c, from.read(at + c, n)); });
    }
  }

  // Writes left · right to the head's rows of `to`. `right` has `inner` rows.
  void write(Numbers to, Index at, Index rows, Index parts, Left left, Matrix& right, Index inner) {
    product(SET, from_row(result), left, from_row(right), rows, inner, p.width);
    for (Index row = 0; row < rows; row++, at += parts * p.heads * p.width) {
      const float* cells = result[row];
      across(p.width, [&](Index c, Index n) { to.write(at + c, load(cells + c), n); });
    }
  }

  // out[j, i] = of_keys[j] · of_queries[i]
  void pair_up(Matrix& out, Matrix& of_keys, Matrix& of_queries) {
    transpose(of_queries[0], of_queries.stride, queries, p.width, turned);
    product(SET, from_row(out), rows_of(of_keys), from_row(turned), keys, p.width, queries);
  }

  Floats dropped(Floats x, Index key, Index query) const {
    return p.drop(x, draw_at + key * p.most_queries + query);
  }

  // How many keys any of the LANES queries from `first` may see.
  Index seen_by(Index first) const { return p.causal ? std::min(keys, first + LANES) : keys; }

  // Loads q, k and v, and fills `weights` with softmax(q·k / √d), before dropout.
  void weigh(Index sequence, Index head) {
    Index first_query = sequence ? p.query_ends[sequence - 1] : 0;
    Index first_key = sequence ? p.key_ends[sequence - 1] : 0;
    queries = p.query_ends[sequence] - first_query, keys = p.key_ends[sequence] - first_key;
    query_at = (first_query * p.heads + head) * p.width;
    key_at = (first_key * p.heads + head) * 2 * p.width;
    draw_at = (sequence * p.heads + head) * p.most_keys * p.most_queries;
    read(q, p.queries, query_at, queries, 1);
    read(k, p.keys_values, key_at, keys, 2), read(v, p.keys_values, key_at + p.width, keys, 2);
    pair_up(weights, k, q);
    for (Index i = 0; i < queries; i += LANES) {
      Ints last_key = lane_numbers() + int32_t(p.causal ? i : keys);
      Floats largest = load(weights[0] + i), total{};
      Index seen = seen_by(i);
      for (Index j = 1; j < seen; j++)
        largest = last_key >= int32_t(j) ? larger(largest, load(weights[j] + i)) : largest;
      for (Index j = 0; j < seen; j++) {
        Floats share = power_of_two((load(weights[j] + i) - largest) * (scale * LOG2_E));
        share = last_key >= int32_t(j) ? share : Floats{};
        store(weights[j] + i, share), total += share;
      }
      Floats factor = 1.f / total;
      for (Index j = 0; j < seen; j++) store(weights[j] + i, load(weights[j] + i) * factor);
      for (Index j = seen; j < keys; j++) store(weights[j] + i, Floats{});
    }
  }

  void drop_weights() {
    for (Index j = 0; p.drop.draws && j < keys; j++)
      for (Index i = 0; i < queries; i += LANES)
        store(weights[j] + i, dropped(load(weights[j] + i), j, i));
  }

  // From the gradient of the dropped weights to that of the dot products.
  void through_softmax(Matrix& slopes) {
    for (Index i = 0; i < queries; i += LANES) {
      Floats mean{};
      for (Index j = 0; j < keys; j++) {
        Floats slope = dropped(load(slopes[j] + i), j, i);
        store(slopes[j] + i, slope), mean += slope * load(weights[j] + i);
      }
      for (Index j = 0; j < keys; j++)
        store(slopes[j] + i, (load(slopes[j] + i) - mean) * load(weights[j] + i) * scale);
    }
  }
};

}  // namespace attention

// With a null `d_q` this is the forward pass, and writes `attended`. Otherwise it is the backward
// pass, and reads the output's gradient from `attended`.
extern "C" void softmax_attention(Index threads, void* q, void* kv, Index is_bfloat16,
                                  const Index* query_ends, const Index* key_ends, Index sequences,
                                  Index most_queries, Index most_keys, Index heads, Index width,
                                  Index causal, const int16_t* draws, Index least, void* attended,
                                  void* d_q, void* d_kv) {
  auto typed = [=](void* cells) { return Numbers{cells, is_bfloat16}; };
  attention::Problem p{typed(q),  typed(kv), query_ends, key_ends, most_queries,
                       most_keys, heads,     width,      causal,   {draws, least}};
#pragma omp parallel num_threads(threads) if (sequences > 1)
  {
    attention::Head h(p);
    Matrix d_out = h.q, slopes = h.weights;
#pragma omp for schedule(dynamic, std::clamp<Index>(256 / (most_queries + 1), 1, 16))
    for (Index job = 0; job < sequences * heads; job++) {
      h.weigh(job / heads, job % heads);
      if (!d_q) {
        h.drop_weights();
        h.write(typed(attended), h.query_at, h.queries, 1, columns_of(h.weights), h.v, h.keys);
        continue;
      }
      h.read(d_out, typed(attended), h.query_at, h.queries, 1);
      h.pair_up(slopes, h.v, d_out);
      h.through_softmax(slopes);
      h.drop_weights();
      h.write(typed(d_q), h.query_at, h.queries, 1, columns_of(slopes), h.k, h.keys);
      h.write(typed(d_kv), h.key_at, h.keys, 2, rows_of(slopes), h.q, h.queries);
      h.write(typed(d_kv), h.key_at + width, h.keys, 2, rows_of(h.weights), d_out, h.queries);
    }
  }
}
