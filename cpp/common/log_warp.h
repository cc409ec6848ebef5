// The log-polar and the cortical warp. A pixel at the distance d from the output's origin reads the
// image at the eccentricity fovea * (exp(growth * d) - 1). In a log-polar output, d is the column
// and the row gives the angle. A cortical output has its origin in the middle, and keeps angles.
//
// To anti-alias, a pixel whose neighbours lie `step` pixels away reads the mipmap. The
// interpolation adds a variance of (area - 1) / 6 to the mipmap's, so the area 1 + 0.6 (step^2 - 1)
// makes it (step^2 - 1) / 4 in all.
//
// Level 0 alone has had no filter, and its finest checks alias from a step of 1 / sqrt(2). So from
// there it is read at the four corners of a small square, which at a side of one pixel cancel them.
#pragma once

#include "common/mipmap.h"

namespace fov {

// exp(x) - 1 for x from 0 to 80, to float precision near 0 too.
template <class Lanes, class Floats>
FOV_INLINE Floats exp_minus_one(Floats x) {
  using Ints = typename Lanes::Ints;
  const Floats shifted = x * 1.44269504f + 0x1.8p23f, whole = shifted - 0x1.8p23f;
  const Floats rest = x - whole * 0.693359375f + whole * 2.12194440e-4f;  // ln 2, in two parts
  const Floats power = bit_cast<Floats>(((bit_cast<Ints>(shifted) & 0xFF) + 127) << 23);
  return power * rest * taylor_series<1, 7, 1>(rest) + (power - 1.0f);
}

// What all the images of a call share.
struct LogGeometry {
  // The corners of a very oblong cortical output stop here, far off any image.
  static constexpr float kMaxExponent = 40;

  bool polar;
  float fovea, growth;
  float turn;                // the angle between rows, or 0 in a cortical output
  float centre_x, centre_y;  // of a cortical output, in pixel indices
  int top;                   // the coarsest level that is read; 0 without anti-aliasing

  // What the pixels of an output row share: their direction, or their distance below the centre.
  struct Row {
    float x, y;
  };

  // What pixels read: offsets from the fixation, areas of the mipmap, and how far the corners lie
  // along each axis on level 0.
  template <class Floats>
  struct Reads {
    Floats x, y, area, spread;

    // The same reads at one of the square's corners.
    FOV_INLINE Reads corner(int number) const {
      return {number % 2 ? x + spread : x - spread, number / 2 ? y + spread : y - spread, area,
              spread};
    }
  };

  FOV_INLINE Row row(int y) const {
    return polar ? Row{cosf(turn * y), sinf(turn * y)} : Row{0, y - centre_y};
  }

  template <class Lanes, class Floats>
  FOV_INLINE Floats eccentricity(Floats distance) const {
    return fovea * exp_minus_one<Lanes>(lesser(growth * distance, Floats{} + kMaxExponent));
  }

  template <class Floats>
  FOV_INLINE Floats step_at(Floats eccentricity) const {
    return greater((eccentricity + fovea) * growth, eccentricity * turn);
  }

  template <class Floats>
  FOV_INLINE Floats spread(Floats eccentricity) const {
    const float most = top > 0 ? 0.5f : 0;
    return clamped(step_at(eccentricity) - 0.70710678f, Floats{}, Floats{} + most);
  }

  template <class Floats>
  FOV_INLINE Floats area(Floats eccentricity) const {
    const Floats step = step_at(eccentricity);
    const float most = static_cast<float>(1 << 2 * top);
    return clamped(0.4f + 0.6f * step * step, Floats{} + 1.0f, Floats{} + most);
  }

  // The inverse of `area`.
  FOV_INLINE float eccentricity_of(float area) const {
    const float step = sqrtf((area - 0.4f) / 0.6f), radial = step / growth - fovea;
    return polar ? lesser(radial, step / turn) : radial;
  }

  template <class Lanes, class Floats>
  FOV_INLINE Reads<Floats> reads(Row row, Floats x) const {
    if (polar) {
      const Floats radius = eccentricity<Lanes>(x);
      return {radius * row.x, radius * row.y, area(radius), spread(radius)};
    }
    const Floats dx = x - centre_x, distance = Lanes::sqrt(dx * dx + row.y * row.y);
    const Floats radius = eccentricity<Lanes>(distance);
    const Floats scale = radius / greater(distance, Floats{} + 0.5f);  // only the centre is nearer
    return {scale * dx, scale * row.y, area(radius), spread(radius)};
  }

  // The largest eccentricity in an output of this shape.
  FOV_INLINE float reach(Shape output) const {
    return eccentricity<OneLane>(polar ? output.width - 1.0f : hypotf(centre_x, centre_y));
  }
};

struct LogWarpJob : ResampleJob {
  PerImage<float> fixations;
  LogGeometry geometry;
  bool nearest;
  // For the slopes alone, which read `input`, and its warp's gradient in `output`. They write each
  // pixel's term of the gradient of the fixation here, as R-Warp's do.
  Images terms;
};

}  // namespace fov
