// Blurs a line at a cost that does not depend on the radius, for the CPU and CUDA kernels alike.
//
// By Poisson's summation formula, a Gaussian on a window is nearly a sum of a few cosines, whose
// weights are the Gaussian's spectrum. The window's product with one cosine obeys a recurrence, so
// it slides in a few operations a sample. The window has hard edges, as R-Blur's Gaussians do.
// Gaussians of about one width, a *level*, share their cosines and differ in the weights alone.
#pragma once

#include "common/rblur.h"

namespace fov {

constexpr int kCosines = 8;
// Each level is 0.86 times as wide as the last, so a radius of kMaxSide takes 60.
constexpr int kLevels = 64;

// The cosines of one level: (k + 1/2) cycles a period.
struct CosineBasis {
  // A Gaussian and its spectrum both count as zero from this many deviations on: 1e-5 of the peak.
  static constexpr double kTail = 4.8;
  // At this period the cosines span every even window, so one level serves all the sharpest lines.
  static constexpr double kLeastPeriod = 2 * kCosines;

  int reach;          // the window is [-reach, reach]
  float least_sigma;  // of the Gaussians that it serves; 0 at the last level
  float frequencies[kCosines];
  float stiffnesses[kCosines];  // 2 - 2 cos(frequency)
  float gains[kCosines];        // a running sum is held divided by this, which saves a product
  float edges[kCosines];        // how the samples that enter and leave the window act on it

  CosineBasis() = default;
  FOV_INLINE CosineBasis(const Retina& retina, int level) {
    constexpr double kTurn = 6.283185307179586;
    double period = 0, sigma = retina.sigma(0);
    for (int i = 0; i <= level; ++i) {
      period = greater(lesser<double>(retina.radius, kTail * sigma) + kTail * sigma, kLeastPeriod);
      sigma = period > kLeastPeriod ? kTail * period / (kTurn * (kCosines + 0.5)) : 0;
    }
    reach = lesser<int>(retina.radius, ceil(period / 2) - 1);
    least_sigma = sigma;
    for (int k = 0; k < kCosines; ++k) {
      const double chord = 2 * sin(kTurn * (k + 0.5) / period / 2);
      stiffnesses[k] = chord * chord;
      // From the rounded stiffness, so that a sample which leaves the window cancels exactly.
      const double half = asin(sqrt(static_cast<double>(stiffnesses[k])) / 2);
      const double phase = half * (2 * reach + 1), sine = sin(phase);
      const double gain = (fabs(sine) < 1e-9 ? 1e-9 : sine) * sin(half);
      frequencies[k] = 2 * half;
      gains[k] = gain;
      edges[k] = cos(phase) * cos(half) / gain;
    }
  }
};

// One pathway's Gaussian on one line, normalised.
struct CosineLine {
  float weights[kCosines];
  int level;
  float share;  // of the blend

  CosineLine() = default;
  FOV_INLINE CosineLine(const CosineBasis* bases, Blur blur) : level(0), share(blur.weight) {
    const float variance = 0.72134752f / blur.falloff;  // log2(e) / 2
    while (variance < bases[level].least_sigma * bases[level].least_sigma) ++level;
    const CosineBasis& basis = bases[level];
    float total = 0;
    for (int k = 0; k < kCosines; ++k) {
      const float frequency = basis.frequencies[k];
      float spectrum = 1;
      if (basis.least_sigma > 0) {
        spectrum = expf(-0.5f * variance * frequency * frequency);
      } else {
        for (int n = 1; n < kCosines; ++n) {
          spectrum += 2 * exp2f(-blur.falloff * n * n) * cosf(frequency * n);
        }
      }
      weights[k] = spectrum * basis.gains[k];
      total += weights[k] * 4 / basis.stiffnesses[k];  // the running sum of a line of ones
    }
    for (float& weight : weights) weight /= total;
  }
};

// Adds the blur of the samples `sources` to `targets`. `samples` has:
//   Value, a float or a vector of them, and read(index) and add(index, value);
//   kCosinesAtOnce, as many as fit in registers, and kReadsAtOnce, as many as hide their latency.
// weight(index, k) belongs to the target or, with kBySource, to the source.
template <bool kBySource, class Samples, class Weight>
FOV_INLINE void slide_window(const CosineBasis& basis, Span sources, Span targets,
                             const Samples& samples, Weight weight) {
  using Value = typename Samples::Value;
  constexpr int kTerms = Samples::kCosinesAtOnce, kReads = Samples::kReadsAtOnce;
  const int reach = basis.reach;
  sources = sources & targets.widened(reach);
  targets = targets & sources.widened(reach);
  if (sources.empty()) return;
  for (int first = 0; first < kCosines; first += kTerms) {
    // A sum and its slope (Reinsch's form) stay accurate at low frequencies, unlike two sums.
    Value sums[kTerms] = {}, slopes[kTerms] = {}, stiffnesses[kTerms], edges[kTerms];
    FOV_UNROLL
    for (int k = 0; k < kTerms; ++k) {
      stiffnesses[k] = basis.stiffnesses[first + k] - Value{};
      edges[k] = basis.edges[first + k] - Value{};
    }
    for (int next = sources.begin - reach; next < targets.end; next += kReads) {
      Value entering[kReads], leaving[kReads];
      FOV_UNROLL
      for (int i = 0; i < kReads; ++i) {
        const int front = next + i + reach, back = next + i - reach - 1;
        entering[i] = front < sources.end ? samples.read(front) : Value{};
        leaving[i] = sources.contains(back) ? samples.read(back) : Value{};
      }
      FOV_UNROLL
      for (int i = 0; i < kReads; ++i) {
        const int target = next + i;
        FOV_UNROLL
        for (int k = 0; k < kTerms; ++k) {
          Value in = entering[i], out = leaving[i];
          if constexpr (kBySource) {
            in *= weight(lesser(target + reach, sources.end - 1), first + k);
            out *= weight(clamped(target - reach - 1, sources.begin, sources.end - 1), first + k);
          }
          // Small terms meet first: a constant added to a large sum would always round one way.
          const Value both = in + out, change = both + both - stiffnesses[k] * sums[k];
          sums[k] += slopes[k] + (edges[k] * (in - out) - both) + change;
          slopes[k] += change;
        }
        if (!targets.contains(target)) continue;
        Value total = kBySource ? sums[0] : sums[0] * weight(target, first);
        FOV_UNROLL
        for (int k = 1; k < kTerms; ++k) {
          total += kBySource ? sums[k] : sums[k] * weight(target, first + k);
        }
        samples.add(target, total);
      }
    }
  }
}

// The sums leave rounding errors of either sign on black, where a power or a root would make NaN
// of a negative one. A blur of samples that are not negative is not negative.
template <class Value>
FOV_INLINE Value keep_sign(Value result, Value lowest_sample) {
  return (result < 0) & (lowest_sample >= 0) ? Value{} : result;
}

// slide_window, started afresh every few windows so that rounding errors cannot build up.
template <bool kBySource, class Samples, class Weight>
FOV_INLINE void add_blur(const CosineBasis& basis, Span sources, Span targets,
                         const Samples& samples, Weight weight) {
  const int window = 2 * basis.reach + 1, most = greater(lesser(8 * window, 4096), window);
  targets = targets & sources.widened(basis.reach);
  for (int begin = targets.begin; begin < targets.end; begin += most) {
    slide_window<kBySource>(basis, sources, Span{begin, begin + most} & targets, samples, weight);
  }
}

// The pass across, where each index has its own Gaussian, line(index): the target's going forward,
// and the source's in the adjoint. It reads up to `radius` beyond `targets`.
template <bool kAdjoint, class Samples, class Line>
FOV_INLINE void add_blur_across(const CosineBasis* bases, int radius, Span targets,
                                const Samples& samples, Line line) {
  const Span sources = targets.widened(radius), owners = kAdjoint ? sources : targets;
  const auto weight = [&](int index, int k) { return line(index).weights[k]; };
  for (Span run{owners.begin, owners.begin}; run.end < owners.end; run.begin = run.end) {
    const int level = line(run.begin).level;
    while (run.end < owners.end && line(run.end).level == level) ++run.end;
    add_blur<kAdjoint>(bases[level], kAdjoint ? run : sources, kAdjoint ? targets : run, samples,
                       weight);
  }
}

}  // namespace fov
