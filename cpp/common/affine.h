// Affine views about the image's centre, with nearest sampling.
#pragma once

#include "common/resample.h"

namespace fov {

constexpr int kMaxViews = 8;

// From the output to the input, in pixel indices.
struct AffineMap {
  float matrix[2][2];  // on (x, y)
  float shift_x, shift_y;
};

// Fused with a sum, a product would settle rounding ties otherwise on some devices.
template <class Floats>
FOV_INLINE Floats unfused_product(float factor, Floats values) {
#ifdef __CUDA_ARCH__
  return __fmul_rn(factor, values);
#else
  const volatile Floats product = factor * values;
  return product;
#endif
}

struct Affine {
  static constexpr bool valid = true;

  int64_t image;
  Shape shape;
  AffineMap map;

  FOV_INLINE bool interpolates() const { return false; }

  template <class Lanes, class Floats>
  FOV_INLINE void sources(float y, Floats x, Floats& source_y, Floats& source_x) const {
    const float centre_y = 0.5f * (shape.height - 1), centre_x = 0.5f * (shape.width - 1);
    const float dy = y - centre_y - map.shift_y;
    const Floats dx = x - centre_x - map.shift_x;
    const auto place = [&](const float (&row)[2], float centre, int size) {
      return in_frame(
          round_to_whole(unfused_product(row[0], dx) + unfused_product(row[1], dy) + centre), size);
    };
    source_x = place(map.matrix[0], centre_x, shape.width);
    source_y = place(map.matrix[1], centre_y, shape.height);
  }

  FOV_INLINE Point at(int y, int x) const { return source_point(*this, y, x); }
};

// The innermost leading dimension counts the views.
struct AffineJob : ResampleJob {
  int views;
  AffineMap maps[kMaxViews];

  FOV_INLINE Affine sampler(int64_t n) const { return {n, input, maps[n % views]}; }
};

}  // namespace fov
