// What R-Warp and glimpses share. Each output pixel reads one point of a source image, bilinearly,
// with zeros outside it. A job's `sampler(n)` knows the source image and the points of output n.
#pragma once

#include "common/views.h"

namespace fov {

// Between the pixel `index` and the next one. Nearest sampling leaves no fraction.
struct Coordinate {
  int index;
  float fraction;
};

struct Point {
  Coordinate y, x;
};

// Halves go to even. For scalars and vectors of magnitude under 2^22.
template <class Floats>
FOV_INLINE Floats round_to_whole(Floats value) {
  return (value + 0x1.8p23f) - 0x1.8p23f;
}

FOV_INLINE Coordinate split(float position) {
  const float index = floorf(position);
  return {static_cast<int>(index), position - index};
}

// One of the four pixels around a point.
struct Tap {
  int y, x;
  float row_weight, column_weight;
  bool inside;

  FOV_INLINE Tap(Point point, Shape shape, int down, int right)
      : y(point.y.index + down),
        x(point.x.index + right),
        row_weight(down ? point.y.fraction : 1 - point.y.fraction),
        column_weight(right ? point.x.fraction : 1 - point.x.fraction),
        inside(static_cast<unsigned>(y) < static_cast<unsigned>(shape.height) &&
               static_cast<unsigned>(x) < static_cast<unsigned>(shape.width)) {}

  FOV_INLINE float weight() const { return row_weight * column_weight; }
  // A pixel without weight is not read, so a NaN beside a point stays out of it.
  FOV_INLINE bool counts() const { return inside && weight() != 0; }
};

// Zeros unless `wanted`. Without a branch, a GPU overlaps the loads of several calls.
template <class T>
FOV_INLINE void read_channels(const Image<T>& image, int y, int x, bool wanted,
                              float (&values)[kMaxChannels]) {
  FOV_UNROLL
  for (int c = 0; c < kMaxChannels; ++c) {
    values[c] = to_float(wanted && c < image.channels ? image.at(c, y, x) : T{});
  }
}

// The adjoint at one output pixel. add(sum, term) adds to an element of `sums`.
template <class T, class Add>
FOV_INLINE void scatter(const Image<T>& gradient, int y, int x, Point point,
                        const Image<float>& sums, Add add) {
  float values[kMaxChannels];
  read_channels(gradient, y, x, true, values);
  FOV_UNROLL
  for (int corner = 0; corner < 4; ++corner) {
    const Tap tap(point, sums, corner / 2, corner % 2);
    if (!tap.counts()) continue;
    FOV_UNROLL
    for (int c = 0; c < kMaxChannels; ++c) {
      if (c < sums.channels) add(sums.at(c, tap.y, tap.x), tap.weight() * values[c]);
    }
  }
}

// An adjoint reads `output`, and adds to `input`, which is then float32 and starts at zero.
struct ResampleJob {
  int64_t count;
  Images input, output;
};

}  // namespace fov
