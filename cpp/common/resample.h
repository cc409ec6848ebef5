// What warps, glimpses and crops share. A job's `sampler(n)` knows the source image of output n,
// and how each pixel reads it: at one point, bilinearly, or through a separable filter. Outside the
// source there are zeros.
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
FOV_INLINE Floats in_frame(Floats place, Floats size) {
  const Floats first = Floats{} - 1.0f;
  place = place > first ? place : first;
  return place < size ? place : size;
}

template <class Floats>
FOV_INLINE Floats in_frame(Floats place, int size) {
  return in_frame(place, Floats{} + static_cast<float>(size));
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

// Adds `weight` times the image at `point` to `sums`.
template <class T>
FOV_INLINE void add_sample(const Image<T>& image, Point point, float weight,
                           float (&sums)[kMaxChannels]) {
  FOV_UNROLL
  for (int corner = 0; corner < 4; ++corner) {
    const Tap tap(point, image, corner / 2, corner % 2);
    float values[kMaxChannels];
    read_channels(image, tap.y, tap.x, weight != 0 && tap.counts(), values);
    FOV_UNROLL
    for (int c = 0; c < kMaxChannels; ++c) sums[c] += weight * tap.weight() * values[c];
  }
}

struct Slope {
  float x, y;
};

// The gradient in `point` of the image there, with its channels weighted by `upstream`.
template <class T>
FOV_INLINE Slope slope_at(const Image<T>& image, Point point,
                          const float (&upstream)[kMaxChannels]) {
  // A point clamped to -1 stays black whichever way it moves.
  const bool outside =
      point.y.index + point.y.fraction == -1 || point.x.index + point.x.fraction == -1;
  Slope slope{};
  FOV_UNROLL
  for (int corner = 0; corner < 4; ++corner) {
    const int down = corner / 2, right = corner % 2;
    const Tap tap(point, image, down, right);
    float values[kMaxChannels], product = 0;
    read_channels(image, tap.y, tap.x, tap.inside && !outside, values);
    FOV_UNROLL
    for (int c = 0; c < kMaxChannels; ++c) product += upstream[c] * values[c];
    slope.x += (right ? product : -product) * tap.row_weight;
    slope.y += (down ? product : -product) * tap.column_weight;
  }
  return slope;
}

// The sampler of a separable filter. An axis's `taps(output)` has the `span` of the input pixels
// that the output reads, and their `weight(input)`. A span lies on the image, and neither of its
// ends falls from one output to the next.
template <class Axis>
struct Separable {
  int64_t image;
  bool valid;
  Axis rows, columns;
};

// The part of [begin, end) that lies in `limits`, or an empty span at their nearer end.
FOV_INLINE Span span_within(int begin, int end, Span limits) {
  return {clamped(begin, limits.begin, limits.end), clamped(end, limits.begin, limits.end)};
}

// An adjoint reads `output`, and adds to `input`, which is then float32 and starts at zero.
struct ResampleJob {
  int64_t count;
  Images input, output;
};

}  // namespace fov
