// Blurs lines by running cosine sums, which suits a large radius.
#pragma once

#include "common/cosine_sums.h"
#include "cpu/line_filter.h"

namespace fov::FOV_ISA {

template <bool kAdjoint>
class CosineFilter : public LineFilter {
 public:
  explicit CosineFilter(const Retina& retina) : radius_(retina.radius) {
    do {
      bases_.emplace_back(retina, bases_.size());
    } while (bases_.back().least_sigma > 0);
  }

  void plan(const std::vector<Blur>& blurs, int size) override {
    lines_.resize(blurs.size() + 2 * radius_);
    CosineLine* lines = &lines_[radius_];
    for (int i = 0; i < size; ++i) {
      const bool repeated = i > 0 && blurs[i].falloff == blurs[i - 1].falloff;
      lines[i] = repeated ? lines[i - 1] : CosineLine(bases_.data(), blurs[i]);
      lines[i].share = blurs[i].weight;
    }
    reflect_margins(lines, Span{0, static_cast<int>(blurs.size())}.widened(radius_), size);
  }

  void along(int strip, const Floats* source, Span span, Floats* target) const override {
    clear(target, span);
    const CosineLine* lines = &lines_[radius_ + strip * kLanes];
    // The lanes of each level take a turn, in which the others have no weight.
    for (int lane = 0; lane < kLanes;) {
      const int level = lines[lane].level;
      Floats weights[kCosines] = {};
      for (; lane < kLanes && lines[lane].level == level; ++lane) {
        for (int k = 0; k < kCosines; ++k) {
          weights[k][lane] = lines[lane].weights[k] * lines[lane].share;
        }
      }
      add_blur<false>(bases_[level], span.widened(radius_), span, Samples{source, target},
                      [&](int, int k) { return weights[k]; });
    }
    keep_signs(source, span, target);
  }

  void across(const Floats* source, Span span, Floats* target) const override {
    clear(target, span);
    const CosineLine* lines = &lines_[radius_];
    add_blur_across<kAdjoint>(bases_.data(), radius_, span, Samples{source, target},
                              [lines](int index) -> const CosineLine& { return lines[index]; });
    keep_signs(source, span, target);
  }

 private:
  struct Samples {
    using Value = Floats;
    static constexpr int kCosinesAtOnce = kLanes == 16 ? 8 : 4, kReadsAtOnce = 1;

    const Floats* source;
    Floats* target;

    FOV_INLINE Floats read(int index) const { return source[index]; }
    FOV_INLINE void add(int index, Floats value) const { target[index] += value; }
  };

  void keep_signs(const Floats* source, Span span, Floats* target) const {
    // Sign bits gather faster than a minimum would. Adding zero clears that of -0.
    Ints signs{};
    for (int i = span.begin - radius_; i < span.end + radius_; ++i) {
      signs |= bit_cast<Ints>(source[i] + 0.0f);
    }
    const Floats lowest = to_floats(signs >> 31);
    for (int i = span.begin; i < span.end; ++i) target[i] = keep_sign(target[i], lowest);
  }

  int radius_;
  std::vector<CosineBasis> bases_;
  std::vector<CosineLine> lines_;  // with reflected margins
};

}  // namespace fov::FOV_ISA
