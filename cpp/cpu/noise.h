#pragma once

#include "common/noise.h"
#include "cpu/pixels.h"

namespace fov::FOV_ISA {

// Two vectors as one. A draw is a long chain of dependent steps, and the compiler then interleaves
// two chains.
struct DoubleLanes {
  typedef float Floats __attribute__((vector_size(8 * kLanes)));
  typedef int32_t Ints __attribute__((vector_size(8 * kLanes)));
  typedef uint32_t Bits __attribute__((vector_size(8 * kLanes)));

  static FOV_INLINE Floats to_floats(const Ints& values) {
    return __builtin_convertvector(values, Floats);
  }

  static FOV_INLINE Floats sqrt(Floats values) {
    FOV_ISA::Floats halves[2];
    memcpy(halves, &values, sizeof values);
    for (auto& half : halves) half = Lanes::sqrt(half);
    memcpy(&values, halves, sizeof values);
    return values;
  }
};

// Writes the colours of `rows` of image n, with its noise, to `output`.
template <class In, class Out>
__attribute__((noinline)) void write_noisy(const Image<In> input, const Noise& noise, int64_t n,
                                           Span rows, const Image<Out> output) {
  const float deviation = noise.deviation;
  const uint64_t seed = noise.seeds.at(n);
  DoubleLanes::Bits lanes;
  for (int i = 0; i < 2 * kLanes; ++i) lanes[i] = i;
  with_known_layout(input, output, [&](const auto source, const auto target) FOV_ALWAYS {
    for (int y = rows.begin; y < rows.end; ++y) {
      for (int left = 0; left < source.width; left += 2 * kLanes) {
        DoubleLanes::Floats normals[4];
        draw_normals<DoubleLanes>(seed, y, lanes + static_cast<uint32_t>(left), normals);
        Floats halves[4][2];
        memcpy(halves, normals, sizeof halves);
        FOV_UNROLL
        for (int half = 0; half < 2; ++half) {
          const int x = left + half * kLanes, count = lesser(source.width - x, kLanes);
          if (count <= 0) break;
          Floats colours[3];
          load_pixels(source, y, x, count, colours);
          FOV_UNROLL
          for (int c = 0; c < 3; ++c) colours[c] += deviation * halves[c][half];
          store_pixels(target, y, x, count, colours);
        }
      }
    }
  });
}

}  // namespace fov::FOV_ISA
