// The variable blur's tables and planes on a device, and a block's two filters over a tile.
#pragma once

#include "common/blur_filters.h"
#include "cuda/grid.h"

namespace fov::cuda {

constexpr int kColours = 3;

// The four filters of a level. A fine level has only the first two.
enum Role { kMakingDown, kMakingAcross, kExpandingDown, kExpandingAcross, kRoles };

FOV_INLINE GridFilter filter_of(int level, int role, Shape shape) {
  const int pixels = role % 2 == 0 ? shape.height : shape.width;
  return role < kExpandingDown ? GridFilter::making(level, pixels)
                               : GridFilter::expanding(level, pixels);
}

// Where everything lies in scratch memory. It is small enough to reach a kernel by value.
struct Pyramid {
  struct Place {
    int32_t offset;
    uint16_t taps, outputs;
  };

  Place places[kMostBlurLevels][kRoles];
  int64_t plane_offsets[kMostBlurLevels], floats_per_image;
  int32_t* tables;
  float* planes;
  uint32_t* segments;  // the set that each image needs
  int colours;

  // Neighbouring threads take neighbouring outputs, so their weights are kept side by side.
  __device__ Band band(int level, int role) const {
    const Place place = places[level][role];
    int32_t *firsts = tables + place.offset, *weights = firsts + place.outputs;
    Span* readers = reinterpret_cast<Span*>(weights + place.outputs * place.taps);
    return {place.taps, firsts, reinterpret_cast<float*>(weights), readers, 1, place.outputs};
  }

  FOV_INLINE Shape shape(int level) const {
    return {colours, places[level][kMakingDown].outputs, places[level][kMakingAcross].outputs};
  }

  // Of this block's image.
  __device__ Image<float> plane(int level) const {
    const Shape size = shape(level);
    return {{size, size.pixels(), size.width, 1},
            planes + blockIdx.y * floats_per_image + plane_offsets[level]};
  }

  // Whether this block's image needs the level, or one that is made from it.
  __device__ bool needs(int level) const {
    const uint32_t all = segments[blockIdx.y];
    return level % 2 ? all >> level / 2 : all & segments_of(level);
  }
};

struct Area {
  Span rows, columns;

  __device__ static Area of(Shape shape) { return {{0, shape.height}, {0, shape.width}}; }
};

// Filters a tile across, into shared memory, and then down.
template <bool kTransposed, int kRows>
struct TileFilter {
  using Halfway = float[kColours][kRows][kTile];

  Halfway& halfway;
  Band down;
  Span rows;  // of the source

  // `source` holds `held`, from its own first pixel on. All of the block's threads must come here.
  template <class T>
  __device__ __forceinline__ void across(const Band& band, const Image<T>& source, Area held,
                                         Area tile) {
    constexpr int kAtOnce = 4;
    rows = down.reads<kTransposed>(tile.rows) & held.rows;
    // A narrow tile spreads its threads over more rows.
    const int shift = tile.columns.size() <= 8 ? 3 : tile.columns.size() <= 16 ? 4 : 5;
    const int column = threadIdx.x & ((1 << shift) - 1), x = tile.columns.begin + column;
    __syncthreads();
    if (x < tile.columns.end) {
      const Span samples = band.reads<kTransposed>({x, x + 1}) & held.columns;
      for (int first = (threadIdx.x >> shift) * kAtOnce; first < rows.size();
           first += (kThreads >> shift) * kAtOnce) {
        float sums[kAtOnce][kColours] = {};
        for (int sample = samples.begin; sample < samples.end; ++sample) {
          const float weight = band.weight<kTransposed>(x, sample);
          FOV_UNROLL
          for (int i = 0; i < kAtOnce; ++i) {
            const int y = lesser(rows.begin + first + i, rows.end - 1) - held.rows.begin;
            FOV_UNROLL
            for (int c = 0; c < kColours; ++c) {
              const int colour = source.colours() == 1 ? 0 : c;
              sums[i][c] += weight * to_float(source.at(colour, y, sample - held.columns.begin));
            }
          }
        }
        FOV_UNROLL
        for (int i = 0; i < kAtOnce; ++i) {
          FOV_UNROLL
          for (int c = 0; c < kColours; ++c) halfway[c][first + i][column] = sums[i][c];
        }
      }
    }
    __syncthreads();
  }

  // The result in row `y` of this thread's column.
  __device__ __forceinline__ void at(int y, float (&sums)[kColours]) const {
    FOV_UNROLL
    for (int c = 0; c < kColours; ++c) sums[c] = 0;
    const Span samples = down.reads<kTransposed>({y, y + 1}) & rows;
    for (int sample = samples.begin; sample < samples.end; ++sample) {
      const float weight = down.weight<kTransposed>(y, sample);
      FOV_UNROLL
      for (int c = 0; c < kColours; ++c) {
        sums[c] += weight * halfway[c][sample - rows.begin][threadIdx.x % kTile];
      }
    }
  }

  // Calls write(element, value) for each of the tile's results in `target`.
  template <class Write>
  __device__ __forceinline__ void deliver(const Image<float>& target, Area tile,
                                          Write write) const {
    const int x = tile.columns.begin + threadIdx.x % kTile;
    if (x >= tile.columns.end) return;
    for (int y = tile.rows.begin + threadIdx.x / kTile; y < tile.rows.end; y += kThreads / kTile) {
      float sums[kColours];
      at(y, sums);
      FOV_UNROLL
      for (int c = 0; c < kColours; ++c) {
        if (c < target.channels) write(target.at(c, y, x), sums[c]);
      }
    }
  }
};

// Calls function(y, x) on each pixel of `area`, shared among the block's threads.
template <class Function>
__device__ __forceinline__ void share_pixels(Area area, Function function) {
  const int width = area.columns.size();
  for (int i = threadIdx.x; i < area.rows.size() * width; i += kThreads) {
    function(area.rows.begin + i / width, area.columns.begin + i % width);
  }
}

// The set of segments that the pixels of `area` need. For all of a block's threads, once.
__device__ __forceinline__ uint32_t survey(const Image<float>& sigma, LevelScale scale, Area area) {
  __shared__ uint32_t all;
  if (threadIdx.x == 0) all = 0;
  __syncthreads();
  uint32_t own = 0;
  share_pixels(area, [&](int y, int x) { own |= 1u << scale.segment<int>(sigma.at(0, y, x)); });
  atomicOr(&all, own);
  __syncthreads();
  return all;
}

}  // namespace fov::cuda
