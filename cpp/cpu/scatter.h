#pragma once

#include "common/resample.h"
#include "cpu/pixels.h"

namespace fov::FOV_ISA {

// Adds the gradient of output n to its source image. With one thread for each source image, the
// order of the sums is fixed. point_at(y, x) is the point that an output pixel read.
template <class PointAt>
void scatter_image(const ResampleJob& job, int64_t n, int64_t source, PointAt point_at) {
  const Image<float> sums = job.input.image<float>(source);
  with_image(job.output, n, [&](auto gradient) {
    for (int y = 0; y < gradient.height; ++y) {
      for (int x = 0; x < gradient.width; ++x) {
        scatter(gradient, y, x, point_at(y, x), sums, [](float& sum, float term) { sum += term; });
      }
    }
  });
}

}  // namespace fov::FOV_ISA
