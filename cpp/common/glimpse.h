// Crop and resize in one step. Points are clamped to the box, not to the image, which is what makes
// it equal to cropping first.
#pragma once

#include "common/resample.h"

namespace fov {

// A triangular filter, in which a pixel counts by the share of it that [begin, end] covers.
struct Triangle {
  Span span;
  float origin;  // the input pixel from which the next three count
  float centre, begin, end;
  float slope, height;

  FOV_INLINE float at(float pixel) const {
    return greater(1 - fabsf(pixel - centre) * slope, 0.0f);
  }

  FOV_INLINE float weight(int input) const {
    const float pixel = input - origin;
    return at(pixel) * height * lesser(pixel + 1 - begin, 1.0f) * lesser(end - pixel, 1.0f);
  }

  // The sum of `at` over the pixels from `from` to `to` - 1, which lie on one side of the centre.
  FOV_INLINE float flank(float from, float to) const {
    return (to - from) * at(0.5f * (from + to - 1));
  }
};

// One axis of a box.
class Interval {
 public:
  FOV_INLINE Interval(float begin, float end, int input_size, int output_size, bool nearest,
                      bool antialias)
      : size_(input_size), nearest_(nearest) {
    const float length = end - begin;
    valid_ = length >= 0 && is_finite(length);
    // An empty box reads black, from beyond the image.
    whole_ = valid_ && length > 0 ? floorf(begin) : -2;
    rest_ = valid_ && length > 0 ? begin - whole_ : 0;
    step_ = valid_ ? length / output_size : 0;
    // A box under a pixel wide reads its centre.
    first_ = valid_ ? lesser(0.0f, (length - 1) / 2) : 0;
    last_ = valid_ ? greater(length - 1, first_) : 0;
    widened_ = antialias && !nearest && step_ > 1;
  }

  FOV_INLINE bool valid() const { return valid_; }

  // Whether antialiasing widens the taps.
  FOV_INLINE bool widened() const { return widened_; }

  // Whether output i reads pixel i + shift() alone.
  FOV_INLINE bool only_shifts() const { return step_ == 1 && rest_ == 0; }
  FOV_INLINE int shift() const { return clamped<float>(whole_, -2 * kMaxSide, kMaxSide); }

  // The index lies in [-2, size].
  FOV_INLINE Coordinate at(int output) const {
    // The whole part is added last, so a small box keeps its precision in a large image.
    const float offset = rest_ + clamped((output + 0.5f) * step_ - 0.5f, first_, last_);
    const float steps = floorf(nearest_ ? offset + 0.5f : offset);
    return {static_cast<int>(clamped<float>(whole_ + steps, -2, size_)),
            nearest_ ? 0 : offset - steps};
  }

  // The pixels of the image that have weight at a point.
  FOV_INLINE Span neighbours(Coordinate point) const {
    return span_within(point.index, point.index + 1 + (point.fraction != 0), {0, size_});
  }

  FOV_INLINE Triangle taps(int output) const {
    if (widened_) return wide_taps(output);
    const Coordinate point = at(output);
    const float origin = point.index;
    return {neighbours(point), origin, point.fraction, -INFINITY, INFINITY, 1, 1};
  }

 private:
  // Antialiasing stretches the triangle to the step, cuts it to the box, and normalises it.
  FOV_INLINE Triangle wide_taps(int output) const {
    const float centre = rest_ + (output + 0.5f) * step_ - 0.5f, end = rest_ + last_ + 1;
    const float low = greater(floorf(centre - step_) + 1, 0.0f),
                high = lesser(ceilf(centre + step_), ceilf(end)),
                middle = clamped(floorf(centre) + 1, low, high);
    const auto on_image = [&](float pixel) -> int {
      return clamped<float>(whole_ + pixel, 0, size_);
    };
    Triangle taps{{on_image(low), on_image(high)}, whole_, centre, rest_, end, 1 / step_, 1};
    const float uncovered = rest_ * taps.at(0) + (ceilf(end) - end) * taps.at(ceilf(end) - 1);
    taps.height = 1 / (taps.flank(low, middle) + taps.flank(middle, high) - uncovered);
    return taps;
  }

  int size_;
  bool nearest_, valid_, widened_;
  float whole_, rest_, step_, first_, last_;
};

// Its `image` is negative if the index is out of range.
struct Glimpse : Separable<Interval> {
  FOV_INLINE Point at(int y, int x) const { return {rows.at(y), columns.at(x)}; }
};

struct GlimpseJob : ResampleJob {
  int64_t input_count;
  PerImage<float> boxes;
  PerImage<int64_t> indices;
  bool nearest, antialias;

  FOV_INLINE Glimpse sampler(int64_t n) const {
    const Interval rows(boxes.at(n, 1), boxes.at(n, 3), input.height, output.height, nearest,
                        antialias);
    const Interval columns(boxes.at(n, 0), boxes.at(n, 2), input.width, output.width, nearest,
                           antialias);
    const int64_t index = indices.at(n), image = index < input_count ? index : -1;
    return {{image, image >= 0 && rows.valid() && columns.valid(), rows, columns}};
  }
};

}  // namespace fov
