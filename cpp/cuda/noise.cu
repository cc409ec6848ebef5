#include "cuda/noise.h"

namespace fov::cuda {
namespace {

__global__ void noise_kernel(const __grid_constant__ Part<NoiseJob> part) {
  const NoiseJob& job = part.job;
  const int64_t n = part.image();
  int y, x;
  if (!find_pixel(job.input, y, x)) return;
  const int colour_count = job.input.colours();

  float colours[3] = {};
  with_element_type(job.input.dtype, [&](auto zero) {
    const auto input = job.input.image<decltype(zero)>(n);
    FOV_UNROLL
    for (int c = 0; c < 3; ++c) {
      if (c < colour_count) colours[c] = to_float(input.at(c, y, x));
    }
    if (job.output.has_alpha()) {
      job.output.image<decltype(zero)>(n).at(colour_count, y, x) = input.at(colour_count, y, x);
    }
  });
  if (job.noise.deviation != 0) {
    add_noise_to<OneLane>(colours, job.noise.deviation, job.noise.seeds.at(n), y, uint32_t(x));
  }
  with_element_type(job.output.dtype, [&](auto zero) {
    const auto output = job.output.image<decltype(zero)>(n);
    FOV_UNROLL
    for (int c = 0; c < 3; ++c) {
      if (c < colour_count) output.at(c, y, x) = from_float<decltype(zero)>(colours[c]);
    }
  });
}

}  // namespace

void launch_noise(const Part<NoiseJob>& part) { launch_on_pixels(noise_kernel, part); }

void add_noise(const NoiseJob& job) { launch_on_pixels(noise_kernel, job); }

}  // namespace fov::cuda
