// The levels of the variable blur: copies of the image under ever wider Gaussians. Level 0 is the
// image, level 1 has a sigma of 0.6, and the others follow a quarter of an octave apart.
//
// A pixel's sigma gives it a position among the levels. From 0 to 1 that is linear in sigma², and
// the pixel blends those two levels. Beyond, it is linear in log sigma, and the pixel takes the
// parabola through the three levels of its segment: 1 to 3, 3 to 5, and so on.
#pragma once

#include "common/views.h"

namespace fov {

constexpr double kFirstSigma = 0.6;

// Level 61 has a sigma of 19,661. Sets of its 31 segments fit in a word.
constexpr int kMostBlurLevels = 62;

// Fine levels are made at full size, and coarse ones on grids that shrink as sigma grows.
constexpr int kFirstCoarse = 9;

FOV_INLINE double level_sigma(int level) { return kFirstSigma * exp2((level - 1) / 4.0); }

// Where the Gaussian of a fine level is cut.
FOV_INLINE constexpr int fine_radius(int level) {
  constexpr int kRadii[kFirstCoarse] = {0, 2, 2, 3, 3, 4, 5, 5, 6};
  return kRadii[level];
}
constexpr int kMaxFineRadius = 6;

// The level from which a coarse one is made. Only the ends of segments are built upon.
FOV_INLINE int source_level(int level) { return level == kFirstCoarse ? 0 : level - 1 - level % 2; }

// The set of segments in which a level has weight. Segment 0 lies between levels 0 and 1.
FOV_INLINE uint32_t segments_of(int level) { return 1u << level / 2 | 1u << (level + 1) / 2; }

// From sigma to positions, for images of one shape.
struct LevelScale {
  int top;         // the last level, in which the image is flat
  float greatest;  // of `ratio`

  static LevelScale of(Shape shape) {
    const double flat = 1.25 * greater(shape.height, shape.width);
    int top = kFirstCoarse;
    while (top + 1 < kMostBlurLevels && level_sigma(top) < flat) top += 2;
    return {top, nextafterf(1 << top / 2, 0)};
  }

  // (sigma / 0.6)², whose exponent counts the segments. NaN becomes 0.
  template <class Floats>
  FOV_INLINE Floats ratio(Floats sigma) const {
    constexpr float kScale = 1 / (kFirstSigma * kFirstSigma);
    return clamped(sigma * sigma * kScale, Floats{}, greatest - Floats{});
  }

  template <class Ints, class Floats>
  FOV_INLINE Ints segment(Floats sigma) const {
    return greater((bit_cast<Ints>(ratio(sigma)) >> 23) - 126, Ints{});
  }

  // 1 + 2 log2(ratio) from level 1 on. It stays short of the next segment, whatever the rounding.
  template <class Lanes, class Floats>
  FOV_INLINE Floats position(Floats sigma) const {
    constexpr float kRootTwo = 1.41421356f, kScale = 4 / 0.69314718f;
    const Floats value = ratio(sigma);
    const auto bits = bit_cast<typename Lanes::Ints>(value);
    const Floats mantissa = bit_cast<Floats>((bits & 0x7FFFFF) | 0x3F800000);
    const Floats z = (mantissa - kRootTwo) / (mantissa + kRootTwo), square = z * z;
    const Floats from_middle = z * (kScale + square * (kScale / 3 + square * (kScale / 4.9f)));
    const Floats middle = Lanes::to_floats(2 * (bits >> 23) - 252);
    const Floats inside = clamped(from_middle, -1 - Floats{}, 0.99999f - Floats{});
    return value < 1 ? value : middle + inside;
  }

  // The derivative of `position`.
  template <class Floats>
  FOV_INLINE Floats rate(Floats sigma) const {
    constexpr float kBelow = 2 / (kFirstSigma * kFirstSigma), kAbove = 4 / 0.69314718f;
    const Floats value = ratio(sigma);
    return value < 1 ? kBelow * sigma : value < greatest ? kAbove / sigma : Floats{};
  }
};

// A level's weight at each position: (1 - d)(1 + bend · d), at a distance d from it.
struct LevelWeight {
  float level, reach, bend;

  FOV_INLINE explicit LevelWeight(int index)
      : level(index), reach(1 + index % 2), bend(index % 2 ? -0.5f : 1) {}

  template <class Floats>
  FOV_INLINE Floats at(Floats position) const {
    const Floats distance = lesser(greater(position - level, level - position), reach - Floats{});
    return (1 - distance) * (1 + bend_at(position) * distance);
  }

  // The derivative of `at`. At the end of a segment it is that of the next one.
  template <class Floats>
  FOV_INLINE Floats slope(Floats position) const {
    const Floats offset = position - level, here = bend_at(position);
    const Floats slope = (offset < 0 ? 1 - here : here - 1) - 2 * here * offset;
    return (position >= level - reach) & (position < level + reach) ? slope : Floats{};
  }

 private:
  template <class Floats>
  FOV_INLINE Floats bend_at(Floats position) const {
    if (level > 1) return bend - Floats{};
    return position < 1 ? Floats{} : bend - Floats{};
  }
};

// Sigma is float32 [..., 1, H, W]. Alpha passes through.
struct VariableBlurJob {
  int64_t count;
  Images input, output, sigma;
  LevelScale scale;
};

// The slopes are each output colour's derivative in its pixel's sigma, in float32.
struct BlurSlopeJob : VariableBlurJob {
  Images slopes;
};

}  // namespace fov
