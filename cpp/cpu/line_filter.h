#pragma once

#include <vector>

#include "common/rblur.h"
#include "cpu/simd.h"

namespace fov::FOV_ISA {

// Results that a filter may compute at once: enough sums to hide the latency of a multiply-add.
constexpr int kBlock = 8;

// One pathway's blur on the lines of a wedge, or its adjoint.
//
// A pass gives results on `span`, from `source` on that span widened by the radius rounded up to
// even. It may read and write up to kBlock further, to no effect on those results.
class LineFilter {
 public:
  virtual ~LineFilter() = default;

  // `blurs` has an entry for each of `size` lines, and more up to a whole strip.
  virtual void plan(const std::vector<Blur>& blurs, int size) = 0;

  // Blurs along the lines of a strip, one in each lane, and applies their shares of the blend.
  virtual void along(int strip, const Floats* source, Span span, Floats* target) const = 0;

  // Blurs across the lines `span`, with a position in each lane.
  virtual void across(const Floats* source, Span span, Floats* target) const = 0;
};

}  // namespace fov::FOV_ISA
