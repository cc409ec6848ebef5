// What R-Blur's two sets of kernels share.
#pragma once

#include "common/rblur.h"
#include "cuda/grid.h"

namespace fov::cuda {

struct alignas(16) Pixel {
  float colours[3], mean;
};

__device__ __forceinline__ bool covers(const Wedge& wedge, int y, int x, int margin) {
  return wedge.of_rows ? wedge.covers(y, x, margin) : wedge.covers(x, y, margin);
}

__device__ __forceinline__ float border_factors(Shape shape, int y, int x) {
  return border_factor(y, shape.height) * border_factor(x, shape.width);
}

// A batch goes through in parts: as many images as keep the scratch memory within the output's
// size, but enough to fill a GPU.
int64_t images_per_part(const RBlurJob& job, int64_t scratch_per_image);

template <bool kAdjoint>
void blur_by_taps(const RBlurJob& job);

template <bool kAdjoint>
void blur_by_cosine_sums(const RBlurJob& job);

}  // namespace fov::cuda
