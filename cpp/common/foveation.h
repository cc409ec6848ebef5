// The sigma map of Foveate: each pixel's eccentricity, and a profile of blur along it.
#pragma once

#include "common/views.h"

namespace fov {

constexpr int kMaxKnots = 128;

// Sigma in degrees, linear between its knots and constant after the last. There is one meridian
// for every direction, or four: right, up, left and down.
struct Profile {
  int knots, meridians;
  float eccentricities[kMaxKnots], inverse_gaps[kMaxKnots], sigmas[kMaxKnots][4];

  // The last knot that is not beyond `eccentricity`, or the first.
  FOV_INLINE int knot_before(float eccentricity) const {
    int knot = 0;
    for (int step = kMaxKnots / 2; step > 0; step /= 2) {
      if (knot + step < knots && eccentricities[knot + step] <= eccentricity) knot += step;
    }
    return knot;
  }
};

// In degrees, for y ≥ 0, and within 1e-6 of its value.
template <class Floats>
FOV_INLINE Floats angle_of(Floats y, Floats x) {
  constexpr float kSeries[] = {0.99999972f,  -0.33327975f,  0.19895006f,  -0.13537577f,
                               0.084757568f, -0.037749598f, 0.0080965199f};
  const Floats run = greater(x, -x), z = lesser(y, run) / greater(y, run), square = z * z;
  // Odd and even terms apart, as each step waits for the one before.
  const Floats fourth = square * square;
  const auto term = [&](int k) { return kSeries[k] * 57.2957795f; };
  const Floats even = term(0) + fourth * (term(2) + fourth * (term(4) + fourth * term(6)));
  const Floats sum = even + square * (term(1) + fourth * (term(3) + fourth * term(5)));
  const Floats acute = y > run ? 90 - z * sum : z * sum;
  return x < 0 ? 180 - acute : acute;
}

// A value, and its derivatives in the fixation's x and y. A compiler drops those that go unused.
template <class Floats>
struct Sloped {
  Floats value, by_x, by_y;
};

struct FoveationJob {
  int64_t count;
  Images fixations;  // float32 [..., 1, K, 2]
  Images output;     // float32 [..., 1, H, W], or with slopes, three channels
  Images scale;      // its first element is the pixels per degree at the image's centre
  PerImage<float> strength;
  bool pinhole;
  Profile profile;
};

// One fixation's view of an image.
class Sight {
 public:
  FOV_INLINE Sight(const FoveationJob& job, int64_t n, int index)
      : profile_(job.profile),
        pinhole_(job.pinhole),
        scale_(*job.scale.image<float>(n).data),
        unit_(1 / (scale_ * (job.pinhole ? 57.2957795f : 1))),
        middle_x_(0.5f * job.output.width),
        middle_y_(0.5f * job.output.height) {
    constexpr float kFar = 1 << 20;
    const Image<float> fixations = job.fixations.image<float>(n);
    const float x = fixations.at(0, index, 0), y = fixations.at(0, index, 1);
    valid = is_finite(x) && is_finite(y);
    x_ = clamped(x, -kFar, kFar);
    y_ = clamped(y, -kFar, kFar);
  }

  // The gaps of the profile that these pixels can fall in.
  FOV_INLINE Span gaps_of(Span rows, Span columns) const {
    if (profile_.knots <= 3) return {0, profile_.knots - 1};
    const float x = 0.5f * (columns.begin + columns.end), y = 0.5f * (rows.begin + rows.end);
    const float middle = eccentricity<OneLane>(x, y).value;
    const float reach = 0.7072f * greater(rows.size(), columns.size()) / scale_;
    return {profile_.knot_before(middle - reach),
            lesser(profile_.knot_before(middle + reach) + 1, profile_.knots - 1)};
  }

  // Sigma in pixels at the points (x, y), which lie at that `angle` and have that `scale`.
  template <class Lanes, class Floats>
  FOV_INLINE Sloped<Floats> sigma(Floats x, float y, const Sloped<Floats>& angle, Floats scale,
                                  Span gaps) const {
    const Sloped<Floats> degrees = profile_.meridians == 1
                                       ? along_the_only(angle, gaps)
                                       : between_meridians<Lanes>(angle, gaps, x - x_, y - y_);
    return {degrees.value * scale, degrees.by_x * scale, degrees.by_y * scale};
  }

  // The pixels in a degree. Off a pinhole's axis there are 1/cos² more radially and 1/cos across,
  // and this is their geometric mean.
  template <class Lanes, class Floats>
  FOV_INLINE Floats scale(Floats x, float y) const {
    if (!pinhole_) return scale_ - Floats{};
    const Floats px = (x - middle_x_) * unit_;
    const float py = (y - middle_y_) * unit_;
    const Floats secant = Lanes::sqrt(px * px + (py * py + 1));
    return scale_ * secant * Lanes::sqrt(secant);
  }

  // In degrees.
  template <class Lanes, class Floats>
  FOV_INLINE Sloped<Floats> eccentricity(Floats x, float y) const {
    const Floats dx = x - x_;
    const float dy = y - y_;
    if (!pinhole_) {
      const Floats distance = Lanes::sqrt(dx * dx + (dy * dy + kGuard)), rate = -unit_ / distance;
      return {distance * unit_, dx * rate, dy * rate};
    }
    // The angle between the rays (px, py, 1) and (gx, gy, 1), from their cross and dot products.
    const Floats px = (x - middle_x_) * unit_;
    const float py = (y - middle_y_) * unit_;
    const float gx = (x_ - middle_x_) * unit_, gy = (y_ - middle_y_) * unit_;
    const Floats twist = dx * gy - dy * gx;
    const Floats pixels = Lanes::sqrt(dx * dx + twist * twist + (dy * dy + kGuard));
    const Floats cross = pixels * unit_, dot = px * gx + (py * gy + 1);
    const Floats rate = 57.2957795f * unit_ / (cross * cross + dot * dot), ratio = dot / pixels;
    return {angle_of(cross, dot), rate * (ratio * (-dx - twist * py) - cross * px),
            rate * (ratio * (twist * px - dy) - cross * py)};
  }

  bool valid;

 private:
  // Keeps the distance's derivative finite at the fixation, in square pixels.
  static constexpr float kGuard = 1e-8f;

  // The profile along kCount meridians. choose(sigmas, i) takes the i-th from each knot.
  template <int kCount, class Floats, class Choose>
  FOV_INLINE void along(const Sloped<Floats>& angle, Span gaps, Choose choose,
                        Sloped<Floats> (&found)[kCount]) const {
    Floats last[kCount], values[kCount], slopes[kCount] = {};
    for (int i = 0; i < kCount; ++i) values[i] = last[i] = choose(profile_.sigmas[gaps.begin], i);
    for (int gap = gaps.begin; gap < gaps.end; ++gap) {
      const float inverse = profile_.inverse_gaps[gap];
      const Floats share = (angle.value - profile_.eccentricities[gap]) * inverse;
      FOV_UNROLL
      for (int i = 0; i < kCount; ++i) {
        const Floats next = choose(profile_.sigmas[gap + 1], i), rise = next - last[i];
        values[i] += rise * clamped(share, Floats{}, 1 - Floats{});
        slopes[i] = (share >= 0) & (share < 1) ? rise * inverse : slopes[i];
        last[i] = next;
      }
    }
    for (int i = 0; i < kCount; ++i) {
      found[i] = {values[i], slopes[i] * angle.by_x, slopes[i] * angle.by_y};
    }
  }

  template <class Floats>
  FOV_INLINE Sloped<Floats> along_the_only(const Sloped<Floats>& angle, Span gaps) const {
    Sloped<Floats> found[1];
    along(angle, gaps, [](const float* sigmas, int) { return sigmas[0] - Floats{}; }, found);
    return found[0];
  }

  // Watson's rule: the squares of the nearest two meridians, weighted by cos² and sin².
  template <class Lanes, class Floats>
  FOV_INLINE Sloped<Floats> between_meridians(const Sloped<Floats>& angle, Span gaps, Floats dx,
                                              float dy) const {
    const auto nearest = [&](const float* sigmas, int i) {
      if (i == 1) return sigmas[dy < 0 ? 1 : 3] - Floats{};
      return dx < 0 ? sigmas[2] - Floats{} : sigmas[0] - Floats{};
    };
    Sloped<Floats> found[2];
    along(angle, gaps, nearest, found);
    const auto& [level, upright] = found;
    const Floats inverse = 1 / (dx * dx + (dy * dy + kGuard)), share = dx * dx * inverse;
    const Floats gap = level.value * level.value - upright.value * upright.value;
    const Floats value = Lanes::sqrt(share * level.value * level.value +
                                     (1 - share) * upright.value * upright.value);
    const Floats rate = value > 0 ? 1 / value : Floats{};
    const Floats first = share * level.value * rate, second = (1 - share) * upright.value * rate;
    const Floats turn = gap * rate * inverse;
    return {value, first * level.by_x + second * upright.by_x - turn * dx * (1 - share),
            first * level.by_y + second * upright.by_y + turn * dy * share};
  }

  const Profile& profile_;
  bool pinhole_;
  float scale_, unit_;  // pixels in a degree; degrees in a pixel, or for a pinhole, focal lengths
  float middle_x_, middle_y_, x_, y_;
};

}  // namespace fov
