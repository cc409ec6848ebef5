// Separable filters of any width, and their adjoints: glimpses, cortical crops and mipmaps.
#pragma once

#include "cuda/grid.h"

namespace fov::cuda {

// Adds the image under the filter whose weights are down(y) * across(x).
template <class T, class Down, class Across>
__device__ __forceinline__ void add_filtered(const Image<T>& image, Span rows, Span columns,
                                             Down down, Across across,
                                             float (&sums)[kMaxChannels]) {
  for (int y = rows.begin; y < rows.end; ++y) {
    const float row_weight = down(y);
    for (int x = columns.begin; x < columns.end; ++x) {
      const float weight = row_weight * across(x);
      float values[kMaxChannels];
      read_channels(image, y, x, true, values);
      FOV_UNROLL
      for (int c = 0; c < kMaxChannels; ++c) sums[c] += weight * values[c];
    }
  }
}

// A thread takes one pixel, since outputs are small and their filters wide.
template <class Job>
__global__ void filter_kernel(const __grid_constant__ Part<Job> part) {
  const Job& job = part.job;
  const int pixel = blockIdx.x * kThreads + threadIdx.x;
  if (pixel >= job.output.pixels()) return;
  const int y = pixel / job.output.width, x = pixel % job.output.width;
  const auto sampler = job.sampler(part.image());
  float sums[kMaxChannels] = {};
  if (sampler.valid) {
    const auto down = sampler.rows.taps(y), across = sampler.columns.taps(x);
    with_element_type(job.input.dtype, [&](auto zero) {
      add_filtered(
          job.input.template image<decltype(zero)>(sampler.image), down.span, across.span,
          [&](int row) { return down.weight(row); },
          [&](int column) { return across.weight(column); }, sums);
    });
  }
  with_element_type(job.output.dtype, [&](auto zero) {
    using T = decltype(zero);
    const Image<T> output = job.output.template image<T>(part.image());
    FOV_UNROLL
    for (int c = 0; c < kMaxChannels; ++c) {
      if (c < output.channels) output.at(c, y, x) = from_float<T>(sampler.valid ? sums[c] : NAN);
    }
  });
}

// The first of `count` numbers for which `reached` holds, as it does for all later ones.
template <class Reached>
__device__ __forceinline__ int first_where(int count, Reached reached) {
  int low = 0;
  for (int high = count; low < high;) {
    const int middle = (low + high) / 2;
    reached(middle) ? high = middle : low = middle + 1;
  }
  return low;
}

// The outputs that read `input`.
template <class Axis>
__device__ __forceinline__ Span readers_of(const Axis& axis, int outputs, int input) {
  return {first_where(outputs, [&](int i) { return axis.taps(i).span.end > input; }),
          first_where(outputs, [&](int i) { return axis.taps(i).span.begin > input; })};
}

template <class Axis>
__device__ __forceinline__ Span inputs_of(const Axis& axis, int outputs) {
  return {axis.taps(0).span.begin, axis.taps(outputs - 1).span.end};
}

// On tiles of the input. Each of its pixels gathers, so only outputs that share it sum atomically.
template <class Job>
__global__ void filter_adjoint_kernel(const __grid_constant__ Part<Job> part) {
  __shared__ Span readers[2 * kTile];  // of the tile's rows, then of its columns
  const Job& job = part.job;
  const auto sampler = job.sampler(part.image());
  const Tile tile(job.input);
  const int height = job.output.height, width = job.output.width, thread = threadIdx.x;
  if (!sampler.valid || (tile.rows & inputs_of(sampler.rows, height)).empty() ||
      (tile.columns & inputs_of(sampler.columns, width)).empty()) {
    return;
  }
  if (thread < kTile) {
    readers[thread] = readers_of(sampler.rows, height, tile.rows.begin + thread);
  } else if (thread < 2 * kTile) {
    readers[thread] = readers_of(sampler.columns, width, tile.x());
  }
  __syncthreads();
  const Image<float> target = job.input.template image<float>(sampler.image);
  const int x = tile.x();
  const Span columns = readers[kTile + x - tile.columns.begin];
  for (int i = 0; i < kRun && tile.holds(i); ++i) {
    const int y = tile.y(i);
    const Span rows = readers[y - tile.rows.begin];
    if (rows.empty() || columns.empty()) continue;
    float sums[kMaxChannels] = {};
    with_element_type(job.output.dtype, [&](auto zero) {
      add_filtered(
          job.output.template image<decltype(zero)>(part.image()), rows, columns,
          [&](int row) { return sampler.rows.taps(row).weight(y); },
          [&](int column) { return sampler.columns.taps(column).weight(x); }, sums);
    });
    FOV_UNROLL
    for (int c = 0; c < kMaxChannels; ++c) {
      if (c < target.channels) atomicAdd(&target.at(c, y, x), sums[c]);
    }
  }
}

template <class Job>
void filter_images(const Job& job) {
  const unsigned blocks = divide_up<int64_t>(job.output.pixels(), kThreads);
  for_each_part(job, kMaxImagesPerLaunch, [&](const Part<Job>& part) {
    launch(filter_kernel<Job>, dim3(blocks, part.count), kThreads, part);
  });
}

template <class Job>
void add_filter_adjoint(const Job& job) {
  for_each_part(job, kMaxImagesPerLaunch, [&](const Part<Job>& part) {
    launch(filter_adjoint_kernel<Job>, dim3(count_tiles(job.input), part.count), kThreads, part);
  });
}

}  // namespace fov::cuda
