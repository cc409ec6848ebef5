// Glimpses without antialiasing, in which a pixel reads at most two along each axis.
#pragma once

#include <vector>

#include "common/glimpse.h"
#include "cpu/separable.h"

namespace fov::FOV_ISA {

// What kLanes adjacent elements of an output row read: two elements each, in a window on a row.
struct WindowReads {
  Ints indices[2];
  Floats weights[2];
  int window;  // its first element
};

// Keeps its memory from one image to the next.
class BilinearFilter {
 public:
  explicit BilinearFilter(int threads) : workspaces_(threads) {}

  // Whether the channels are interleaved in both, or in neither.
  static bool takes(const Layout& source, const Layout& target);

  // The target is dense.
  void apply(const Interval& rows, const Interval& columns, ImageOf source, ImageOf target);

 private:
  FilterMatrix rows_, columns_;
  std::vector<WindowReads> reads_;
  Workspaces workspaces_;
};

}  // namespace fov::FOV_ISA
