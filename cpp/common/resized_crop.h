// The loader's crop: a window of a resized image, of which nothing else is computed. The arithmetic
// is that of torch's `interpolate` on bytes: rows and then columns, with 16-bit weights, each pass
// rounded to bytes.
#pragma once

#include "common/portable.h"

namespace fov {

// The source pixels behind one pixel of a resized axis.
struct ResizeTaps {
  Span span;
  double centre, inverse_width, total;
  bool bicubic;

  FOV_INLINE double filter(int source) const {
    const double x = fabs((source - centre + 0.5) * inverse_width);
    if (!bicubic) return x < 1 ? 1 - x : 0;
    if (x < 1) return (1.5 * x - 2.5) * x * x + 1;
    return x < 2 ? ((-0.5 * x + 2.5) * x - 4) * x + 2 : 0;
  }

  FOV_INLINE int32_t weight(int source, int bits) const {
    const double scaled = filter(source) / total * (1 << bits);
    return static_cast<int32_t>(scaled < 0 ? scaled - 0.5 : scaled + 0.5);
  }
};

// An axis of `source` pixels is resized to `resized`, and `count` are kept from `first` on.
struct CropAxis {
  int source, resized, first, count;
  bool flip, reflect, bicubic;  // Past its ends the axis is reflected, or else black.
  int bits;                     // of a weight's fraction

  FOV_INLINE ResizeTaps taps_of_resized(int index) const {
    const double scale = static_cast<double>(source) / resized, width = greater(scale, 1.0);
    const double centre = scale * (index + 0.5), support = bicubic ? 2 * width : width;
    const Span span{static_cast<int>(centre - support + 0.5),
                    static_cast<int>(centre + support + 0.5)};
    ResizeTaps taps{span & Span{0, source}, centre, 1 / width, 0, bicubic};
    for (int i = taps.span.begin; i < taps.span.end; ++i) taps.total += taps.filter(i);
    return taps;
  }

  FOV_INLINE ResizeTaps taps_of_kept(int index) const {
    index = first + (flip ? count - 1 - index : index);
    if (!reflect && (index < 0 || index >= resized)) return {};
    return taps_of_resized(reflected(index, resized));
  }
};

// For a scalar or a vector.
template <class Sums>
FOV_INLINE Sums round_to_level(Sums sums, int bits) {
  sums = (sums + (1 << (bits - 1))) >> bits;
  sums = sums < 0 ? Sums{} : sums;
  return sums > 255 ? Sums{} + 255 : sums;
}

struct CropJob {
  const uint8_t* pixels;  // [rows.source, columns.source, 3 or more]
  int64_t row_stride, pixel_stride, channel_stride;
  int channels;
  uint8_t* output;  // [3, rows.count, columns.count], contiguous
  CropAxis rows, columns;
};

}  // namespace fov
