// The geometry that R-Blur's CPU and CUDA kernels share.
//
// A pixel's blur depends on max(dx, dy), its distance from the fixation. The diagonals through the
// fixation split the image in two wedges: where dy >= dx the blur depends on the row alone, and
// elsewhere on the column alone. Call that row or column a *line*, and a place on it a *position*.
// Within a wedge, a pass *across* the lines and then one *along* them, both with the output line's
// Gaussian, is the exact 2-D blur.
//
// The adjoint runs the passes in reverse order, and the pass across takes its taps from the source
// line. It needs no folding of the reflected margins: a symmetric blur A with reflect padding has
// the transpose D^-1 A D, where D doubles the first and last sample.
#pragma once

#include "common/noise.h"
#include "common/retina.h"

namespace fov {

// Reflect padding, as often as needed, for indices under 2^16. It divides by multiplying, so that
// a GPU needs no branch.
class Mirror {
 public:
  FOV_INLINE explicit Mirror(int size)
      : last_(size - 1), period_(2 * greater(last_, 1)), reciprocal_(UINT32_MAX / period_ + 1) {}

  FOV_INLINE int operator()(int index) const {
    const uint32_t distance = index < 0 ? -index : index;
    const int phase =
        distance - static_cast<uint32_t>(uint64_t{distance} * reciprocal_ >> 32) * period_;
    return lesser(lesser(phase, period_ - phase), last_);
  }

 private:
  int last_, period_;
  uint32_t reciprocal_;
};

// Fills the part of `span` that lies off a line of `size` values.
template <class T>
FOV_INLINE void reflect_margins(T* values, Span span, int size) {
  const auto fill = [&](auto before, auto after) {
    for (int i = span.begin; i < 0; ++i) values[i] = values[before(i)];
    for (int i = size; i < span.end; ++i) values[i] = values[after(i)];
  };
  if (span.begin > -size && span.end < 2 * size) {
    fill([](int i) { return -i; }, [size](int i) { return 2 * (size - 1) - i; });
  } else {
    fill(Mirror(size), Mirror(size));
  }
}

// The diagonal of D, above.
FOV_INLINE float border_factor(int index, int size) {
  return index == 0 || index == size - 1 ? 2.0f : 1.0f;
}

// One axis of an image, seen from the fixation. Acuity changes at whole distances only, so the
// geometry is in integers, and the wedges meet without a gap however the fixation rounds.
struct Axis {
  int size;
  int low, high;  // the nearest pixel centre on either side of the fixation

  Axis() = default;
  FOV_INLINE Axis(int size, float fixation) : size(size) {
    constexpr float kPastEveryRing = 1 << 20;
    const float index = clamped(fixation - 0.5f, -kPastEveryRing, kPastEveryRing);
    low = static_cast<int>(floorf(index));
    high = static_cast<int>(ceilf(index));
  }

  FOV_INLINE Span all() const { return {0, size}; }
  // floor(|index + 0.5 - fixation|)
  FOV_INLINE int distance(int index) const { return greater(index - high, low - index); }
  FOV_INLINE Span within(int distance) const { return {low - distance, high + distance + 1}; }
};

struct Wedge {
  bool of_rows;
  Axis lines, positions;

  // How far from the fixation the wedge goes on a line. The rows own the diagonals.
  FOV_INLINE int extent(int line) const { return lines.distance(line) - (of_rows ? 0 : 1); }

  FOV_INLINE bool covers(int line, int position, int margin = 0) const {
    return positions.distance(position) <= extent(line) + margin;
  }

  // The positions that the wedge covers on any of the lines of `strip`.
  FOV_INLINE Span span(Span strip, int margin = 0) const {
    const int widest = greater(extent(strip.begin), extent(strip.end - 1));
    return positions.within(widest + margin) & positions.all();
  }

  // The lines, around the fixation, on which the wedge covers none of the positions of `strip`.
  FOV_INLINE Span lines_short_of(Span strip, int margin = 0) const {
    const int nearest = positions.distance(clamped(positions.low, strip.begin, strip.end - 1));
    return lines.within(nearest - margin - (of_rows ? 1 : 0));
  }
};

// How far beyond its wedge a pass has results. The pass along reads a radius beyond it, and each of
// the adjoint's passes spreads it by one.
FOV_INLINE int result_margin(bool first_pass, bool adjoint, int radius) {
  return radius * (first_pass ? 1 : adjoint ? 2 : 0);
}

// One pathway's Gaussian on one line, and its share of the blend.
struct Blur {
  float falloff, weight;
};

struct Gaze {
  float x, y;
  int viewing_distance;
  bool valid;

  FOV_INLINE Wedge wedge(bool of_rows, Shape shape) const {
    const Axis rows(shape.height, y), columns(shape.width, x);
    return of_rows ? Wedge{true, rows, columns} : Wedge{false, columns, rows};
  }
};

struct RBlurJob {
  int64_t count;
  Images input, output;
  PerImage<float> fixations;            // without data, the blur is uniform
  PerImage<int64_t> viewing_distances;  // or, where this has no data,
  PerImage<float> distance_draws;       // uniform numbers that choose them
  Retina retina;
  bool desaturate;
  Noise noise;

  FOV_INLINE Gaze gaze(int64_t n) const {
    // From far above the image, all of it lies in one wedge.
    if (!fixations.data) return {0, -2 * kMaxSide, 0, true};
    const float x = fixations.at(n, 0), y = fixations.at(n, 1);
    int64_t distance;
    if (viewing_distances.data) {
      distance = viewing_distances.at(n);
    } else {
      const float choices = retina.viewing_distances();
      distance = static_cast<int>(clamped(distance_draws.at(n) * choices, 0.0f, choices - 1));
    }
    return {x, y, static_cast<int>(clamped<int64_t>(distance, 0, kMaxRings)),
            is_finite(x) && is_finite(y) && distance >= 0};
  }

  FOV_INLINE void find_blurs(int distance, int viewing_distance, Blur (&blurs)[kPathways]) const {
    const Acuity colour = retina.acuity(kColour, distance, viewing_distance);
    const Acuity grey = retina.acuity(kGrey, distance, viewing_distance);
    const float grey_weight = desaturate ? grey.value / (colour.value + grey.value) : 0;
    blurs[kColour] = {colour.falloff, 1 - grey_weight};
    blurs[kGrey] = {grey.falloff, grey_weight};
  }
};

}  // namespace fov
