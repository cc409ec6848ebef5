// Blurs lines tap by tap, which suits a small radius.
#pragma once

#include "cpu/line_blurs.h"
#include "cpu/line_filter.h"
#include "cpu/prefetcher.h"

namespace fov::FOV_ISA {

template <bool kAdjoint>
class TapFilter : public LineFilter {
 public:
  TapFilter(const Retina& retina, Prefetcher& prefetcher)
      : radius_(retina.radius), margin_(radius_ + kBlock), prefetcher_(prefetcher) {}

  void plan(const std::vector<Blur>& blurs, int size) override {
    const int count = blurs.size(), strips = count / kLanes;
    if (tables_.size() < strips * table_size()) tables_.resize(strips * table_size());
    strips_.resize(strips);
    lines_.resize(count + 2 * margin_);
    Line* lines = &lines_[margin_];
    Floats* vacant = &tables_[margin_];
    for (int index = 0; index < strips; ++index) {
      StripTaps& strip = strips_[index];
      strip.blurs = LaneBlurs(&blurs[index * kLanes]);
      const StripTaps* last = index > 0 ? &strip - 1 : nullptr;
      if (last && lane_bits(last->blurs.falloffs != strip.blurs.falloffs) == 0) {
        strip.taps = last->taps;
        strip.reach = last->reach;
      } else {
        tabulate(strip, vacant);
        vacant += table_size();
      }
      for (int lane = 0; lane < kLanes; ++lane) {
        const float* taps = reinterpret_cast<const float*>(strip.taps) + lane;
        lines[index * kLanes + lane] = {taps, strip.blurs.falloffs[lane], strip.reach, 0};
      }
    }
    const Span all = kAdjoint ? Span{0, size}.widened(margin_) : Span{0, size + kBlock};
    reflect_margins(lines, all, size);
    for (int i = all.end - 1, alike = 0; i >= all.begin; --i) {
      alike = alike > 0 && lines[i].falloff == lines[i + 1].falloff ? alike + 1 : 1;
      lines[i].alike = alike;
    }
  }

  void along(int index, const Floats* source, Span span, Floats* target) const override {
    const StripTaps& strip = strips_[index];
    for (int first = span.begin; first < span.end; first += kBlock) {
      prefetcher_.step();
      Floats sums[kBlock];
      fold(source + first, strip.reach, [&](int, int k) { return strip.taps[k]; }, sums);
      FOV_UNROLL
      for (int i = 0; i < kBlock; ++i) target[first + i] = sums[i] * strip.blurs.shares;
    }
  }

  void across(const Floats* source, Span span, Floats* target) const override {
    for (int first = span.begin, done; first < span.end; first += done) {
      const Line* lines = &lines_[margin_ + first];
      prefetcher_.step();
      Floats sums[kBlock];
      done = kBlock;
      if (kAdjoint ? lines[-radius_].alike >= 2 * radius_ + kBlock : lines->alike >= kBlock / 2) {
        const float* taps = lines->taps;
        fold(source + first, lines->reach, [&](int, int k) { return taps[k * kLanes]; }, sums);
        done = lesser(lines->alike, kBlock);
      } else if (kAdjoint) {
        gather(source + first, lines, lesser(span.end - first, kBlock), sums);
      } else {
        int reach = lines->reach;
        for (int i = 1; i < kBlock; ++i) reach = greater(reach, lines[i].reach);
        fold(source + first, reach, [&](int i, int k) { return lines[i].taps[k * kLanes]; }, sums);
      }
      FOV_UNROLL
      for (int i = 0; i < kBlock; ++i) target[first + i] = sums[i];
    }
  }

 private:
  struct StripTaps {
    LaneBlurs blurs;
    const Floats* taps;  // normalised; `gather` reads them from -margin_ to margin_
    int reach;           // no tap lies further out; even, for `fold`
  };

  struct Line {
    const float* taps;  // one lane of its strip's
    float falloff;
    int reach;
    int alike;  // how many lines from this one on are known to have its Gaussian
  };

  size_t table_size() const { return 2 * margin_ + 1; }

  void tabulate(StripTaps& strip, Floats* taps) const {
    const int reach = strip.blurs.reach(radius_);
    strip.blurs.tabulate(reach, taps);
    clear(taps, {reach + 1, kAdjoint ? margin_ + 1 : radius_ + 2});
    for (int k = 1; k <= margin_ && kAdjoint; ++k) taps[-k] = taps[k];
    strip.taps = taps;
    strip.reach = round_up(reach, 2);
  }

  // A block of results, of which the i-th has the taps tap(i, k). Adding each symmetric pair first
  // gives half of the arithmetic to the adders.
  template <class Tap>
  static FOV_INLINE void fold(const Floats* centre, int reach, Tap tap, Floats (&sums)[kBlock]) {
    constexpr int kPairs = kLanes == 16 ? 4 : 2;  // as many as there are registers for
    FOV_UNROLL
    for (int i = 0; i < kBlock; ++i) sums[i] = tap(i, 0) * centre[i];
    int k = 1;
    for (; k + kPairs <= reach + 1; k += kPairs) add_pairs<kPairs>(centre, k, tap, sums);
    if (kPairs > 2 && k < reach) add_pairs<2>(centre, k, tap, sums);
  }

  // Adds the pairs of taps from `first` on. Windows slide over the sources, so that each load
  // serves kPairs sums.
  template <int kPairs, class Tap>
  static FOV_INLINE void add_pairs(const Floats* centre, int first, Tap tap,
                                   Floats (&sums)[kBlock]) {
    // Volatile makes it one load each: GCC would load them again, or keep them and spill sums.
    const volatile Floats *lefts = centre - first - (kPairs - 1), *rights = centre + first;
    Floats left[kBlock + kPairs - 1], right[kBlock + kPairs - 1];
    FOV_UNROLL
    for (int j = 0; j < kPairs - 1; ++j) left[j] = lefts[j], right[j] = rights[j];
    FOV_UNROLL
    for (int i = 0; i < kBlock; ++i) {
      const int last = i + kPairs - 1;
      left[last] = lefts[last], right[last] = rights[last];
      FOV_UNROLL
      for (int j = 0; j < kPairs; ++j)
        sums[i] += tap(i, first + j) * (left[last - j] + right[i + j]);
    }
  }

  // The first `count` results of a block, to which each source brings its own taps.
  FOV_INLINE void gather(const Floats* centre, const Line* lines, int count,
                         Floats (&sums)[kBlock]) const {
    FOV_UNROLL
    for (int i = 0; i < kBlock; ++i) sums[i] = Floats{};
    for (int64_t source = -radius_; source < radius_ + count; ++source) {
      const float* taps = lines[source].taps - source * kLanes;
      FOV_UNROLL
      for (int i = 0; i < kBlock; ++i) sums[i] += taps[i * kLanes] * centre[source];
    }
  }

  int radius_, margin_;
  Prefetcher& prefetcher_;
  std::vector<Floats> tables_;
  std::vector<StripTaps> strips_;
  std::vector<Line> lines_;  // with reflected margins
};

}  // namespace fov::FOV_ISA
