// One block's 1-D blur of a square tile, vertical or horizontal, at any radius.
//
// Call the direction of the blur *depth*, and the other *lanes*. A thread owns one lane and kRun
// adjacent outputs. Source pixels stream through a ring in shared memory, a slab at a time, and on
// through a window in registers, so shared memory does not grow with the radius.
#pragma once

#include "common/rblur.h"
#include "cuda/grid.h"

namespace fov::cuda {

constexpr int kTile = 32, kRun = 8, kSlab = 16;
constexpr int kRingSlabs = kTile / kSlab + 1, kRingDepth = kRingSlabs * kSlab;
constexpr int kSlabShare = kSlab * kTile / kThreads;
static_assert(kTile * kTile == kThreads * kRun);

struct alignas(16) Pixel {
  float colours[3], mean;
};

struct alignas(8) Taps {
  float colour, grey;
};

struct TileMemory {
  Pixel ring[kRingDepth][kTile + 1];  // padded, so that a column spans the banks
  alignas(16) Taps taps[kSlab][kTile];
};

struct Tile {
  Span rows, columns;  // cut to the image

  __device__ explicit Tile(Shape shape) {
    const int across = divide_up(shape.width, kTile);
    const int top = blockIdx.x / across * kTile, left = blockIdx.x % across * kTile;
    rows = {top, lesser(top + kTile, shape.height)};
    columns = {left, lesser(left + kTile, shape.width)};
  }

  // The place of this thread's i-th result.
  __device__ int y(int i) const { return rows.begin + threadIdx.x / kTile * kRun + i; }
  __device__ int x() const { return columns.begin + threadIdx.x % kTile; }
  __device__ bool holds(int i) const { return y(i) < rows.end && x() < columns.end; }
};

// The pixels that this thread brings to one slab.
struct SlabShare {
  int y[kSlabShare], x[kSlabShare];
  bool wanted[kSlabShare];
};

template <bool kTapsByDepth>
__device__ __forceinline__ void add_slab_of_taps(const TileMemory& memory, int first_depth,
                                                 Pixel (&sums)[kRun]) {
  const int lane = threadIdx.x % kTile, run = threadIdx.x / kTile * kRun;
  Pixel window[kRun];
  const int start = (first_depth + run) % kRingDepth;
  FOV_UNROLL
  for (int i = 0; i < kRun; ++i) window[i] = memory.ring[start + i][lane];
#pragma unroll 1
  for (int group = 0; group < kSlab; group += kRun) {
    const int next = (start + group + kRun) % kRingDepth;
    FOV_UNROLL
    for (int k = 0; k < kRun; ++k) {
      FOV_UNROLL
      for (int i = 0; i < kRun; ++i) {
        const Taps taps = memory.taps[group + k][kTapsByDepth ? run + i : lane];
        const Pixel& pixel = window[(i + k) % kRun];
        FOV_UNROLL
        for (int c = 0; c < 3; ++c) sums[i].colours[c] += taps.colour * pixel.colours[c];
        sums[i].mean += taps.grey * pixel.mean;
      }
      window[k] = memory.ring[next + k][lane];
    }
  }
}

// Every thread of the block must call this, and gets the results at tile.y(i), tile.x().
//   read(share, pixels) fills in the wanted pixels of a SlabShare.
//   taps_at(index, offset) gives the taps at that offset, for the output depth `index` if
//   kTapsByDepth, and else for the lane `index`.
template <bool kTapsByDepth, class Read, class TapsAt>
__device__ __forceinline__ void blur_tile(TileMemory& memory, const Tile& tile, Shape shape,
                                          bool vertical, int radius, Read read, TapsAt taps_at,
                                          Pixel (&sums)[kRun]) {
  const Span depths = vertical ? tile.rows : tile.columns;
  const Span lanes = vertical ? tile.columns : tile.rows;
  const int size = vertical ? shape.height : shape.width, thread = threadIdx.x;
  FOV_UNROLL
  for (int i = 0; i < kRun; ++i) sums[i] = {};

  const int slabs = divide_up(2 * radius + 1, kSlab) + kRingSlabs - 1;
  for (int slab = 0; slab < slabs; ++slab) {
    // Neighbouring threads read neighbouring x, whichever way the blur runs.
    const auto depth_of = [&](int cell) { return vertical ? cell / kTile : cell % kSlab; };
    const auto lane_of = [&](int cell) { return vertical ? cell % kTile : cell / kSlab; };
    SlabShare share;
    FOV_UNROLL
    for (int i = 0; i < kSlabShare; ++i) {
      const int cell = thread + i * kThreads, lane = lanes.begin + lane_of(cell);
      const int depth = depths.begin - radius + slab * kSlab + depth_of(cell);
      const int source = reflect(depth, size);
      share.y[i] = vertical ? source : lane;
      share.x[i] = vertical ? lane : source;
      share.wanted[i] = lane < lanes.end && depth < depths.end + radius;
    }
    Pixel pixels[kSlabShare] = {};
    read(share, pixels);
    FOV_UNROLL
    for (int i = 0; i < kSlabShare; ++i) {
      const int cell = thread + i * kThreads;
      memory.ring[slab % kRingSlabs * kSlab + depth_of(cell)][lane_of(cell)] = pixels[i];
    }

    const int first_tap = (slab - (kRingSlabs - 1)) * kSlab;
    if (first_tap < 0) continue;
    const Span indices = kTapsByDepth ? depths : lanes;
    const int index = lesser(indices.begin + thread % kTile, indices.end - 1);
    FOV_UNROLL
    for (int i = 0; i < kSlabShare; ++i) {
      const int k = thread / kTile + i * (kThreads / kTile), offset = first_tap + k - radius;
      memory.taps[k][thread % kTile] = offset <= radius ? taps_at(index, offset) : Taps{};
    }
    __syncthreads();
    add_slab_of_taps<kTapsByDepth>(memory, first_tap, sums);
    __syncthreads();
  }

  if (vertical) return;
  const int lane = thread % kTile, run = thread / kTile * kRun;
  FOV_UNROLL
  for (int i = 0; i < kRun; ++i) memory.ring[lane][run + i] = sums[i];
  __syncthreads();
  FOV_UNROLL
  for (int i = 0; i < kRun; ++i) sums[i] = memory.ring[run + i][lane];
  __syncthreads();
}

}  // namespace fov::cuda
