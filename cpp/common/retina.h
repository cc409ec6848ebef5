// R-Blur's acuity by distance from the fixation. A Retina is under a kilobyte and reaches a CUDA
// kernel by value, so no table lives on a device, where a captured graph could outlive it.
#pragma once

#include "common/portable.h"

namespace fov {

// The image is blurred twice, once in colour and once in grey, and the two are blended.
enum Pathway { kColour, kGrey, kPathways };

// A ring holds at least max(V / 16, 1) of the V distances.
constexpr int kMaxRings = 32;

// Acuity of one pathway at one distance. Its Gaussian has the taps 2^(-falloff k^2).
struct Acuity {
  float value, falloff;
};

// The heavier of a Laplace and a Cauchy density, scaled to a peak of 1.
FOV_INLINE double receptor_density(double eccentricity, double scale) {
  const double cauchy_scale = 2.5 * scale, ratio = eccentricity / cauchy_scale;
  const double cauchy = 1 / (3.141592653589793 * cauchy_scale * (1 + ratio * ratio));
  return greater(exp(-eccentricity / scale), cauchy * 2 * scale);
}

FOV_INLINE double acuity_curve(int pathway, int distance, int visual_field) {
  const double eccentricity = static_cast<double>(distance) / visual_field;
  return pathway == kColour ? receptor_density(eccentricity, 0.12)
                            : 0.12 * (1 - receptor_density(eccentricity, 0.09));
}

struct Rings {
  int count;
  int half_widths[kMaxRings];
  Acuity acuities[kMaxRings];
};

struct Retina {
  int visual_field;
  double beta;
  bool quantize;
  int radius;  // of every Gaussian, in pixels
  Rings rings[kPathways];

  FOV_INLINE double sigma(double acuity) const { return beta * visual_field * (1 - acuity) + 1e-5; }

  static FOV_INLINE float falloff(double sigma) {
    constexpr double kLog2E = 1.4426950408889634;
    return lesser(kLog2E / (2 * sigma * sigma), 1e10);  // infinity times 0 would be NaN
  }

  FOV_INLINE Acuity with_falloff(double acuity) const {
    return {static_cast<float>(acuity), falloff(sigma(acuity))};
  }

  // Training draws its viewing distance from this many.
  FOV_INLINE int viewing_distances() const {
    return greater(lesser(rings[kColour].count, rings[kGrey].count) - 1, 1);
  }

  FOV_INLINE Acuity acuity(int pathway, int distance, int viewing_distance) const {
    if (quantize) {
      const Rings& table = rings[pathway];
      int ring = 0;
      while (ring + 1 < table.count && table.half_widths[ring] <= distance) ++ring;
      return table.acuities[greater(ring - viewing_distance, 0)];
    }
    const Rings& table = rings[kColour];
    const int shift =
        table.half_widths[lesser(viewing_distance, table.count - 1)] - table.half_widths[0];
    return with_falloff(
        acuity_curve(pathway, clamped(distance - shift, 0, visual_field - 1), visual_field));
  }
};

}  // namespace fov
