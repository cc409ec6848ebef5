// Which Gaussian each line of R-Blur takes, and its taps.
#pragma once

#include <utility>
#include <vector>

#include "common/rblur.h"
#include "cpu/simd.h"

namespace fov::FOV_ISA {

// Three colours, then their mean for the grey pathway.
constexpr int kPlanes = 4, kMeanPlane = 3;

inline bool uses_plane(const RBlurJob& job, int plane) {
  return plane == kMeanPlane ? job.desaturate : plane < job.input.colours();
}

inline Pathway pathway_of(int plane) { return plane == kMeanPlane ? kGrey : kColour; }

// Each pathway's blurs on the lines of one axis, and on more up to a whole number of vectors.
class LineBlurs {
 public:
  explicit LineBlurs(const RBlurJob& job) : job_(job) {}

  void find(const Axis& lines, int viewing_distance) {
    const int count = round_up(lines.size, kLanes);
    const int side = greater(job_.input.height, job_.input.width);
    for (std::vector<Blur>& blurs : blurs_) blurs.resize(count);
    std::vector<Found>& by_distance = found_[viewing_distance];
    by_distance.resize(side);
    for (int line = 0; line < count; ++line) {
      const int distance = lines.distance(lesser(line, lines.size - 1));
      Found far{};
      Found& found = distance < side ? by_distance[distance] : far;
      if (!std::exchange(found.known, true)) {
        job_.find_blurs(distance, viewing_distance, found.blurs);
      }
      for (const int pathway : {kColour, kGrey}) blurs_[pathway][line] = found.blurs[pathway];
    }
  }

  const std::vector<Blur>& operator[](int pathway) const { return blurs_[pathway]; }

 private:
  struct Found {
    Blur blurs[kPathways];
    bool known;
  };

  const RBlurJob& job_;
  std::vector<Blur> blurs_[kPathways];
  // A batch asks for the same few again and again. By viewing distance, then by distance.
  std::vector<Found> found_[kMaxRings + 1];
};

// The blurs of kLanes lines, one in each lane.
struct LaneBlurs {
  // Taps under 2^-24 of the centre's change no float32 sum, and are left at zero.
  static constexpr float kLeastExponent = -24;

  Floats falloffs, shares;

  LaneBlurs() = default;
  explicit LaneBlurs(const Blur* blurs) {
    const Floats first = load<Floats>(blurs), second = load<Floats>(blurs + kLanes / 2);
    falloffs = shuffle(first, second, [](int i) { return 2 * i; });
    shares = shuffle(first, second, [](int i) { return 2 * i + 1; });
  }

  // How far the widest has taps, within `radius`.
  int reach(int radius) const {
    float slowest = INFINITY;
    for (int lane = 0; lane < kLanes; ++lane) slowest = lesser(slowest, falloffs[lane]);
    return lesser<float>(sqrtf(-kLeastExponent / slowest), radius);
  }

  // The normalised taps, from the centre's to that at `reach`.
  void tabulate(int reach, Floats* taps) const {
    Floats side{};
    for (int k = reach; k > 0; --k) {
      const Floats exponents = -falloffs * static_cast<float>(k * k);
      const Ints kept = exponents >= kLeastExponent;
      side += taps[k] = kept ? power_of_two(kept ? exponents : Floats{}) : Floats{};
    }
    taps[0] = 1.0f / (1.0f + 2.0f * side);
    for (int k = 1; k <= reach; ++k) taps[k] *= taps[0];
  }
};

}  // namespace fov::FOV_ISA
