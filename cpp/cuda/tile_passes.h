// R-Blur's two passes over a tile, and what they keep in scratch memory.
#pragma once

#include "cuda/tile_blur.h"

namespace fov::cuda {

// The scale holds the blend weight and both passes' normalisation, and goes with the pass along.
struct alignas(16) Line {
  float falloffs[kPathways], scales[kPathways];
};

// Worked out once for an image, and not by each of its tiles.
struct alignas(16) Plan {
  Axis rows, columns;
  int64_t source_offset, output_offset;

  __device__ Wedge wedge(bool of_rows) const {
    return of_rows ? Wedge{true, rows, columns} : Wedge{false, columns, rows};
  }
};

struct Passes : RBlurJob {
  Images source;  // the input, or its noisy copy
  Mirror row_mirror, column_mirror;
  Plan* plans;     // [image of the part]
  Line* lines;     // [image of the part][rows, then columns]
  Pixel* halfway;  // [image of the part][wedge][a black pixel, then y and x]

  __device__ Line* lines_of(bool of_rows) const {
    return lines + int64_t{blockIdx.y} * (input.height + input.width) +
           (of_rows ? 0 : input.height);
  }

  // The black pixel is at -1.
  __device__ Pixel* halfway_of(bool of_rows) const {
    return halfway + (2 * blockIdx.y + of_rows) * (input.pixels() + 1) + 1;
  }

  __device__ Mirror mirror(bool vertical) const { return vertical ? row_mirror : column_mirror; }
};

// A grey image as three equal colours, which spares every access a test.
template <class T>
__device__ __forceinline__ Image<T> as_three_colours(const Images& images, int64_t offset) {
  Image<T> image = images.image_at<T>(offset);
  if (image.colours() == 1) image.channel_stride = 0;
  return image;
}

// What blur_tile asks for. Forward goes across and then along; the adjoint, along and then across.
// The first pass reads `source`, and the second what the first left.
template <bool kFirst, bool kAdjoint, class T = float>
struct Pass {
  static constexpr bool kAcross = kFirst != kAdjoint, kTapsByDepth = kAcross;

  const Passes& job;
  Wedge wedge;
  Image<T> source;

  __device__ __forceinline__ bool needs(Span rows, Span columns) const {
    const int margin = result_margin(kFirst, kAdjoint, job.retina.radius);
    return !(wedge.of_rows ? wedge.span(rows, margin) & columns
                           : wedge.span(columns, margin) & rows)
                .empty();
  }

  __device__ __forceinline__ void read(const SlabShare& share, Pixel (&pixels)[kSlabShare]) const {
    FOV_UNROLL
    for (int i = 0; i < kSlabShare; ++i) {
      const int y = share.y[i], x = share.x[i];
      if constexpr (kFirst) {
        FOV_UNROLL
        for (int c = 0; c < 3; ++c) pixels[i].colours[c] = to_float(source.at(c, y, x));
      } else {
        const bool written = covers(wedge, y, x, job.retina.radius);
        pixels[i] = job.halfway_of(wedge.of_rows)[written ? y * job.input.width + x : -1];
      }
    }
  }

  __device__ __forceinline__ Pixel finish(int y, int x, Pixel pixel) const {
    float (&colours)[3] = pixel.colours;
    FOV_UNROLL
    for (int c = 0; c < 3 && kFirst && kAdjoint; ++c) {
      colours[c] = covers(wedge, y, x, 0) ? colours[c] * border_factors(job.input, y, x) : 0;
    }
    if (kFirst) pixel.mean = (colours[0] + colours[1] + colours[2]) * (1.0f / 3);
    return pixel;
  }

  __device__ __forceinline__ auto taps(int index) const {
    const Line* lines = job.lines_of(wedge.of_rows);
    return [lines, index, mirror = job.mirror(wedge.of_rows), own = lines[index]](int offset) {
      const Line line = kAcross && kAdjoint ? lines[mirror(index + offset)] : own;
      const float square = offset * offset;
      const Taps taps{exp2f(-line.falloffs[kColour] * square),
                      exp2f(-line.falloffs[kGrey] * square)};
      return kAcross ? taps
                     : Taps{taps.colour * line.scales[kColour], taps.grey * line.scales[kGrey]};
    };
  }

  // False, for the whole block, if the tile needs nothing of this wedge.
  __device__ __forceinline__ bool run(TileMemory& memory, const Tile& tile,
                                      Pixel (&sums)[kRun]) const {
    if (!needs(tile.rows, tile.columns)) return false;
    const bool vertical = wedge.of_rows == kAcross;
    blur_tile(memory, tile, job.mirror(vertical), vertical, job.retina.radius, *this, sums);
    return true;
  }
};

}  // namespace fov::cuda
