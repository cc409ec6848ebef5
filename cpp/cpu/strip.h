// What R-Blur and its adjoint do to a *strip*: kLanes adjacent lines of a wedge, one in each lane.
// See common/rblur.h for the method.
#pragma once

#include <vector>

#include "common/rblur.h"
#include "common/require.h"
#include "cpu/pixels.h"
#include "cpu/threads.h"

namespace fov::FOV_ISA {

// Positions computed at once: enough sums to hide the latency of a multiply-add.
constexpr int kBlock = 8;
// A whole number of both blocks and square tiles.
constexpr int kStep = greater(kBlock, kLanes);
// Three colours, then their mean for the grey pathway.
constexpr int kPlanes = 4, kMeanPlane = 3;
// Taps under 2^-24 of the centre's change no float32 sum, so a sharp line reads fewer of them.
constexpr float kLeastExponent = -24;

FOV_INLINE Floats gaussian(Floats falloffs, Floats offsets, int radius) {
  const Floats exponents = -falloffs * offsets * offsets;
  const Ints kept = (exponents >= kLeastExponent) & (offsets <= static_cast<float>(radius)) &
                    (offsets >= static_cast<float>(-radius));
  return kept ? power_of_two(kept ? exponents : Floats{}) : Floats{};
}

FOV_INLINE Span strip_lines(const Wedge& wedge, int strip) {
  return Span{strip * kLanes, (strip + 1) * kLanes} & wedge.lines.all();
}

// One pathway's Gaussians on the lines of a strip.
struct Gaussians {
  Floats falloffs;
  int reach;                 // no tap lies further out; even, for `along`
  std::vector<Floats> taps;  // 0 to reach, with the blend weight and both passes' normalisation
};

inline void find_gaussians(const RBlurJob& job, const Gaze& gaze, const Wedge& wedge, Span lines,
                           Gaussians (&found)[kPathways]) {
  Blur blurs[kLanes][kPathways];
  for (int lane = 0; lane < kLanes; ++lane) {
    const int line = lesser(lines.begin + lane, lines.end - 1);
    job.find_blurs(wedge.lines.distance(line), gaze.viewing_distance, blurs[lane]);
  }
  for (const int pathway : {kColour, kGrey}) {
    Gaussians& gaussians = found[pathway];
    Floats weights{};
    float slowest = INFINITY;
    for (int lane = 0; lane < kLanes; ++lane) {
      gaussians.falloffs[lane] = blurs[lane][pathway].falloff;
      weights[lane] = blurs[lane][pathway].weight;
      slowest = lesser(slowest, blurs[lane][pathway].falloff);
    }
    const int radius = job.retina.radius;
    gaussians.reach = round_up(lesser<int>(sqrtf(-kLeastExponent / slowest), radius), 2);
    gaussians.taps.resize(gaussians.reach + 1);
    Floats total{};
    for (int k = gaussians.reach; k >= 0; --k) {
      gaussians.taps[k] = gaussian(gaussians.falloffs, broadcast(k), radius);
      total += k > 0 ? 2 * gaussians.taps[k] : gaussians.taps[k];
    }
    const Floats scales = weights / (total * total);
    for (Floats& tap : gaussians.taps) tap *= scales;
  }
}

// The taps of the pass across, for each source line, with reflected lines added to their originals.
class Band {
 public:
  // falloffs_for(source) gives the lanes' falloffs for that source line.
  template <class Falloffs>
  __attribute__((noinline)) void build(const Wedge& wedge, Span lines, int reach, int radius,
                                       Falloffs falloffs_for) {
    const Span padded = lines.widened(reach);
    sources_ = padded & wedge.lines.all();
    taps_.assign(sources_.size(), Floats{});
    const Mirror mirror(wedge.lines.size);
    const Floats targets = to_floats(lane_indices() + lines.begin);
    for (int line = padded.begin; line < padded.end; ++line) {
      const int source = mirror(line);
      taps_[source - sources_.begin] +=
          gaussian(falloffs_for(source), targets - static_cast<float>(line), radius);
    }
  }

  Span sources() const { return sources_; }

  // Adds the lines `sources` to the sums of a block. `first` is its first position on the first
  // one.
  FOV_INLINE void across(Span sources, const float* first, int64_t line_stride,
                         int64_t position_stride, Floats (&sums)[kBlock]) const {
    const Floats* taps = taps_.data() + (sources.begin - sources_.begin);
    for (const Floats* end = taps + sources.size(); taps != end; ++taps, first += line_stride) {
      FOV_UNROLL
      for (int i = 0; i < kBlock; ++i) sums[i] += *taps * first[i * position_stride];
    }
  }

 private:
  Span sources_;
  std::vector<Floats> taps_;
};

// A strip's values by position, with room for any margin that the passes read or write.
class Track {
 public:
  Track(int positions, int radius)
      : margin_(radius + 2 + kStep), values_(round_up(positions, kStep) + 2 * margin_) {}

  Floats& operator[](int position) { return values_[margin_ + position]; }

  // Fills the part of `span` that lies off the line.
  void reflect_margins(Span span, int size) {
    const Mirror mirror(size);
    for (int i = span.begin; i < 0; ++i) (*this)[i] = (*this)[mirror(i)];
    for (int i = size; i < span.end; ++i) (*this)[i] = (*this)[mirror(i)];
  }

  // The pass along, for the block at `position`. It takes two symmetric pairs of taps at a time, so
  // that each load serves two sums and half of the arithmetic goes to the adders.
  FOV_INLINE void along(const Gaussians& gaussians, int position, Floats (&sums)[kBlock]) {
    const Floats* centre = &(*this)[position];
    const Floats* taps = gaussians.taps.data();
    FOV_UNROLL
    for (int i = 0; i < kBlock; ++i) sums[i] = taps[0] * centre[i];
    for (int k = 1; k < gaussians.reach; k += 2) {
      // Volatile makes it one load each: GCC would load them twice, or keep them and spill the
      // sums.
      const volatile Floats *left = centre - k, *right = centre + k;
      Floats outer_left = left[-1], inner_right = right[0];
      FOV_UNROLL
      for (int i = 0; i < kBlock; ++i) {
        const Floats inner_left = left[i], outer_right = right[i + 1];
        sums[i] += taps[k] * (inner_left + inner_right);
        sums[i] += taps[k + 1] * (outer_left + outer_right);
        outer_left = inner_left;
        inner_right = outer_right;
      }
    }
  }

 private:
  int margin_;
  std::vector<Floats> values_;
};

// Calls function(plane, pathway) for the mean, unless it goes unused, and then for each colour.
template <class Function>
FOV_INLINE void for_each_plane(const RBlurJob& job, Function function) {
  for (int plane = job.desaturate ? -1 : 0; plane < job.input.colours(); ++plane) {
    function(plane < 0 ? kMeanPlane : plane, plane < 0 ? kGrey : kColour);
  }
}

template <class Worker>
void for_each_image(const RBlurJob& job) {
  require_finite_fixations(job.fixations, job.count);
  for (int64_t n = 0; n < job.count && job.viewing_distances.data; ++n) {
    const int64_t distance = job.viewing_distances.at(n);
    require(distance >= 0, "viewing_distance must not be negative, got ", distance);
  }
  share_images<Worker>(job, job.input.pixels(), 1 << 12);
}

}  // namespace fov::FOV_ISA
