// What warps and glimpses share. Each output pixel reads one point of a source image, bilinearly,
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

// Clamps to [-1, size], at both ends of which the image is black. NaN becomes -1.
template <class Floats>
FOV_INLINE Floats in_frame(Floats place, int size) {
  const Floats first = Floats{} - 1.0f, last = Floats{} + static_cast<float>(size);
  place = place > first ? place : first;
  return place < last ? place : last;
}

// The point that a pixel reads, from a sampler's `sources`, which serves vectors of pixels too.
template <class Sampler>
FOV_INLINE Point source_point(const Sampler& sampler, int y, int x) {
  float source_y, source_x;
  sampler.template sources<OneLane>(y, static_cast<float>(x), source_y, source_x);
  return {split(source_y), split(source_x)};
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

// An adjoint reads `output`, and adds to `input`, which is then float32 and starts at zero.
struct ResampleJob {
  int64_t count;
  Images input, output;
};

}  // namespace fov
