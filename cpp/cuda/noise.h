#pragma once

#include "common/noise.h"
#include "cuda/grid.h"

namespace fov::cuda {

// The output is float32 whatever the input, and may leave out alpha.
void add_noise_as_float(const Part<NoiseJob>& part);

}  // namespace fov::cuda
