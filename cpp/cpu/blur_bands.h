// The variable blur's filters as tables, and their product with lines of vectors.
#pragma once

#include <optional>
#include <type_traits>
#include <vector>

#include "common/blur_filters.h"
#include "cpu/simd.h"

namespace fov::FOV_ISA {

// The bands of one axis, written when they are first needed.
class AxisBands {
 public:
  explicit AxisBands(int pixels) : pixels_(pixels) {}

  // Threads may share the bands of the levels that have been prepared.
  void prepare(int level) {
    if (making_[level]) return;
    making_[level].emplace(GridFilter::making(level, pixels_));
    expanding_[level].emplace(GridFilter::expanding(level, pixels_));
  }

  const Band& making(int level) const { return making_[level]->band; }
  const Band& expanding(int level) const { return expanding_[level]->band; }

 private:
  struct Tables {
    std::vector<int> firsts;
    std::vector<float> weights;
    std::vector<Span> readers;
    Band band;

    explicit Tables(const GridFilter& filter)
        : firsts(filter.target.size),
          weights(filter.target.size * filter.taps()),
          readers(filter.source.size),
          band{filter.taps(), firsts.data(), weights.data(), readers.data(), filter.taps(), 1} {
      const int entries = greater(filter.source.size, filter.target.size);
      for (int index = 0; index < entries; ++index) band.write(filter, index);
    }
  };

  int pixels_;
  std::optional<Tables> making_[kMostBlurLevels], expanding_[kMostBlurLevels];
};

// Lines of vectors, each `pitch` after the last. The lines outside `span` count as zero.
struct Lines {
  Floats* data;
  Span span;
  int pitch;

  FOV_INLINE Floats* operator[](int line) const {
    return data + int64_t{line - span.begin} * pitch;
  }
};

// The first kCount vectors of line `output` of band × lines.
template <bool kTransposed, int kCount>
FOV_INLINE void filter_line(const Band& band, int output, const Lines& lines,
                            Floats (&sums)[kCount]) {
  FOV_UNROLL
  for (int i = 0; i < kCount; ++i) sums[i] = Floats{};
  const Span samples = band.reads<kTransposed>({output, output + 1}) & lines.span;
  const Floats* line = lines[samples.begin];
  for (int sample = samples.begin; sample < samples.end; ++sample, line += lines.pitch) {
    const float weight = band.weight<kTransposed>(output, sample);
    FOV_UNROLL
    for (int i = 0; i < kCount; ++i) sums[i] += weight * line[i];
  }
}

// filter_line on a band of four taps, all of them within `lines`.
template <int kCount>
FOV_INLINE void expand_line(const Band& band, int output, const Lines& lines,
                            Floats (&sums)[kCount]) {
  const Floats* line = lines[band.firsts[output]];
  const float* weights = band.weights + 4 * output;
  FOV_UNROLL
  for (int i = 0; i < kCount; ++i) sums[i] = weights[0] * line[i];
  FOV_UNROLL
  for (int k = 1; k < 4; ++k) {
    FOV_UNROLL
    for (int i = 0; i < kCount; ++i) sums[i] += weights[k] * line[k * lines.pitch + i];
  }
}

template <bool kAdd>
FOV_INLINE void deliver(Floats& target, Floats value) {
  target = kAdd ? target + value : value;
}

// Writes, or adds, the first `count` vectors of each line of `target` from band × source.
template <bool kTransposed, bool kAdd = false, int kBlock = 8>
__attribute__((noinline)) void filter_lines(const Band band, Lines source, Lines target,
                                            int count) {
  for (; count >= kBlock; count -= kBlock, source.data += kBlock, target.data += kBlock) {
    for (int output = target.span.begin; output < target.span.end; ++output) {
      Floats sums[kBlock];
      if (!kTransposed && band.taps == 4) {
        expand_line(band, output, source, sums);
      } else {
        filter_line<kTransposed>(band, output, source, sums);
      }
      FOV_UNROLL
      for (int i = 0; i < kBlock; ++i) deliver<kAdd>(target[output][i], sums[i]);
    }
  }
  if constexpr (kBlock > 1) {
    if (count > 0) filter_lines<kTransposed, kAdd, kBlock - 1>(band, source, target, count);
  }
}

// Transposes kLanes vectors, `source_pitch` apart, into the first `count` of as many.
template <bool kAdd = false>
FOV_INLINE void transpose_square(const Floats* source, int source_pitch, Floats* target,
                                 int target_pitch, int count = kLanes) {
  Floats square[kLanes];
  FOV_UNROLL
  for (int i = 0; i < kLanes; ++i) square[i] = source[i * source_pitch];
  transpose(square);
  FOV_UNROLL
  for (int i = 0; i < kLanes; ++i) {
    if (i < count) deliver<kAdd>(target[int64_t{i} * target_pitch], square[i]);
  }
}

}  // namespace fov::FOV_ISA
