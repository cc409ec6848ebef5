// Warps and glimpses.
#include "cuda/grid.h"

namespace fov::cuda {
namespace {

template <class T, class Sampler>
__device__ __forceinline__ void gather(const Sampler& sampler, Image<T> source, Image<T> output,
                                       int channels) {
  source.channels = output.channels = channels;
  fill_tile(output, [&](int y, int x, T(&results)[kMaxChannels]) {
    const Point point = sampler.at(y, x);
    float sums[kMaxChannels];
    FOV_UNROLL
    for (int c = 0; c < kMaxChannels; ++c) sums[c] = sampler.valid ? 0 : NAN;
    FOV_UNROLL
    for (int corner = 0; corner < 4; ++corner) {
      const Tap tap(point, source, corner / 2, corner % 2);
      float values[kMaxChannels];
      read_channels(source, tap.y, tap.x, sampler.valid && tap.counts(), values);
      FOV_UNROLL
      for (int c = 0; c < kMaxChannels; ++c) sums[c] += tap.weight() * values[c];
    }
    FOV_UNROLL
    for (int c = 0; c < kMaxChannels; ++c) results[c] = from_float<T>(sums[c]);
  });
}

template <class Job>
__global__ void gather_kernel(const __grid_constant__ Part<Job> part) {
  const Job& job = part.job;
  const auto sampler = job.sampler(part.image());
  with_element_type(job.input.dtype, [&](auto zero) {
    const auto source = job.input.template image<decltype(zero)>(sampler.valid ? sampler.image : 0);
    const auto output = job.output.template image<decltype(zero)>(part.image());
    // As a constant, the usual count of channels needs no tests.
    source.channels == 3 ? gather(sampler, source, output, 3)
                         : gather(sampler, source, output, source.channels);
  });
}

template <class T>
__device__ __forceinline__ void scatter(const Image<T>& gradient, int y, int x, Point point,
                                        const Image<float>& sums) {
  float values[kMaxChannels];
  read_channels(gradient, y, x, true, values);
  FOV_UNROLL
  for (int corner = 0; corner < 4; ++corner) {
    const Tap tap(point, sums, corner / 2, corner % 2);
    if (!tap.counts()) continue;
    FOV_UNROLL
    for (int c = 0; c < kMaxChannels; ++c) {
      if (c < sums.channels) atomicAdd(&sums.at(c, tap.y, tap.x), tap.weight() * values[c]);
    }
  }
}

// The order of atomic sums varies, so torch's deterministic mode takes the twin instead.
template <class Job>
__global__ void scatter_kernel(const __grid_constant__ Part<Job> part) {
  const Job& job = part.job;
  const auto sampler = job.sampler(part.image());
  if (!sampler.valid) return;
  const Tile tile(job.output);
  const Image<float> sums = job.input.template image<float>(sampler.image);
  with_element_type(job.output.dtype, [&](auto zero) {
    const auto gradient = job.output.template image<decltype(zero)>(part.image());
    for (int i = 0; i < kRun && tile.holds(i); ++i) {
      scatter(gradient, tile.y(i), tile.x(), sampler.at(tile.y(i), tile.x()), sums);
    }
  });
}

__global__ void slope_kernel(const __grid_constant__ Part<WarpSlopeJob> part) {
  const WarpSlopeJob& job = part.job;
  const int64_t n = part.image();
  const Tile tile(job.output);
  const Warp warp = job.sampler(n);
  const Image<float> terms = job.terms.image<float>(n);
  with_element_type(job.input.dtype, [&](auto zero) {
    const auto source = job.input.image<decltype(zero)>(n),
               gradient = job.output.image<decltype(zero)>(n);
    for (int i = 0; i < kRun && tile.holds(i); ++i) {
      job.write_term(warp, source, gradient, terms, tile.y(i), tile.x());
    }
  });
}

}  // namespace

void rwarp(const WarpJob& job) { launch_on_tiles(gather_kernel<WarpJob>, job); }
void rwarp_adjoint(const WarpJob& job) { launch_on_tiles(scatter_kernel<WarpJob>, job); }
void rwarp_slopes(const WarpSlopeJob& job) { launch_on_tiles(slope_kernel, job); }
void glimpse(const GlimpseJob& job) { launch_on_tiles(gather_kernel<GlimpseJob>, job); }
void glimpse_adjoint(const GlimpseJob& job) { launch_on_tiles(scatter_kernel<GlimpseJob>, job); }
void affine_views(const AffineJob& job) { launch_on_tiles(gather_kernel<AffineJob>, job); }
void affine_views_adjoint(const AffineJob& job) { launch_on_tiles(scatter_kernel<AffineJob>, job); }

}  // namespace fov::cuda
