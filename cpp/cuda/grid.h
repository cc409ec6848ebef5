// Lays blocks over images: blockIdx.x counts an image's square tiles, and blockIdx.y the images.
// A thread takes a run of pixels down one column, which spreads the cost of its set-up.
#pragma once

#include "common/views.h"
#include "cuda/runtime.h"

namespace fov::cuda {

constexpr int kTile = 32, kRun = 8, kThreads = kTile * kTile / kRun;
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

FOV_INLINE int count_tiles(Shape shape) {
  return divide_up(shape.height, kTile) * divide_up(shape.width, kTile);
}

template <class Job>
void launch_on_tiles(void (*kernel)(Part<Job>), const Part<Job>& part) {
  launch(kernel, dim3(count_tiles(part.job.output), part.count), kThreads, part);
}

template <class Job>
void launch_on_tiles(void (*kernel)(Part<Job>), const Job& job) {
  for_each_part(job, kMaxImagesPerLaunch,
                [&](const Part<Job>& part) { launch_on_tiles(kernel, part); });
}

struct Tile {
  Span rows, columns;  // cut to the image

  __device__ explicit Tile(Shape shape) {
    const unsigned across = divide_up(shape.width, kTile);
    const int top = blockIdx.x / across * kTile, left = blockIdx.x % across * kTile;
    rows = {top, lesser(top + kTile, shape.height)};
    columns = {left, lesser(left + kTile, shape.width)};
  }

  // The place of this thread's i-th pixel.
  __device__ int y(int i) const { return rows.begin + threadIdx.x / kTile * kRun + i; }
  __device__ int x() const { return columns.begin + threadIdx.x % kTile; }
  __device__ bool holds(int i) const { return (y(i) < rows.end) & (x() < columns.end); }
};

// Writes this thread's pixels from compute(y, x, elements). Every read comes before any write, so
// that the loads overlap; past the image's edge, that repeats a pixel and drops it.
template <class T, class Compute>
__device__ __forceinline__ void fill_tile(const Image<T>& output, Compute compute) {
  constexpr int kAtOnce = 4;
  const Tile tile(output);
#pragma unroll 1
  for (int first = 0; first < kRun && tile.holds(first); first += kAtOnce) {
    T elements[kAtOnce][kMaxChannels];
    FOV_UNROLL
    for (int i = 0; i < kAtOnce; ++i) {
      compute(lesser(tile.y(first + i), output.height - 1), tile.x(), elements[i]);
    }
    FOV_UNROLL
    for (int i = 0; i < kAtOnce; ++i) {
      FOV_UNROLL
      for (int c = 0; c < kMaxChannels; ++c) {
        if (tile.holds(first + i) && c < output.channels) {
          output.at(c, tile.y(first + i), tile.x()) = elements[i][c];
        }
      }
    }
  }
}

template <class T>
__device__ __forceinline__ void read_elements(const Image<T>& image, int y, int x,
                                              T (&elements)[kMaxChannels]) {
  FOV_UNROLL
  for (int c = 0; c < kMaxChannels; ++c) elements[c] = c < image.channels ? image.at(c, y, x) : T{};
}

}  // namespace fov::cuda
