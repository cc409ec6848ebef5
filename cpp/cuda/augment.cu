// A block takes an image through both of its steps, since each may need sums over all of it.
#include "cuda/grid.h"

namespace fov::cuda {
namespace {

constexpr int kAugmentThreads = 512, kCropThreads = 128;

struct Augmenting {
  Part<AugmentJob> part;
  uint8_t* between;  // an image for each block
};

template <class Function>
__device__ __forceinline__ void for_own(int count, Function function) {
#pragma unroll 4
  for (int i = threadIdx.x; i < count; i += kAugmentThreads) function(i);
}

__device__ void map_levels(AugmentStep step, const uint8_t* input, uint8_t* output,
                           int64_t pixels) {
  __shared__ uint32_t counts[3][kByteLevels];
  __shared__ uint8_t tables[3][kByteLevels];
  __shared__ unsigned long long grey_sum;
  for_own(kByteLevels,
          [&](int level) { counts[0][level] = counts[1][level] = counts[2][level] = 0; });
  if (threadIdx.x == 0) grey_sum = 0;
  __syncthreads();
  if (step.needs_histogram()) {
    for_own(pixels, [&](int i) {
      for (int c = 0; c < 3; ++c) atomicAdd(&counts[c][input[c * pixels + i]], 1u);
    });
  } else if (step.operation == Operation::kContrast) {
    unsigned long long sum = 0;
    for_own(pixels,
            [&](int i) { sum += grey_level(input[i], input[pixels + i], input[2 * pixels + i]); });
    atomicAdd(&grey_sum, sum);
  }
  __syncthreads();
  if (const int c = threadIdx.x; c < 3) {
    fill_level_table(step, counts[c], grey_sum, pixels, tables[c]);
  }
  __syncthreads();
  for_own(pixels, [&](int i) {
    for (int c = 0; c < 3; ++c) output[c * pixels + i] = tables[c][input[c * pixels + i]];
  });
}

__device__ void take_step(const AugmentJob& job, AugmentStep step, const uint8_t* input,
                          uint8_t* output) {
  const int64_t pixels = job.pixels();
  if (step.operation >= Operation::kBrightness) return map_levels(step, input, output, pixels);
  for_own(pixels, [&](int i) {
    const uint32_t source = step.operation == Operation::kWarp ? job.warp(step)[i] : i;
    uint8_t levels[3];
    for (int c = 0; c < 3; ++c) levels[c] = source < pixels ? input[c * pixels + source] : 0;
    if (step.operation == Operation::kColour) {
      const int32_t grey = grey_level(levels[0], levels[1], levels[2]);
      for (uint8_t& level : levels) level = blend_level(level, grey, step.factor());
    } else if (step.operation == Operation::kSharpness &&
               Span{1, job.height - 1}.contains(i / job.width) &&
               Span{1, job.width - 1}.contains(i % job.width)) {
      for (int c = 0; c < 3; ++c) {
        levels[c] = sharpened(input + c * pixels + i, job.width, step.factor());
      }
    }
    for (int c = 0; c < 3; ++c) output[c * pixels + i] = levels[c];
  });
}

__global__ void __launch_bounds__(kAugmentThreads)
    augment_kernel(const __grid_constant__ Augmenting arguments) {
  const AugmentJob& job = arguments.part.job;
  const int64_t n = arguments.part.image(), bytes = int64_t{3} * job.pixels();
  uint8_t* between = arguments.between + blockIdx.y * bytes;
#pragma unroll 1
  for (int second = 0; second < 2; ++second) {
    take_step(job, job.step(n, second), second ? between : job.input + n * bytes,
              second ? job.output + n * bytes : between);
    __syncthreads();
  }
}

// A thread for each pixel of the crop.
__global__ void crop_kernel(const __grid_constant__ CropJob job) {
  const int64_t plane = int64_t{job.rows.count} * job.columns.count;
  const int64_t index = int64_t{blockIdx.x} * kCropThreads + threadIdx.x;
  if (index >= plane) return;
  const ResizeTaps rows = job.rows.taps_of_kept(index / job.columns.count);
  const ResizeTaps columns = job.columns.taps_of_kept(index % job.columns.count);
  int32_t sums[3] = {};
  for (int y = rows.span.begin; y < rows.span.end; ++y) {
    int32_t row[3] = {};
    for (int x = columns.span.begin; x < columns.span.end; ++x) {
      const uint8_t* pixel = job.pixels + y * job.row_stride + x * job.pixel_stride;
      const int32_t weight = columns.weight(x, job.columns.bits);
      for (int c = 0; c < 3; ++c) row[c] += pixel[c * job.channel_stride] * weight;
    }
    const int32_t weight = rows.weight(y, job.rows.bits);
    for (int c = 0; c < 3; ++c) sums[c] += round_to_level(row[c], job.columns.bits) * weight;
  }
  for (int c = 0; c < 3; ++c)
    job.output[c * plane + index] = round_to_level(sums[c], job.rows.bits);
}

}  // namespace

void augment(const AugmentJob& job) {
  const Scratch between(lesser(job.count, kMaxImagesPerLaunch) * 3 * job.pixels());
  for_each_part(job, kMaxImagesPerLaunch, [&](const Part<AugmentJob>& part) {
    launch(augment_kernel, dim3(1, part.count), kAugmentThreads, {part, between.as<uint8_t>()});
  });
}

void resized_crop(const CropJob& job) {
  const int64_t plane = int64_t{job.rows.count} * job.columns.count;
  launch(crop_kernel, dim3(divide_up<int64_t>(plane, kCropThreads)), kCropThreads, job);
}

}  // namespace fov::cuda
