// A whole HSTU encoder without gradients or dropout, for its output at each sequence's last token.
//
// A thread takes one sequence through all the blocks, so its activations never leave the cache and
// its result does not depend on the rest of the batch. The final block computes one query.
#include "products.h"
#include "rows.h"

namespace hstu_inference {

constexpr Index QUERIES = 16, TIME_BUCKETS = 129;

// One block's parameters, as `HstuBlock` holds them.
struct Parameters {
  const float* uvqk;           // [D, 2·H·value_width + 2·H·query_width]
  const float* output_weight;  // [D, H·value_width]
  const float* output_bias;    // [D]
  const float* position_bias;  // [window]
  const float* time_bias;      // [TIME_BUCKETS], or null
};

struct Sizes {
  Index longest, width, heads, query_width, value_width;
  float norm_eps, gate_eps;

  Index queries() const { return heads * query_width; }
  Index values() const { return heads * value_width; }
};

// A matrix with a vector to spare in each row. A product for one head may run past the head's end,
// and rows a power of two apart would compete for a few sets of the cache.
inline Matrix roomy(Index rows, Index columns) { return Matrix(rows, columns + LANES); }

// One block's parameters, laid out for `product`.
struct Block {
  Matrix u, v, q, k, output;
  // The bias for distance i - j is at `longest - (i - j)`, so that a row's lie in the keys' order.
  Matrix by_distance;
  const float *output_bias, *time_bias;

  Block(const Parameters& given, const Sizes& s)
      : u(roomy(s.width, s.values())),
        v(roomy(s.width, s.values())),
        q(roomy(s.width, s.queries())),
        k(roomy(s.width, s.queries())),
        output(roomy(s.values(), s.width)),
        by_distance(roomy(1, s.longest + 1)),
        output_bias(given.output_bias),
        time_bias(given.time_bias) {
    const float* from = given.uvqk;
    for (Index row = 0; row < s.width; row++) {
      for (Matrix* part : {&u, &v, &q, &k}) {
        Index columns = part == &u || part == &v ? s.values() : s.queries();
        std::copy_n(from, columns, (*part)[row]);
        from += columns;
      }
      for (Index column = 0; column < s.values(); column++)
        output[column][row] = given.output_weight[row * s.values() + column];
    }
    for (Index i = 0; i < s.longest; i++) by_distance[0][s.longest - i] = given.position_bias[i];
  }
};

// One thread's activations. Rows past a sequence's end hold leftovers, which no other row reads.
struct Pass {
  const Sizes& s;
  Index padded = s.longest + QUERIES, length = 0;
  std::vector<double> times = std::vector<double>(padded);
  const double* next_times = nullptr;
  Matrix x = roomy(padded, s.width), normed = roomy(padded, s.width);
  Matrix v = roomy(padded, s.values()), k = roomy(padded, s.queries());
  Matrix k_transposed = roomy(round_up(s.queries(), 4), padded);
  // These hold one tile of queries.
  Matrix u = roomy(QUERIES, s.values()), q = roomy(QUERIES, s.queries());
  Matrix bias = roomy(QUERIES, padded), scores = roomy(QUERIES, padded);
  Matrix attended = roomy(QUERIES, s.values());

  void start(const float* inputs, const double* own_times, const double* own_next, Index tokens) {
    length = tokens;
    next_times = own_next;
    std::copy_n(own_times, length, times.data());
    for (Index i = 0; i < length; i++) std::copy_n(inputs + i * s.width, s.width, x[i]);
  }

  // Replaces the rows of x from `first` on with the block's output.
  void apply(Block& block, Index first) {
    for (Index i = 0; i < length; i++) {
      Moments moments(x[i], s.width, s.norm_eps);
      float *from = x[i], *to = normed[i];
      across(s.width, [&](Index c, Index) { store(to + c, moments.normed(load(from + c))); });
    }
    project(v, block.v, 0, length, s.values());
    project(k, block.k, 0, length, s.queries());
    transpose(k[0], k.stride, length, s.queries(), k_transposed);
    for (Index query = first; query < length; query += QUERIES) {
      Index count = std::min(QUERIES, length - query);
      project(u, block.u, query, count, s.values());
      project(q, block.q, query, count, s.queries());
      for (Index row = 0; row < count; row++) fill_bias(block, query + row, bias[row]);
      for (Index head = 0; head < s.heads; head++) attend(head, query, count);
      add_output(block, query, count);
    }
  }

  // out = SiLU(LN(x)·W), for `count` tokens from `first`.
  void project(Matrix& out, Matrix& weights, Index first, Index count, Index columns) {
    product(SET, from_row(out), rows_of(normed, first), from_row(weights), count, s.width, columns);
    for (Index i = 0; i < count; i += 2) {
      float *a = out[i], *b = out[i + 1];
      for (Index c = 0; c < columns; c += LANES) {
        // Two at once, so that neither waits for its own long chain of steps.
        Floats first_row = silu(load(a + c)).value, second_row = silu(load(b + c)).value;
        store(a + c, first_row);
        store(b + c, second_row);
      }
    }
  }

  // One query's position bias and time bias for each key up to its own. All heads share them.
  void fill_bias(Block& block, Index query, float* out) {
    using Doubles = double __attribute__((vector_size(8 * LANES)));
    const float *by_distance = block.by_distance[0] + s.longest - query, *by_time = block.time_bias;
    if (!by_time) return void(std::copy_n(by_distance, query + 1, out));
    // The buckets are those of `time_buckets`. They wait in `out` until they are looked up.
    for (Index j = 0; j <= query; j += LANES) {
      Doubles earlier;
      memcpy(&earlier, times.data() + j, sizeof earlier);
      Floats age = __builtin_convertvector(next_times[query] - earlier, Floats);
      Floats scaled = logarithm(larger(larger(age, -age), splat(1))) * (1 / 0.301f);
      store(out + j, smaller(scaled, splat(TIME_BUCKETS - 1)));
    }
#pragma GCC unroll 8
    for (Index j = 0; j <= query; j++) out[j] = by_distance[j] + by_time[int(out[j])];
  }

  // One head's columns of `attended`, for `count` queries from `first`.
  void attend(Index head, Index first, Index count) {
    Index keys = first + count;
    Left own_queries{q[0] + head * s.query_width, q.stride, 1};
    product(SET, from_row(scores), own_queries, from_row(k_transposed, head * s.query_width), count,
            s.query_width, keys);
    for (Index row = 0; row < count; row += 2) {
      for (Index j = 0; j < keys; j += LANES) {
        Floats a = weights(first, row, j), b = weights(first, row + 1, j);
        store(scores[row] + j, a);
        store(scores[row + 1] + j, b);
      }
    }
    Index column = head * s.value_width;
    product(SET, {attended[0] + column, attended.stride}, rows_of(scores),
            {v[0] + column, v.stride}, count, keys, s.value_width);
  }

  // LANES attention weights of the query `first + row`. They are zero for later keys.
  Floats weights(Index first, Index row, Index key) {
    Floats all = silu(load(scores[row] + key) + load(bias[row] + key)).value;
    return first_lanes(first + row + 1 - key) ? all : Floats{};
  }

  // x += Linear(U ⊙ LN(attended))
  void add_output(Block& block, Index first, Index count) {
    for (Index row = 0; row < count; row++) {
      float *gate = u[row], *own = attended[row], *out = x[first + row];
      Moments moments(own, s.values(), s.gate_eps);
      across(s.values(), [&](Index c, Index) {
        store(gate + c, load(gate + c) * moments.normed(load(own + c)));
      });
      across(s.width, [&](Index c, Index n) {
        store(out + c, load(out + c) + load(block.output_bias + c, n));
      });
    }
    product(ADD, from_row(x, first), rows_of(u), from_row(block.output), count, s.values(), s.width);
  }
};

}  // namespace hstu_inference

// From `inputs` [T, D] to `outputs` [count, D]. No sequence may be empty.
extern "C" void hstu_last(Index threads, const float* inputs, const double* times,
                          const double* next_times, const Index* ends, Index count,
                          const hstu_inference::Parameters* parameters, Index depth, Index longest,
                          Index width, Index heads, Index query_width, Index value_width,
                          float norm_eps, float gate_eps, float* outputs) {
  hstu_inference::Sizes sizes{longest, width, heads, query_width, value_width, norm_eps, gate_eps};
  std::vector<hstu_inference::Block> blocks;
  for (Index number = 0; number < depth; number++) blocks.emplace_back(parameters[number], sizes);
#pragma omp parallel num_threads(threads) if (count > 1)
  {
    hstu_inference::Pass pass{sizes};
#pragma omp for schedule(dynamic)
    for (Index sequence = 0; sequence < count; sequence++) {
      Index start = sequence ? ends[sequence - 1] : 0, length = ends[sequence] - start;
      pass.start(inputs + start * width, times + start, next_times + start, length);
      for (Index number = 0; number < depth; number++)
        pass.apply(blocks[number], number + 1 < depth ? 0 : length - 1);
      std::copy_n(pass.x[length - 1], width, outputs + sequence * width);
    }
  }
}
