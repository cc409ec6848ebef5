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

  // A point of the input is the sum of its column's terms, its row's, and the centre.
  template <class Floats>
  struct Terms {
    Floats x, y;
  };

  template <class Floats>
  FOV_INLINE Terms<Floats> column_terms(Floats x) const {
    const Floats dx = x - 0.5f * (shape.width - 1) - map.shift_x;
    return {unfused_product(map.matrix[0][0], dx), unfused_product(map.matrix[1][0], dx)};
  }

  FOV_INLINE Terms<float> row_terms(float y) const {
    const float dy = y - 0.5f * (shape.height - 1) - map.shift_y;
    return {unfused_product(map.matrix[0][1], dy), unfused_product(map.matrix[1][1], dy)};
  }

  template <class Floats>
  FOV_INLINE Terms<Floats> places(Terms<Floats> column, Terms<float> row) const {
    return {column.x + row.x + 0.5f * (shape.width - 1),
            column.y + row.y + 0.5f * (shape.height - 1)};
  }

  template <class Lanes, class Floats>
  FOV_INLINE void sources(float y, Floats x, Floats& source_y, Floats& source_x) const {
    const Terms<Floats> place = places(column_terms(x), row_terms(y));
    source_x = in_frame(round_to_whole(place.x), shape.width);
    source_y = in_frame(round_to_whole(place.y), shape.height);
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
