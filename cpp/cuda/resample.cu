// R-Warp, affine views, glimpses and cortical crops.
#include "cuda/scatter.h"
#include "cuda/separable.h"

namespace fov::cuda {
namespace {

template <class T, class Sampler>
__device__ __forceinline__ void gather(const Sampler& sampler, Image<T> source, Image<T> output,
                                       int channels) {
  source.channels = output.channels = channels;
  fill_tile(output, [&](int y, int x, T(&results)[kMaxChannels]) {
    float sums[kMaxChannels];
    FOV_UNROLL
    for (int c = 0; c < kMaxChannels; ++c) sums[c] = sampler.valid ? 0 : NAN;
    add_sample(source, sampler.at(y, x), sampler.valid, sums);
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
      float values[kMaxChannels];
      read_channels(gradient, tile.y(i), tile.x(), true, values);
      scatter(values, 1, sampler.at(tile.y(i), tile.x()), sums);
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
void affine_views(const AffineJob& job) { launch_on_tiles(gather_kernel<AffineJob>, job); }
void affine_views_adjoint(const AffineJob& job) { launch_on_tiles(scatter_kernel<AffineJob>, job); }
void cortical_crop(const CorticalCropJob& job) { filter_images(job); }
void cortical_crop_adjoint(const CorticalCropJob& job) { add_filter_adjoint(job); }

void glimpse(const GlimpseJob& job) {
  job.antialias ? filter_images(job) : launch_on_tiles(gather_kernel<GlimpseJob>, job);
}

void glimpse_adjoint(const GlimpseJob& job) {
  job.antialias ? add_filter_adjoint(job) : launch_on_tiles(scatter_kernel<GlimpseJob>, job);
}

}  // namespace fov::cuda
