#include "cuda/grid.h"

namespace fov::cuda {
namespace {

__global__ void grey_kernel(const __grid_constant__ Part<GreyJob> part) {
  with_element_type(part.job.input.dtype, [&](auto zero) {
    using T = decltype(zero);
    const Image<T> input = part.job.input.image<T>(part.image());
    fill_tile(part.job.output.image<T>(part.image()), [&](int y, int x, T(&pixel)[kMaxChannels]) {
      read_elements(input, y, x, pixel);
      if (input.colours() == 1) return;
      const float sum = to_float(pixel[0]) + to_float(pixel[1]) + to_float(pixel[2]);
      pixel[0] = pixel[1] = pixel[2] = from_float<T>(sum * (1.0f / 3));
    });
  });
}

}  // namespace

void grey(const GreyJob& job) { launch_on_tiles(grey_kernel, job); }

}  // namespace fov::cuda
