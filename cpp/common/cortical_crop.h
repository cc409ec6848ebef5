// One of the cortical crops: a square around the fixation, blurred with a deviation of half the
// step, of which every step-th pixel is kept. The blur sees zeros beyond the square.
#pragma once

#include "common/resample.h"

namespace fov {

// A Gaussian that is cut at four deviations, or two steps.
struct GaussianTaps {
  Span span;
  int centre;
  float exponent, height;

  FOV_INLINE float weight(int input) const {
    const float distance = input - centre;
    return height * expf(exponent * distance * distance);
  }
};

struct GaussianAxis {
  int corner, step;
  Span inside;  // the part of the square that lies on the image
  float height;

  FOV_INLINE GaussianTaps taps(int output) const {
    const int centre = corner + output * step + step / 2;
    return {span_within(centre - 2 * step, centre + 2 * step + 1, inside), centre,
            -2.0f / step / step, height};
  }
};

struct CorticalCropJob : ResampleJob {
  PerImage<float> fixations;
  int step;
  float height;  // of the normalised Gaussian

  FOV_INLINE GaussianAxis axis(float fixation, int input_size) const {
    const int side = step * output.width;
    const int corner =
        static_cast<int>(clamped<float>(floorf(fixation), -kMaxSide, 2 * kMaxSide)) - side / 2;
    return {corner, step, span_within(corner, corner + side, {0, input_size}), height};
  }

  FOV_INLINE Separable<GaussianAxis> sampler(int64_t n) const {
    const float x = fixations.at(n, 0), y = fixations.at(n, 1);
    return {n, is_finite(x) && is_finite(y), axis(y, input.height), axis(x, input.width)};
  }
};

}  // namespace fov
