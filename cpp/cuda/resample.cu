// R-Warp and glimpses, with a thread for each output pixel.
#include "cuda/grid.h"

namespace fov::cuda {
namespace {

template <class Job>
__global__ void gather_kernel(const __grid_constant__ Part<Job> part) {
  const Job& job = part.job;
  int y, x;
  if (!find_pixel(job.output, y, x)) return;
  const auto sampler = job.sampler(part.image());
  with_element_type(job.input.dtype, [&](auto zero) {
    using T = decltype(zero);
    float sums[kMaxChannels] = {};
    if (sampler.valid) {
      const Image<T> source = job.input.template image<T>(sampler.image);
      for_each_tap(sampler.at(y, x), source, [&](int row, int column, float share) {
        float values[kMaxChannels];
        read_channels(source, row, column, values);
        FOV_UNROLL
        for (int c = 0; c < kMaxChannels; ++c) sums[c] += share * values[c];
      });
    }
    const Image<T> output = job.output.template image<T>(part.image());
    FOV_UNROLL
    for (int c = 0; c < kMaxChannels; ++c) {
      if (c < output.channels) output.at(c, y, x) = from_float<T>(sampler.valid ? sums[c] : NAN);
    }
  });
}

// The order of atomic sums varies, so torch's deterministic mode takes the twin instead.
template <class Job>
__global__ void scatter_kernel(const __grid_constant__ Part<Job> part) {
  const Job& job = part.job;
  int y, x;
  if (!find_pixel(job.output, y, x)) return;
  const auto sampler = job.sampler(part.image());
  if (!sampler.valid) return;
  with_element_type(job.output.dtype, [&](auto zero) {
    scatter(job.output.template image<decltype(zero)>(part.image()), y, x, sampler.at(y, x),
            job.input.template image<float>(sampler.image),
            [](float& sum, float term) { atomicAdd(&sum, term); });
  });
}

__global__ void slope_kernel(const __grid_constant__ Part<WarpSlopeJob> part) {
  const WarpSlopeJob& job = part.job;
  const int64_t n = part.image();
  int y, x;
  if (!find_pixel(job.output, y, x)) return;
  with_element_type(job.input.dtype, [&](auto zero) {
    using T = decltype(zero);
    job.write_term(job.sampler(n), job.input.image<T>(n), job.output.image<T>(n),
                   job.terms.image<float>(n), y, x);
  });
}

}  // namespace

void rwarp(const WarpJob& job) { launch_on_pixels(gather_kernel<WarpJob>, job); }
void rwarp_adjoint(const WarpJob& job) { launch_on_pixels(scatter_kernel<WarpJob>, job); }
void rwarp_slopes(const WarpSlopeJob& job) { launch_on_pixels(slope_kernel, job); }
void glimpse(const GlimpseJob& job) { launch_on_pixels(gather_kernel<GlimpseJob>, job); }
void glimpse_adjoint(const GlimpseJob& job) { launch_on_pixels(scatter_kernel<GlimpseJob>, job); }

}  // namespace fov::cuda
