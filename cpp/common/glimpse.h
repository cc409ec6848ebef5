// Crop and resize in one step. Points are clamped to the box, not to the image, which is what makes
// it equal to cropping first.
#pragma once

#include "common/resample.h"

namespace fov {

class Interval {
 public:
  FOV_INLINE Interval(float begin, float end, int input_size, int output_size, bool nearest)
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
  }

  FOV_INLINE bool valid() const { return valid_; }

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

 private:
  int size_;
  bool nearest_, valid_;
  float whole_, rest_, step_, first_, last_;
};

struct Glimpse {
  int64_t image;  // negative if out of range
  bool valid;
  Interval rows, columns;

  FOV_INLINE Point at(int y, int x) const { return {rows.at(y), columns.at(x)}; }
};

struct GlimpseJob : ResampleJob {
  int64_t input_count;
  PerImage<float> boxes;
  PerImage<int64_t> indices;
  bool nearest;

  FOV_INLINE Glimpse sampler(int64_t n) const {
    const Interval rows(boxes.at(n, 1), boxes.at(n, 3), input.height, output.height, nearest);
    const Interval columns(boxes.at(n, 0), boxes.at(n, 2), input.width, output.width, nearest);
    const int64_t index = indices.at(n), image = index < input_count ? index : -1;
    return {image, image >= 0 && rows.valid() && columns.valid(), rows, columns};
  }
};

}  // namespace fov
