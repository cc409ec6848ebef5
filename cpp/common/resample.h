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

// Calls visit(y, x, down, right) for the pixels around `point` that are in the image.
template <class Visit>
FOV_INLINE void for_each_neighbour(Point point, Shape shape, Visit visit) {
  FOV_UNROLL
  for (int corner = 0; corner < 4; ++corner) {
    const int down = corner / 2, right = corner % 2;
    const int y = point.y.index + down, x = point.x.index + right;
    if (Span{0, shape.height}.contains(y) && Span{0, shape.width}.contains(x)) {
      visit(y, x, down, right);
    }
  }
}

FOV_INLINE float weight(Coordinate coordinate, int step) {
  return step ? coordinate.fraction : 1 - coordinate.fraction;
}

// Calls visit(y, x, weight) for the pixels that a point reads.
template <class Visit>
FOV_INLINE void for_each_tap(Point point, Shape shape, Visit visit) {
  for_each_neighbour(point, shape, [&](int y, int x, int down, int right) {
    const float share = weight(point.y, down) * weight(point.x, right);
    if (share != 0) visit(y, x, share);
  });
}

template <class T>
FOV_INLINE void read_channels(const Image<T>& image, int y, int x, float (&values)[kMaxChannels]) {
  FOV_UNROLL
  for (int c = 0; c < kMaxChannels; ++c) {
    values[c] = c < image.channels ? to_float(image.at(c, y, x)) : 0;
  }
}

// The adjoint at one output pixel. add(sum, term) adds to an element of `sums`.
template <class T, class Add>
FOV_INLINE void scatter(const Image<T>& gradient, int y, int x, Point point,
                        const Image<float>& sums, Add add) {
  float values[kMaxChannels];
  read_channels(gradient, y, x, values);
  for_each_tap(point, sums, [&](int row, int column, float share) {
    FOV_UNROLL
    for (int c = 0; c < kMaxChannels; ++c) {
      if (c < sums.channels) add(sums.at(c, row, column), share * values[c]);
    }
  });
}

// An adjoint reads `output`, and adds to `input`, which is then float32 and starts at zero.
struct ResampleJob {
  int64_t count;
  Images input, output;
};

}  // namespace fov
