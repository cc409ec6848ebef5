#pragma once

#include "common/noise.h"
#include "cpu/pixels.h"

namespace fov::FOV_ISA {

// Writes the colours of `rows` of image n, with its noise, to `output`.
template <class In, class Out>
void write_noisy(Image<In> input, const Noise& noise, int64_t n, Span rows, Image<Out> output) {
  const float deviation = noise.deviation;
  const uint64_t seed = noise.seeds.at(n);
  map_colours(input, output, rows, [deviation, seed](int y, int x, Floats(&colours)[3]) {
    add_noise_to<Lanes>(colours, deviation, seed, y, bit_cast<Bits>(lane_indices() + x));
  });
}

}  // namespace fov::FOV_ISA
