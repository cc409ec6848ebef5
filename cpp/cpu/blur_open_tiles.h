#pragma once

#include "cpu/blur_fine.h"

namespace fov::FOV_ISA {

// The sums of one tile and of the neighbours that its fine levels reach, in the blur's adjoint.
// Tiles are taken from left to right, and each is closed once no later one can add to it.
template <int kColours>
class OpenTiles {
 public:
  OpenTiles(Span rows, int width) : rows_(rows), width_(width) {
    for (int offset = -kFineReach; offset <= kFineReach; ++offset) empty(offset);
  }

  // Those of the tile that lies `offset` to the right of the present one: kColours for each row.
  Floats* sums(int offset) { return sums_[(tile_ + offset + kOpen) % kOpen]; }

  // Moves to the next tile, and calls close(tile, sums) on those that are complete.
  template <class Close>
  void advance(Close close) {
    const int last = (width_ - 1) / kLanes, leaving = (tile_ - kFineReach) * kLanes;
    // What lies left of the image is folded before its tile is emptied.
    fold(Span{leaving, tile_ == last ? 0 : leaving + kLanes} & Span{-kMaxFineRadius, 0});
    if (tile_ == last) fold({width_, width_ + kMaxFineRadius});
    for (int offset = -kFineReach; offset <= (tile_ == last ? 0 : -kFineReach); ++offset) {
      const Span columns = stretch(tile_ + offset, kLanes, {0, width_});
      if (!columns.empty()) close(Tile{rows_, columns}, sums(offset));
    }
    empty(-kFineReach);
    ++tile_;
  }

 private:
  static constexpr int kOpen = 2 * kFineReach + 1;

  void empty(int offset) { clear(sums(offset), {0, round_up(rows_.size(), kRowsDown) * kColours}); }

  float* column(int x) {
    const int positive = x + kFineReach * kLanes, tile = positive / kLanes - kFineReach;
    return reinterpret_cast<float*>(sums(tile - tile_)) + positive % kLanes;
  }

  // Adds what fell outside the image to the columns that were reflected there.
  void fold(Span outside) {
    for (int x = outside.begin; x < outside.end; ++x) {
      const float* source = column(x);
      float* target = column(reflected(x, width_));
      for (int i = 0; i < rows_.size() * kColours; ++i) target[i * kLanes] += source[i * kLanes];
    }
  }

  Span rows_;
  int width_, tile_ = 0;
  Floats sums_[kOpen][kTileRows * kColours];
};

}  // namespace fov::FOV_ISA
