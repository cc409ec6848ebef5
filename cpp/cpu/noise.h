#pragma once

#include "common/noise.h"
#include "cpu/pixels.h"

namespace fov::FOV_ISA {

// Reads `rows` of image n, adds its noise, and calls consume(y, x, count, colours) on each run.
template <class T, class Consume>
FOV_INLINE void read_noisy(Image<T> image, const Noise& noise, int64_t n, Span rows,
                           Consume consume) {
  const float deviation = noise.deviation;
  const uint64_t seed = deviation != 0 ? noise.seeds.at(n) : 0;
  for (int y = rows.begin; y < rows.end; ++y) {
    for (int x = 0; x < image.width; x += kLanes) {
      const int count = lesser(image.width - x, kLanes);
      Floats colours[3];
      load_pixels(image, y, x, count, colours);
      if (deviation != 0) {
        add_noise_to<Lanes>(colours, deviation, seed, y, bit_cast<Bits>(lane_indices() + x));
      }
      consume(y, x, count, colours);
    }
  }
}

}  // namespace fov::FOV_ISA
