// Plain loops over bytes, which the compiler vectorises for each instruction set.
#include "common/augment.h"

#include <algorithm>
#include <vector>

#ifdef __AVX2__
#include <immintrin.h>
#endif

#include "cpu/simd.h"
#include "cpu/threads.h"

namespace fov::FOV_ISA {
namespace {

using Source = const uint8_t* __restrict;
using Target = uint8_t* __restrict;

constexpr int kRun = 16;

// Whether these sources are neighbours in the image, as most are in a shift or a shear.
FOV_INLINE bool is_run(const int32_t* sources, int64_t pixels) {
  const uint32_t first = sources[0];
  if (first + int64_t{kRun} > pixels || sources[kRun - 1] - first != kRun - 1) return false;
  uint32_t gaps = 0;
  for (int i = 0; i < kRun; ++i) gaps |= sources[i] - first - i;
  return gaps == 0;
}

void warp(Source input, Target output, const int32_t* sources, int64_t pixels) {
  std::fill_n(output, 3 * pixels, 0);
  for (int64_t begin = 0; begin < pixels; begin += kRun) {
    if (begin + kRun <= pixels && is_run(sources + begin, pixels)) {
      for (int c = 0; c < 3; ++c) {
        memcpy(output + c * pixels + begin, input + c * pixels + sources[begin], kRun);
      }
      continue;
    }
    for (int64_t i = begin; i < lesser(begin + kRun, pixels); ++i) {
      const uint32_t source = sources[i];
      if (source >= pixels) continue;
      for (int c = 0; c < 3; ++c) output[c * pixels + i] = input[c * pixels + source];
    }
  }
}

void look_up(const uint8_t* table, Source input, Target output, int64_t count) {
  int64_t i = 0;
#ifdef __AVX2__
  // A byte shuffle looks up sixteen entries, and gives 0 where its index has the top bit.
  for (; i + 32 <= count; i += 32) {
    __m256i levels = load<__m256i>(input + i), found = {};
    FOV_UNROLL
    for (int part = 0; part < kByteLevels; part += 16) {
      const __m256i entries = _mm256_broadcastsi128_si256(load<__m128i>(table + part));
      found |= _mm256_shuffle_epi8(entries, _mm256_adds_epu8(levels, _mm256_set1_epi8(0x70)));
      levels = _mm256_sub_epi8(levels, _mm256_set1_epi8(16));
    }
    store(output + i, found);
  }
#endif
  for (; i < count; ++i) output[i] = table[input[i]];
}

void change_colour(Source input, Target red, Target green, Target blue, int64_t pixels,
                   int32_t factor) {
  for (int64_t i = 0; i < pixels; ++i) {
    const int32_t grey = grey_level(input[i], input[pixels + i], input[2 * pixels + i]);
    red[i] = blend_level(input[i], grey, factor);
    green[i] = blend_level(input[pixels + i], grey, factor);
    blue[i] = blend_level(input[2 * pixels + i], grey, factor);
  }
}

void sharpen(Source input, Target output, int height, int width, int32_t factor) {
  const int64_t pixels = int64_t{height} * width;
  // One long loop vectorises best. It spoils the sides, which are then put back with the rest.
  for (int64_t i = width + 1; i < pixels - width - 1; ++i) {
    output[i] = sharpened(input + i, width, factor);
  }
  for (int64_t i = 0; i < pixels; i += width) {
    output[i] = input[i];
    output[i + width - 1] = input[i + width - 1];
  }
  std::copy_n(input, width, output);
  std::copy_n(input + pixels - width, width, output + pixels - width);
}

int64_t sum_of_greys(Source input, int64_t pixels) {
  int64_t sum = 0;
  for (int64_t i = 0; i < pixels; ++i) {
    sum += grey_level(input[i], input[pixels + i], input[2 * pixels + i]);
  }
  return sum;
}

void map_levels(AugmentStep step, Source input, Target output, int64_t pixels) {
  uint32_t counts[3][kByteLevels] = {};
  if (step.needs_histogram()) {
    // With the channels in turn, a run of one level does not wait on its own count.
    for (int64_t i = 0; i < pixels; ++i) {
      for (int c = 0; c < 3; ++c) ++counts[c][input[c * pixels + i]];
    }
  }
  const int64_t grey_sum = step.operation == Operation::kContrast ? sum_of_greys(input, pixels) : 0;
  for (int c = 0; c < 3; ++c, input += pixels, output += pixels) {
    uint8_t table[kByteLevels];
    fill_level_table(step, counts[c], grey_sum, pixels, table);
    look_up(table, input, output, pixels);
  }
}

void take_step(const AugmentJob& job, AugmentStep step, const uint8_t* input, uint8_t* output) {
  const int64_t pixels = job.pixels();
  switch (step.operation) {
    case Operation::kIdentity:
      std::copy_n(input, 3 * pixels, output);
      return;
    case Operation::kWarp:
      return warp(input, output, job.warp(step), pixels);
    case Operation::kColour:
      return change_colour(input, output, output + pixels, output + 2 * pixels, pixels,
                           step.factor());
    case Operation::kSharpness:
      for (int c = 0; c < 3; ++c) {
        sharpen(input + c * pixels, output + c * pixels, job.height, job.width, step.factor());
      }
      return;
    default:
      return map_levels(step, input, output, pixels);
  }
}

}  // namespace

void augment(const AugmentJob& job) {
  const int64_t bytes = int64_t{3} * job.pixels();
  run_tasks(job.count, threads_for(job.count * bytes, 1 << 18), [&] {
    return [&, between = std::vector<uint8_t>(bytes)](int64_t n) mutable {
      take_step(job, job.step(n, 0), job.input + n * bytes, between.data());
      take_step(job, job.step(n, 1), between.data(), job.output + n * bytes);
    };
  });
}

}  // namespace fov::FOV_ISA
