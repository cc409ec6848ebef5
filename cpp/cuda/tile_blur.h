// One block's 1-D blur of a square tile, vertical or horizontal, at any radius.
//
// Call the direction of the blur *depth*, and the other *lanes*. A thread owns one lane and kRun
// adjacent outputs. Source pixels stream through a ring in shared memory, a slab at a time, and on
// through a window in registers, so shared memory does not grow with the radius.
#pragma once

#include "cuda/rblur.h"

namespace fov::cuda {

constexpr int kSlab = 16;
constexpr int kRingSlabs = kTile / kSlab + 1, kRingDepth = kRingSlabs * kSlab;
constexpr int kSlabShare = kSlab * kTile / kThreads;

struct alignas(8) Taps {
  float colour, grey;
};

struct TileMemory {
  Pixel ring[kRingDepth][kTile + 1];  // padded, so that a column spans the banks
  alignas(16) Taps taps[kSlab][kTile];
};

// The pixels that this thread brings to one slab.
struct SlabShare {
  int y[kSlabShare], x[kSlabShare];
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
//   pass.read(share, pixels) starts loading the pixels of a SlabShare, and
//   pass.finish(y, x, pixel) completes one, after other work has hidden the wait.
//   pass.taps(index)(offset) gives the taps at that offset: for the output depth `index` if
//     Pass::kTapsByDepth, and else for the lane `index`.
//   pass.needs(rows, columns) says whether any of those results will be used.
template <class Pass>
__device__ __forceinline__ void blur_tile(TileMemory& memory, const Tile& tile, Mirror mirror,
                                          bool vertical, int radius, const Pass& pass,
                                          Pixel (&sums)[kRun]) {
  const Span depths = vertical ? tile.rows : tile.columns;
  const Span lanes = vertical ? tile.columns : tile.rows;
  const int lane = threadIdx.x % kTile, warp = threadIdx.x / kTile, run = warp * kRun;

  // Neighbouring threads read neighbouring x, whichever way the blur runs. Every place is on the
  // image, so that loads need no branch.
  const auto depth_of = [&](int i) -> int {
    return vertical ? warp + i * (kThreads / kTile) : threadIdx.x % kSlab;
  };
  const auto lane_of = [&](int i) -> int {
    return vertical ? lane : threadIdx.x / kSlab + i * (kThreads / kSlab);
  };
  const auto share_of = [&](int slab) {
    SlabShare share;
    FOV_UNROLL
    for (int i = 0; i < kSlabShare; ++i) {
      const int depth = depths.begin - radius + slab * kSlab + depth_of(i);
      const int source = mirror(depth), across = lesser(lanes.begin + lane_of(i), lanes.end - 1);
      share.y[i] = vertical ? source : across;
      share.x[i] = vertical ? across : source;
    }
    return share;
  };
  const auto keep = [&](int slab, const SlabShare& share, const Pixel(&pixels)[kSlabShare]) {
    FOV_UNROLL
    for (int i = 0; i < kSlabShare; ++i) {
      memory.ring[slab % kRingSlabs * kSlab + depth_of(i)][lane_of(i)] =
          pass.finish(share.y[i], share.x[i], pixels[i]);
    }
  };

  Pixel first_pixels[kRingSlabs][kSlabShare];
  FOV_UNROLL
  for (int slab = 0; slab < kRingSlabs; ++slab) pass.read(share_of(slab), first_pixels[slab]);
  const Span indices = Pass::kTapsByDepth ? depths : lanes;
  const auto taps_at = pass.taps(lesser(indices.begin + lane, indices.end - 1));
  FOV_UNROLL
  for (int slab = 0; slab < kRingSlabs; ++slab) keep(slab, share_of(slab), first_pixels[slab]);

  const Span own = Span{depths.begin + run, depths.begin + run + kRun} & depths;
  const bool needed = !own.empty() && (vertical ? pass.needs(own, lanes) : pass.needs(lanes, own));
  FOV_UNROLL
  for (int i = 0; i < kRun; ++i) sums[i] = {};
  for (int slab = 0;; ++slab) {
    FOV_UNROLL
    for (int i = 0; i < kSlabShare; ++i) {
      const int k = warp + i * (kThreads / kTile), offset = slab * kSlab + k - radius;
      memory.taps[k][lane] = offset <= radius ? taps_at(offset) : Taps{};
    }
    __syncthreads();
    const bool last = (slab + 1) * kSlab > 2 * radius;
    const SlabShare share = share_of(slab + kRingSlabs);
    Pixel pixels[kSlabShare];
    if (!last) pass.read(share, pixels);
    if (needed) add_slab_of_taps<Pass::kTapsByDepth>(memory, slab * kSlab, sums);
    __syncthreads();
    if (last) break;
    keep(slab + kRingSlabs, share, pixels);
  }

  if (vertical) return;
  FOV_UNROLL
  for (int i = 0; i < kRun; ++i) memory.ring[lane][run + i] = sums[i];
  __syncthreads();
  FOV_UNROLL
  for (int i = 0; i < kRun; ++i) sums[i] = memory.ring[run + i][lane];
  __syncthreads();
}

}  // namespace fov::cuda
