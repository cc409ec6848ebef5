// A mipmap: each level halves the one before with the filter (1, 3, 3, 1) / 8, over zeros, and
// keeps every pixel that the filter reaches. Level 0 is the image.
//
// A pixel of level l covers an area of 4^l pixels, and is blurred by a variance of (4^l - 1) / 4.
// So a blend of two levels that is linear in the area has a variance of (area - 1) / 4 too.
#pragma once

#include "common/resample.h"

namespace fov {

constexpr int kMaxLevels = 16;

FOV_INLINE int level_size(int size, int level) { return ((size - 3) >> level) + 3; }

FOV_INLINE Shape level_shape(Shape shape, int level) {
  return {shape.channels, level_size(shape.height, level), level_size(shape.width, level)};
}

// Where a coordinate of the image lies on the level of this `scale`, 2^-l, in pixel indices.
template <class Floats>
FOV_INLINE Floats level_index(Floats coordinate, Floats scale) {
  return (coordinate - 1.0f) * scale + 0.5f;
}

template <class Floats, class Ints>
FOV_INLINE Floats level_scale(Ints level) {
  return bit_cast<Floats>((127 - level) << 23);
}

// The two levels around an area from 1 to 4^top: `finer`, and the next, which has the weight
// `share`.
template <class Floats, class Ints>
struct LevelBlend {
  Ints finer;
  Floats share;

  FOV_INLINE explicit LevelBlend(Floats area) : finer(((bit_cast<Ints>(area) >> 23) - 127) >> 1) {
    share = (area * level_scale<Floats>(2 * finer) - 1.0f) * (1.0f / 3);
  }
};

// Several halvings in one are three boxes of `factor` pixels, convolved: a sampled quadratic
// spline.
struct ReductionTaps {
  Span span;
  int first, factor;

  FOV_INLINE float weight(int input) const {
    const float from_end = lesser(input - first, first + 3 * factor - 3 - input) + 1;
    const float beyond = greater(from_end - factor, 0.0f), cube = 1.0f * factor * factor * factor;
    return (from_end * (from_end + 1) - 3 * beyond * (beyond + 1)) * (0.5f / cube);
  }
};

// From a window of one level to a window of a coarser one. Both count from their own first pixel.
struct ReductionAxis {
  Span input;
  int output_begin;
  int factor;  // 2 to the power of the levels' difference

  FOV_INLINE ReductionTaps taps(int output) const {
    const int first = factor * (output_begin + output - 2) + 2 - input.begin;
    return {span_within(first, first + 3 * factor - 2, {0, input.size()}), first, factor};
  }
};

}  // namespace fov
