// The sigma map of Foveate, and its slopes.
#include "cuda/grid.h"

namespace fov::cuda {
namespace {

template <bool kSlopes>
__global__ void sigma_kernel(const __grid_constant__ Part<FoveationJob> part) {
  const FoveationJob& job = part.job;
  const Tile tile(job.output);
  const Image<float> output = job.output.image<float>(part.image());
  float strength = job.strength.at(part.image()), least[kRun];
  if (!is_finite(strength)) strength = NAN;
  for (int index = 0; index < job.fixations.height; ++index) {
    const Sight sight(job, part.image(), index);
    const Span gaps = sight.gaps_of(tile.rows, tile.columns);
    if (!sight.valid) strength = NAN;
    FOV_UNROLL
    for (int i = 0; i < kRun; ++i) {
      const int y = tile.y(i), x = tile.x();
      const float across = x + 0.5f, down = y + 0.5f;
      const Sloped<float> angle = sight.eccentricity<OneLane>(across, down);
      const float scale = sight.scale<OneLane>(across, down);
      const Sloped<float> sigma = sight.sigma<OneLane>(across, down, angle, scale, gaps);
      least[i] = index == 0 ? sigma.value : lesser(least[i], sigma.value);
      if (index + 1 < job.fixations.height || !tile.holds(i)) continue;
      output.at(0, y, x) = least[i] * strength;
      if (kSlopes) output.at(1, y, x) = sigma.by_x * strength;
      if (kSlopes) output.at(2, y, x) = sigma.by_y * strength;
    }
  }
}

}  // namespace

void foveation_sigma(const FoveationJob& job) {
  launch_on_tiles(job.output.channels == 1 ? sigma_kernel<false> : sigma_kernel<true>, job);
}

}  // namespace fov::cuda
