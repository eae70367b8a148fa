// The time bucket of each pair of events, which all of an HSTU encoder's blocks share.
#include "hstu_attention.h"

// For each key j and query i ≥ j: min(128, ⌊ln(max(1, |next_i - time_j|)) / 0.301⌋). The rest of
// the tiles that those lie in gets some valid bucket.
extern "C" void time_buckets(Index threads, const double* times, const double* next_times,
                             const Index* ends, Index count, Index stride, uint8_t* buckets) {
  using Doubles = double __attribute__((vector_size(8 * LANES)));
#pragma omp parallel num_threads(threads) if (count > 1)
  {
    std::vector<double> own(stride);
    std::vector<int32_t> whole(stride);
#pragma omp for schedule(dynamic)
    for (Index sequence = 0; sequence < count; sequence++) {
      Index start = sequence ? ends[sequence - 1] : 0, length = ends[sequence] - start;
      std::copy_n(next_times + start, length, own.data());
      for (Index key = 0; key < length; key++) {
        for (Index i = key & -LANES; i < length; i += LANES) {
          Doubles later;
          memcpy(&later, own.data() + i, sizeof later);
          Floats age = __builtin_convertvector(later - times[start + key], Floats);
          Floats scaled = logarithm(larger(larger(age, -age), splat(1))) * (1 / 0.301f);
          Ints bucket =
              __builtin_convertvector(smaller(scaled, splat(hstu::TIME_BUCKETS - 1)), Ints);
          memcpy(whole.data() + i, &bucket, sizeof bucket);
        }
        uint8_t* __restrict row = buckets + (start + key) * stride;
        const int32_t* from = whole.data();
        for (Index i = key & -hstu::BUCKET_PADDING; i < length; i += hstu::BUCKET_PADDING)
          std::copy_n(from + i, hstu::BUCKET_PADDING, row + i);
      }
    }
  }
}
