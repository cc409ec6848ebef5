#pragma once

#include "common/noise.h"
#include "cuda/grid.h"

namespace fov::cuda {

// The output may be float32 where the input is not. Alpha is copied only where the output has it.
void launch_noise(const Part<NoiseJob>& part);

}  // namespace fov::cuda
