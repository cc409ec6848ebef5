// Lays blocks over images: blockIdx.x counts within an image, and blockIdx.y counts images.
#pragma once

#include "common/views.h"
#include "cuda/runtime.h"

namespace fov::cuda {

constexpr int kThreads = 128;
constexpr int64_t kMaxImagesPerLaunch = 65535;

// A job, and the images of it that one launch takes.
template <class Job>
struct Part {
  Job job;
  int64_t first;
  unsigned count;

  __device__ int64_t image() const { return first + blockIdx.y; }
};

template <class Job, class Function>
void for_each_part(const Job& job, int64_t most, Function function) {
  for (int64_t first = 0; first < job.count; first += most) {
    function(Part<Job>{job, first, static_cast<unsigned>(lesser(job.count - first, most))});
  }
}

// For kernels with a thread for each output pixel.
template <class Job>
void launch_on_pixels(void (*kernel)(Part<Job>), const Part<Job>& part) {
  const int64_t blocks = divide_up<int64_t>(part.job.output.pixels(), kThreads);
  launch(kernel, dim3(blocks, part.count), kThreads, part);
}

template <class Job>
void launch_on_pixels(void (*kernel)(Part<Job>), const Job& job) {
  for_each_part(job, kMaxImagesPerLaunch,
                [&](const Part<Job>& part) { launch_on_pixels(kernel, part); });
}

// This thread's pixel, unless it is past the end.
__device__ inline bool find_pixel(Shape shape, int& y, int& x) {
  const unsigned pixel = blockIdx.x * kThreads + threadIdx.x;
  y = pixel / shape.width;
  x = pixel % shape.width;
  return y < shape.height;
}

}  // namespace fov::cuda
