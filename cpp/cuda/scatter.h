#pragma once

#include "common/resample.h"
#include "cuda/runtime.h"

namespace fov::cuda {

// The adjoint of add_sample. The order of atomic sums varies, so torch's deterministic mode takes
// the twins instead.
__device__ __forceinline__ void scatter(const float (&values)[kMaxChannels], float weight,
                                        Point point, const Image<float>& sums) {
  FOV_UNROLL
  for (int corner = 0; corner < 4; ++corner) {
    const Tap tap(point, sums, corner / 2, corner % 2);
    if (!tap.counts()) continue;
    FOV_UNROLL
    for (int c = 0; c < kMaxChannels; ++c) {
      if (c < sums.channels)
        atomicAdd(&sums.at(c, tap.y, tap.x), weight * tap.weight() * values[c]);
    }
  }
}

}  // namespace fov::cuda
