// The variable blur's filters as tables, and their product with lines of vectors.
#pragma once

#include <optional>
#include <vector>

#include "common/blur_filters.h"
#include "cpu/simd.h"

namespace fov::FOV_ISA {

// Keeps GCC from loading a vector again for each use.
FOV_INLINE Floats in_register(Floats values) {
#if defined(__AVX512F__) || (defined(__AVX2__) && FOV_LANES == 8)
  asm("" : "+v"(values));
#endif
  return values;
}

// A band, or its transpose, laid out to make two outputs at once. That halves the loads, which
// would otherwise outnumber the multiplications.
class PairedBand {
 public:
  template <bool kTransposed>
  static PairedBand of(const Band& band, int outputs) {
    PairedBand paired;
    const auto reads = [&](int first, int count) {
      return band.reads<kTransposed>({first, lesser(first + count, outputs)});
    };
    for (int i = 0; i < outputs; i += 2) paired.taps_ = greater(paired.taps_, reads(i, 2).size());
    paired.weights_.resize(round_up(outputs, 2) * paired.taps_);
    for (int i = 0; i < outputs; ++i) {
      const Span samples = paired.reads_.emplace_back(reads(i, 1));
      float* weights = &paired.weights_[i / 2 * 2 * paired.taps_ + i % 2];
      const int first = paired.reads_[i / 2 * 2].begin;
      for (int sample = samples.begin; sample < samples.end; ++sample) {
        weights[2 * (sample - first)] = band.weight<kTransposed>(i, sample);
      }
    }
    return paired;
  }

  // The samples that these outputs read.
  FOV_INLINE Span reads(Span outputs) const {
    return {reads_[outputs.begin].begin, reads_[outputs.end - 1].end};
  }

  // Those of outputs `even` and `even` + 1. All pairs have as many, so that loops are predictable.
  FOV_INLINE Span window(int even) const {
    return {reads_[even].begin, reads_[even].begin + taps_};
  }

  // Two for each sample of that window.
  FOV_INLINE const float* weights(int even) const { return &weights_[even * taps_]; }

 private:
  int taps_ = 0;
  std::vector<Span> reads_;
  std::vector<float> weights_;
};

// A band laid out to make a tile's kLanes outputs at once, from samples that are scalars.
class TiledBand {
 public:
  static TiledBand of(const Band& band, int outputs) {
    TiledBand tiled;
    for (int x = 0; x < outputs; x += kLanes) {
      const Span samples = tiled.reads_.emplace_back(band.reads({x, lesser(x + kLanes, outputs)}));
      tiled.taps_ = greater(tiled.taps_, samples.size());
    }
    tiled.weights_.resize(tiled.reads_.size() * tiled.taps_ * kLanes);
    for (int x = 0; x < outputs; ++x) {
      const Span samples = band.reads({x, x + 1});
      for (int sample = samples.begin; sample < samples.end; ++sample) {
        const int tap = x / kLanes * tiled.taps_ + sample - tiled.reads(x).begin;
        tiled.weights_[tap * kLanes + x % kLanes] = band.weight(x, sample);
      }
    }
    return tiled;
  }

  // The samples that the tile of output `x` reads, and a vector of weights for each.
  FOV_INLINE Span reads(int x) const { return reads_[x / kLanes]; }
  FOV_INLINE const float* weights(int x) const { return &weights_[x / kLanes * taps_ * kLanes]; }

 private:
  int taps_ = 0;
  std::vector<Span> reads_;
  std::vector<float> weights_;
};

// A GridFilter written out.
struct Filter {
  std::vector<int> firsts;
  std::vector<float> weights;
  PairedBand forward, transposed;
  TiledBand tiled;  // only for a filter that expands

  explicit Filter(const GridFilter& filter)
      : firsts(filter.target.size), weights(filter.target.size * filter.taps()) {
    std::vector<Span> readers(filter.source.size);
    const Band band{filter.taps(), firsts.data(), weights.data(), readers.data(), filter.taps(), 1};
    const int entries = greater(filter.source.size, filter.target.size);
    for (int index = 0; index < entries; ++index) band.write(filter, index);
    forward = PairedBand::of<false>(band, filter.target.size);
    transposed = PairedBand::of<true>(band, filter.source.size);
    if (filter.deviation == 0) tiled = TiledBand::of(band, filter.target.size);
  }
};

// The filters of one axis, written when they are first needed.
class AxisFilters {
 public:
  explicit AxisFilters(int pixels) : pixels_(pixels) {}

  // Threads may share the filters of the levels that have been prepared.
  void prepare(int level) {
    if (making_[level]) return;
    making_[level].emplace(GridFilter::making(level, pixels_));
    expanding_[level].emplace(GridFilter::expanding(level, pixels_));
  }

  const Filter& making(int level) const { return *making_[level]; }
  const Filter& expanding(int level) const { return *expanding_[level]; }

 private:
  int pixels_;
  std::optional<Filter> making_[kMostBlurLevels], expanding_[kMostBlurLevels];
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

template <bool kAdd>
FOV_INLINE void deliver(Floats& target, Floats value) {
  target = kAdd ? target + value : value;
}

// The vectors of a line that are filtered at once: as many as the registers can sum.
constexpr int kMostVectors = kLanes == 16 ? 10 : 6;

// Writes, or adds, kCount vectors of each line of `target` from band × source. A Prefetcher may
// be given, to step as it goes.
template <int kCount, bool kAdd = false, class... Prefetchers>
__attribute__((noinline)) void filter_lines(const PairedBand& band, const Lines source,
                                            const Lines target, Prefetchers&... prefetchers) {
  for (int even = target.span.begin & ~1; even < target.span.end; even += 2) {
    (prefetchers.step(), ...);
    const Span window = band.window(even), samples = window & source.span;
    const float* weights = band.weights(even) + 2 * (samples.begin - window.begin);
    const Floats* line = source[samples.begin];
    Floats first[kCount] = {}, second[kCount] = {};
    int left = samples.size();
    if constexpr (kCount == 1) {  // Two sums alone would wait on their own additions.
      Floats more_first = {}, more_second = {};
      for (; left > 1; left -= 2, weights += 4, line += 2 * source.pitch) {
        first[0] += weights[0] * line[0], more_first += weights[2] * line[source.pitch];
        second[0] += weights[1] * line[0], more_second += weights[3] * line[source.pitch];
      }
      first[0] += more_first, second[0] += more_second;
    }
    for (; left > 0; --left, weights += 2, line += source.pitch) {
      FOV_UNROLL
      for (int i = 0; i < kCount; ++i) {
        const Floats values = in_register(line[i]);
        first[i] += weights[0] * values;
        second[i] += weights[1] * values;
      }
    }
    if (even >= target.span.begin) {
      FOV_UNROLL
      for (int i = 0; i < kCount; ++i) deliver<kAdd>(target[even][i], first[i]);
    }
    if (even + 1 < target.span.end) {
      FOV_UNROLL
      for (int i = 0; i < kCount; ++i) deliver<kAdd>(target[even + 1][i], second[i]);
    }
  }
}

// The same, for a `count` of up to kMostVectors.
template <bool kAdd = false, int kCount = kMostVectors>
FOV_INLINE void filter_some(const PairedBand& band, Lines source, Lines target, int count) {
  if (count == kCount) return filter_lines<kCount, kAdd>(band, source, target);
  if constexpr (kCount > 1) filter_some<kAdd, kCount - 1>(band, source, target, count);
}

// Calls function(first, count) on nearly equal runs of at most kMostVectors.
template <class Function>
FOV_INLINE void for_each_block(int vectors, Function function) {
  for (int first = 0, blocks = divide_up(vectors, kMostVectors); blocks > 0; --blocks) {
    const int count = (vectors - first) / blocks;
    function(first, count);
    first += count;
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
