// The inputs of a `SequenceNetwork` that reads only ids, times and sessions, without gradients.
#include <cmath>

#include "vectors.h"

namespace event_inputs {

constexpr Index TIME_BUCKETS = 129;

// The network's tables, of rows of one width. All but the first two may be null.
struct Tables {
  const float *positions, *items, *as_input, *until, *since, *session_start;
};

// As in `GapEmbedding`.
inline Index gap_bucket(double seconds) {
  float scaled = std::log(float(std::fmax(seconds, 0) + 1)) / 0.301f;
  return Index(std::fmin(scaled, TIME_BUCKETS - 1));
}

}  // namespace event_inputs

// For the last lengths[h] events of each history h, end to end: their inputs x[T, width], their
// times, and the times of the events after them. `sessions` may be null.
extern "C" void embed_events(Index, const Index* offsets, const Index* lengths, Index count,
                             const Index* items, const double* times, const int32_t* sessions,
                             const double* as_of, const event_inputs::Tables* tables, Index width,
                             float* x, double* own_times, double* next_times) {
  float scale = std::sqrt(float(width));
  auto add = [&](const float* table, Index row, float factor) {
    if (!table) return;
    across(width, [&](Index c, Index n) {
      store(x + c, load(x + c, n) + factor * load(table + row * width + c, n), n);
    });
  };
  for (Index history = 0; history < count; history++) {
    Index end = offsets[history + 1], start = end - lengths[history];
    Index since = event_inputs::TIME_BUCKETS;
    for (Index event = start; event < end; event++, x += width) {
      double next = event + 1 < end ? times[event + 1] : as_of[history];
      Index until = event_inputs::gap_bucket(next - times[event]);
      std::copy_n(tables->positions + (event - start) * width, width, x);
      add(tables->until, until, 2);
      add(tables->since, since, 2);
      add(tables->items, items[event], scale);
      add(tables->as_input, items[event], scale);
      if (event == start || (sessions && sessions[event] != sessions[event - 1]))
        add(tables->session_start, 0, scale);
      since = until;
      *own_times++ = times[event];
      *next_times++ = next;
    }
  }
}
