// The 1-D filters that make the levels of the variable blur, and bring them back to full size.
#pragma once

#include "common/blur_levels.h"

namespace fov {

// A level's samples along one axis. The first and last lie on the image's first and last pixels,
// so reflecting the grid is reflecting the image, at any size.
struct Grid {
  int size, intervals;
  double step, variance;  // in pixels; the variance is that of the blur which the samples hold

  FOV_INLINE static Grid of_pixels(int pixels) { return {pixels, greater(pixels - 1, 1), 1, 0}; }

  FOV_INLINE static Grid of_level(int level, int pixels) {
    const Grid full = of_pixels(pixels);
    if (level < kFirstCoarse) return full;
    // A step of 3/4 sigma is the widest that keeps aliasing within a level of 255.
    const double sigma = level_sigma(level);
    const int intervals = greater<int>(ceil(full.intervals / (0.75 * sigma) - 1e-6), 3);
    const double step = static_cast<double>(full.intervals) / intervals;
    // The B-spline that expands the level adds step² / 3.
    return {intervals + 1, intervals, step, sigma * sigma - step * step / 3};
  }
};

// From one grid to another, under a Gaussian or a cubic B-spline.
struct GridFilter {
  Grid source, target;
  int window;        // the source samples under the kernel, before they are reflected
  double deviation;  // in source samples; 0 stands for the B-spline

  // Makes a level from its source, which for a fine level is the image.
  FOV_INLINE static GridFilter making(int level, int pixels) {
    if (level < kFirstCoarse) {
      const Grid grid = Grid::of_pixels(pixels);
      return {grid, grid, 2 * fine_radius(level) + 1, level_sigma(level)};
    }
    const Grid source = Grid::of_level(source_level(level), pixels);
    const Grid target = Grid::of_level(level, pixels);
    const double flat = 1.5 * source.intervals;
    const double deviation = lesser(sqrt(target.variance - source.variance) / source.step, flat);
    return {source, target, static_cast<int>(ceil(6.64 * deviation)), deviation};
  }

  // Brings a coarse level back to the pixels.
  FOV_INLINE static GridFilter expanding(int level, int pixels) {
    return {Grid::of_level(level, pixels), Grid::of_pixels(pixels), 4, 0};
  }

  FOV_INLINE int taps() const { return lesser(window, source.size); }

  // The first of the `taps()` samples that output `index` reads. It never falls as `index` rises.
  FOV_INLINE int first(int index) const { return clamped(start(index), 0, source.size - taps()); }

  // Writes their weights, with the reflected part of the kernel folded in.
  FOV_INLINE void write_weights(int index, float* weights, int stride = 1) const {
    const double centre = static_cast<double>(index) * source.intervals / target.intervals;
    const int begin = start(index), offset = first(index);
    float total = 0;
    for (int k = 0; k < taps(); ++k) weights[k * stride] = 0;
    for (int k = begin; k < begin + window; ++k) {
      const float weight = kernel(fabs(k - centre));
      weights[(reflected(k, source.size) - offset) * stride] += weight;
      total += weight;
    }
    for (int k = 0; k < taps(); ++k) weights[k * stride] /= total;
  }

  // The first output that reads no sample before `sample`, or the number of outputs.
  FOV_INLINE int first_output_from(int sample) const {
    if (sample <= 0) return 0;
    if (sample > source.size - taps()) return target.size;
    const int64_t twice = int64_t{2 * sample - 2 + window} * target.intervals;
    return lesser<int64_t>(twice / (2 * source.intervals) + 1, target.size);
  }

  // The outputs that read `sample`.
  FOV_INLINE Span readers(int sample) const {
    return {first_output_from(sample - taps() + 1), first_output_from(sample + 1)};
  }

 private:
  // ceil(centre - window / 2), in whole numbers so that no rounding moves the window.
  FOV_INLINE int start(int index) const {
    const int64_t twice = 2 * int64_t{index} * source.intervals + window * target.intervals;
    return divide_up<int64_t>(twice, 2 * target.intervals) - window;
  }

  FOV_INLINE float kernel(float distance) const {
    if (deviation > 0) return expf(-0.5f * distance * distance / float(deviation * deviation));
    const float outer = greater(2 - distance, 0.0f), inner = greater(1 - distance, 0.0f);
    return outer * outer * outer - 4 * inner * inner * inner;
  }
};

// A GridFilter written out: a banded matrix.
struct Band {
  int taps;
  int* firsts;                    // for each output
  float* weights;                 // `taps` for each output
  Span* readers;                  // for each source sample
  int output_stride, tap_stride;  // of the weights

  // Entry `index` of each table that has one.
  FOV_INLINE void write(const GridFilter& filter, int index) const {
    if (index < filter.source.size) readers[index] = filter.readers(index);
    if (index >= filter.target.size) return;
    firsts[index] = filter.first(index);
    filter.write_weights(index, weights + index * output_stride, tap_stride);
  }

  // The samples that these outputs read. For the transposed band, the roles are swapped.
  template <bool kTransposed = false>
  FOV_INLINE Span reads(Span outputs) const {
    if (kTransposed) return {readers[outputs.begin].begin, readers[outputs.end - 1].end};
    return {firsts[outputs.begin], firsts[outputs.end - 1] + taps};
  }

  template <bool kTransposed = false>
  FOV_INLINE float weight(int output, int sample) const {
    if constexpr (kTransposed) return weight(sample, output);
    return weights[output * output_stride + (sample - firsts[output]) * tap_stride];
  }
};

}  // namespace fov
