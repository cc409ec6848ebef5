// R-Warp: the pixel at offset d from the fixation reads the point at offset (a |d| + b) d.
#pragma once

#include "common/resample.h"

namespace fov {

enum class Sampling { kBilinear, kNearest, kPublished };

// Coordinates here count pixel indices.
struct Warp {
  struct Axis {
    float output_centre, input_centre;
    int size;  // of the input
  };

  int64_t image;
  bool valid;
  Sampling sampling;
  float a, b;
  Axis rows, columns;

  // The published code pads the image by two pixels, and forgets to when it reads.
  static constexpr float kPublishedSlip = 2;

  FOV_INLINE bool interpolates() const { return sampling == Sampling::kBilinear; }

  template <class Floats>
  FOV_INLINE Floats place(const Axis& axis, Floats offset) const {
    Floats place = axis.input_centre + offset;
    if (!interpolates()) place = round_to_whole(place);
    if (sampling == Sampling::kPublished) place -= kPublishedSlip;
    return in_frame(place, axis.size);
  }

  template <class Lanes, class Floats>
  FOV_INLINE void sources(float y, Floats x, Floats& source_y, Floats& source_x) const {
    const float dy = y - rows.output_centre;
    const Floats dx = x - columns.output_centre;
    const Floats scale = a * Lanes::sqrt(dx * dx + dy * dy) + b;
    source_y = place(rows, scale * dy);
    source_x = place(columns, scale * dx);
  }

  FOV_INLINE Point at(int y, int x) const { return source_point(*this, y, x); }
};

struct WarpJob : ResampleJob {
  PerImage<float> fixations;
  Sampling sampling;
  float a, b;

  FOV_INLINE Warp::Axis axis(float fixation, int input_size, int output_size) const {
    constexpr float kFarOff = 1 << 20;  // the whole output is black long before
    fixation = clamped(fixation, -kFarOff, kFarOff);
    if (sampling != Sampling::kPublished) return {fixation - 0.5f, fixation - 0.5f, input_size};
    const float gaze = truncf(floorf(fixation) - 0.5f * input_size);
    return {gaze + 0.5f * (output_size - 1), gaze + 0.5f * input_size, input_size};
  }

  FOV_INLINE Warp sampler(int64_t n) const {
    const float x = fixations.at(n, 0), y = fixations.at(n, 1);
    return {n,
            is_finite(x) && is_finite(y),
            sampling,
            a,
            b,
            axis(y, input.height, output.height),
            axis(x, input.width, output.width)};
  }
};

// Reads `input`, and its warp's gradient in `output`. Writes each pixel's term of the gradient of
// the fixation, as two float32 channels, x and y: summing them elsewhere keeps it deterministic.
struct WarpSlopeJob : WarpJob {
  Images terms;

  template <class T>
  FOV_INLINE void write_term(const Warp& warp, const Image<T>& source, const Image<T>& gradient,
                             const Image<float>& target, int y, int x) const {
    float upstream[kMaxChannels];
    read_channels(gradient, y, x, true, upstream);
    const Slope slope = slope_at(source, warp.at(y, x), upstream);
    // The point's Jacobian is (1 - a r - b) I - a d d^T / r, whose last term vanishes with r.
    const float dx = x - warp.columns.output_centre, dy = y - warp.rows.output_centre;
    const float r = sqrtf(dx * dx + dy * dy);
    const float even = warp.valid ? 1 - a * r - b : NAN;
    const float radial = r > 0 ? a * (slope.x * dx + slope.y * dy) / r : 0;
    target.at(0, y, x) = even * slope.x - radial * dx;
    target.at(1, y, x) = even * slope.y - radial * dy;
  }
};

}  // namespace fov
