// An HSTU block (Zhai et al. 2024) in one call each way: x + Linear(Dropout(U ⊙ LN(A·V))), where
// U, V, Q, K = SiLU(LN(x)·W).
//
// A thread takes one job at a time: the sequences that start in one stretch of `job_tokens`.
// It turns their rows into columns, so that no width needs padding and no sum crosses lanes.
#include "columns.h"
#include "hstu_attention.h"
#include "rows.h"

namespace hstu {

enum Part { U, V, Q, K };

// The sequences `first` to `end`, which have `tokens` tokens from `start`.
struct Job {
  Index number, first, end, start, tokens;

  Index columns() const { return round_up(tokens, LANES); }
};

// One call's inputs: `count` sequences of T tokens in all, D = `width`, and I = `inner`.
struct Block {
  const Index* ends;
  Index count, job_tokens, width, heads, inner;
  // Null where the caller makes the projections. Then the input is LN(x)·W, [T, 4·I], and the
  // output Dropout(U ⊙ LN(A·V)), [T, I].
  const float *uvqk, *output_weight, *output_bias;  // [D, 4·I], [D, I] and [D]
  Bias bias;
  float norm_eps, gate_eps;
  Dropout drop;
  const float* input;
  // [T + 16 · (jobs + 1), 5·I] For the backward pass: each job's projection and A·V. It may be
  // null.
  float* saved;

  Index start_of(Index sequence) const { return sequence ? ends[sequence - 1] : 0; }

  std::vector<Job> jobs() const {
    std::vector<Job> all;
    for (Index first = 0, end = 0; first < count; first = end) {
      Index start = start_of(first);
      while (end < count && start_of(end) / job_tokens == start / job_tokens) end++;
      Index tokens = start_of(end) - start;
      if (tokens) all.push_back({Index(all.size()), first, end, start, tokens});
    }
    // The longest first, so that the threads finish together.
    std::stable_sort(all.begin(), all.end(), [](auto& a, auto& b) { return a.tokens > b.tokens; });
    return all;
  }
};

// What a thread needs in both directions.
struct BlockWork {
  const Block& p;
  Index most_tokens;
  Index width = p.width, inner = p.inner, stride = odd_lines(most_tokens + LANES);
  Matrix normed{width, stride}, activated{4 * inner, stride}, attended{inner, stride};
  Matrix kept{inner, stride}, by_token{most_tokens, odd_lines(std::max(width, inner))};
  ColumnNorm input_norm{width, stride, p.norm_eps}, gate_norm{inner, stride, p.gate_eps};

  BlockWork(const Block& p, Index most_tokens) : p(p), most_tokens(most_tokens) {
    if (!p.drop.draws) std::fill_n(kept[0], inner * stride, 1.f);
  }

  static void read(const Job& job, const float* from, Index features, Matrix& to) {
    transpose(from + job.start * features, features, job.tokens, features, to);
  }

  static void write(const Job& job, Matrix& from, Index features, float* to) {
    transpose(from[0], from.stride, features, job.tokens, to + job.start * features, features);
  }

  // [5·I, the job's columns]
  float* saved(const Job& job) const {
    return p.saved + (round_up(job.start, LANES) + job.number * LANES) * 5 * inner;
  }

  // Fills `kept` with dropout's factors.
  void read_dropout(const Job& job) {
    Dropout drop = p.drop;
    if (!drop.draws) return;
    float* flat = by_token[0];
    for (Index i = 0; i < job.tokens * inner; i += LANES)
      store(flat + i, drop(splat(1), job.start * inner + i));
    transpose(flat, inner, job.tokens, inner, kept);
  }

  // Calls `visit(first row, first column, sequence)` for each head of each sequence, in order.
  template <class Visit>
  void for_heads(const Job& job, Visit visit) {
    for (Index sequence = job.first; sequence < job.end; sequence++)
      for (Index row = 0; row < inner; row += inner / p.heads)
        visit(row, p.start_of(sequence) - job.start, sequence);
  }

  Head head_in(Matrix& parts, Index row, Index column, Index sequence) const {
    auto part = [&](Part which) { return Rows{parts[which * inner + row] + column, stride}; };
    Index start = p.start_of(sequence);
    return {start, p.ends[sequence] - start, inner / p.heads, part(V), part(Q), part(K)};
  }
};

struct BlockForward : BlockWork {
  Attention attention{p.bias};
  Matrix x{width, stride}, uvqk_turned{p.uvqk ? 4 * inner : 0, width};

  BlockForward(const Block& p, Index most_tokens) : BlockWork(p, most_tokens) {
    if (p.uvqk) transpose(p.uvqk, 4 * inner, width, 4 * inner, uvqk_turned);
  }

  void run(const Job& job, float* out) {
    if (!p.uvqk) {
      read(job, p.input, 4 * inner, activated);
      attend_and_gate(job);
      return write(job, attended, inner, out);
    }
    Index columns = job.columns();
    read(job, p.input, width, x);
    input_norm.forward(x, normed, columns);
    product(SET, from_row(activated), rows_of(uvqk_turned), from_row(normed), 4 * inner, width,
            columns);
    attend_and_gate(job);
    const float* bias = p.output_bias;
    for_vectors(width, columns,
                [&](Index r, Index c) { store(x[r] + c, load(x[r] + c) + bias[r]); });
    product(ADD, from_row(x), {p.output_weight, inner, 1}, from_row(attended), width, inner,
            columns);
    write(job, x, width, out);
  }

  // From the projection in `activated` to Dropout(U ⊙ LN(A·V)) in `attended`.
  void attend_and_gate(const Job& job) {
    Index columns = job.columns();
    float* copy = p.saved ? saved(job) : nullptr;
    for_vectors(2 * inner, columns, [&](Index pair, Index c) {
      // Two at once, so that neither waits for its own long chain of steps.
      float *first = activated[2 * pair] + c, *second = first + stride;
      Floats a = load(first), b = load(second);
      if (copy) store(copy + 2 * pair * columns + c, a);
      if (copy) store(copy + (2 * pair + 1) * columns + c, b);
      store(first, silu(a).value), store(second, silu(b).value);
    });
    for_heads(job, [&](Index row, Index column, Index sequence) {
      attention.forward(head_in(activated, row, column, sequence),
                        {attended[row] + column, stride});
    });
    for (Index r = 0; copy && r < inner; r++)
      std::copy_n(attended[r], columns, copy + (4 * inner + r) * columns);
    gate_norm.forward(attended, attended, columns);
    read_dropout(job);
    for_vectors(inner, columns, [&](Index r, Index c) {
      store(attended[r] + c, load(attended[r] + c) * load(activated[r] + c) * load(kept[r] + c));
    });
  }
};

// Where the weights' gradients lie in one flat array. Those of the projections come first, as a
// matrix whose rows are padded: 4·I for the transposed W, I for the transposed output weight and
// one for its bias. The time bias and the position bias follow.
struct GradientLayout {
  Index inner, stride;

  Rows uvqk(float* flat) const { return {flat, stride}; }
  Rows output(float* flat) const { return {flat + 4 * inner * stride, stride}; }
  float* time_bias(float* flat) const { return flat + (5 * inner + 1) * stride; }
  float* position_bias(float* flat) const { return time_bias(flat) + TIME_BUCKETS; }
};

struct BlockBackward : BlockWork {
  AttentionGradients attention{p.bias};
  Matrix slopes{std::max(4 * inner, width), stride}, d_parts{4 * inner, stride};
  Matrix d_attended{inner, stride};
  Matrix d_y{width, stride}, output_turned{p.uvqk ? inner : 0, width};
  // Its last row holds ones, so that the output's bias gets its gradient in the weight's product.
  Matrix gated{inner + 1, stride};

  BlockBackward(const Block& p, Index most_tokens) : BlockWork(p, most_tokens) {
    if (p.uvqk) transpose(p.output_weight, inner, width, inner, output_turned);
    std::fill_n(gated[inner], stride, 1.f);
  }

  void run(const Job& job, const float* d_out, float* d_input, GradientLayout layout, float* sums) {
    Index columns = job.columns();
    if (p.uvqk) {
      read(job, d_out, width, d_y);
      product(SET, from_row(d_attended), rows_of(output_turned), from_row(d_y), inner, width,
              columns);
    } else {
      read(job, d_out, inner, d_attended);
    }
    through_gate_and_attention(job);
    attention.take_bias_gradients(layout.position_bias(sums), layout.time_bias(sums));
    if (!p.uvqk) return write(job, d_parts, 4 * inner, d_input);
    weight_gradient(job, gated, inner + 1, d_y, layout.output(sums));
    read(job, p.input, width, normed);
    input_norm.forward(normed, normed, columns);
    weight_gradient(job, d_parts, 4 * inner, normed, layout.uvqk(sums));
    // The slopes are spent, so their room is free.
    Matrix& d_x = slopes;
    product(SET, from_row(d_x), {p.uvqk, 4 * inner, 1}, from_row(d_parts), width, 4 * inner,
            columns);
    input_norm.backward(normed, d_x, columns);
    for_vectors(width, columns,
                [&](Index r, Index c) { store(d_x[r] + c, load(d_x[r] + c) + load(d_y[r] + c)); });
    write(job, d_x, width, d_input);
  }

  // out[rows, D] = left · rightᵀ, summed over the job's tokens.
  void weight_gradient(const Job& job, Matrix& left, Index rows, Matrix& right, Rows out) {
    transpose(right[0], stride, width, job.tokens, by_token);
    product(SET, out, rows_of(left), from_row(by_token), rows, job.tokens, width);
  }

  // From the gradient of the gate's result in `d_attended` to the projection's in `d_parts`. It
  // computes that result again, in `gated`.
  void through_gate_and_attention(const Job& job) {
    Index columns = job.columns();
    const float* projected = saved(job);
    for_vectors(2 * inner, columns, [&](Index pair, Index c) {
      Index r = 2 * pair;
      const float* first = projected + r * columns + c;
      Silu a = silu(load(first)), b = silu(load(first + columns));
      store(activated[r] + c, a.value), store(activated[r + 1] + c, b.value);
      store(slopes[r] + c, a.slope), store(slopes[r + 1] + c, b.slope);
    });
    for (Index r = 0; r < inner; r++)
      std::copy_n(projected + (4 * inner + r) * columns, columns, attended[r]);
    gate_norm.forward(attended, attended, columns);
    read_dropout(job);
    for_vectors(inner, columns, [&](Index r, Index c) {
      Floats keep = load(kept[r] + c), u = load(activated[r] + c), norm = load(attended[r] + c);
      Floats d = load(d_attended[r] + c) * keep;
      store(gated[r] + c, u * norm * keep);
      store(d_parts[r] + c, d * norm), store(d_attended[r] + c, d * u);
    });
    gate_norm.backward(attended, d_attended, columns);
    for_heads(job, [&](Index row, Index column, Index sequence) {
      attention.backward(head_in(activated, row, column, sequence),
                         {d_attended[row] + column, stride},
                         head_in(d_parts, row, column, sequence));
    });
    for_vectors(4 * inner, columns, [&](Index r, Index c) {
      store(d_parts[r] + c, load(d_parts[r] + c) * load(slopes[r] + c));
    });
  }
};

}  // namespace hstu

// With a null `d_out` this is the forward pass, and writes `out`. Otherwise it is the backward
// pass, and `out` gets the input's gradient. The weights' get a row of `sums` for each job, so that
// no sum depends on the threads, and their totals end in the first row.
extern "C" void hstu_block(Index threads, const Index* ends, Index count, Index longest,
                           Index job_tokens, Index width, Index heads, Index inner,
                           const uint8_t* buckets, float norm_eps, float gate_eps,
                           const int16_t* draws, Index least, const float* input,
                           const float* position_bias, const float* time_bias, const float* uvqk,
                           const float* output_weight, const float* output_bias, float* saved,
                           float* out, const float* d_out, float* sums, Index sums_stride,
                           Index sums_size) {
  using namespace hstu;
  Bias bias{position_bias, time_bias, buckets, longest};
  Block p{ends,        count, job_tokens, width,    heads,          inner, uvqk, output_weight,
          output_bias, bias,  norm_eps,   gate_eps, {draws, least}, input, saved};
  GradientLayout layout{inner, sums_stride};
  std::vector<Job> jobs = p.jobs();
  Index job_count = jobs.size();
  if (!job_count) return;
#pragma omp parallel num_threads(threads) if (job_count > 1)
  if (!d_out) {
    BlockForward work(p, jobs[0].tokens);
#pragma omp for schedule(dynamic) nowait
    for (Index n = 0; n < job_count; n++) work.run(jobs[n], out);
  } else {
    BlockBackward work(p, jobs[0].tokens);
#pragma omp for schedule(dynamic)
    for (Index n = 0; n < job_count; n++)
      work.run(jobs[n], d_out, out, layout, sums + n * sums_size);
    constexpr Index PIECE = 1024;
#pragma omp for nowait
    for (Index at = 0; at < sums_size; at += PIECE)
      for (Index n = 1; n < job_count; n++)
        add_row(sums + at, sums + n * sums_size + at, 1, std::min(PIECE, sums_size - at));
  }
}
