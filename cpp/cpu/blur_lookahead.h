#pragma once

#include "cpu/blur_tiles.h"

namespace fov::FOV_ISA {

// Fetches the pixels of a later tile a row at a time, from within the loops that compute this one.
// The hardware follows too few streams to do so, and fetching them all at once would stall.
class Lookahead {
 public:
  Lookahead(Tile tile, Shape shape) {
    const int x = tile.columns.begin + kAhead;
    const bool wraps = x >= round_up(shape.width, kLanes);
    x_ = lesser(wraps ? x - round_up(shape.width, kLanes) : x, shape.width - 1);
    rows_ = stretch(tile.rows.begin / kTileRows + wraps, kTileRows, {0, shape.height});
    if (tile.columns.begin % kLine != 0) rows_ = {};
  }

  ~Lookahead() {
    while (!rows_.empty()) step();
  }

  void add(const Images& images, int64_t n) {
    if (rows_.empty()) return;
    with_image(images, n, [&](auto image) {
      for (int c = 0; c < image.colours(); ++c, ++count_) {
        // Packed colours make one run of three lines.
        const int x = image.column_stride == 1 ? x_ : lesser(x_ + c * kLine / 3, image.width - 1);
        next_[count_] = reinterpret_cast<uintptr_t>(&image.at(c, rows_.begin, x));
        pitches_[count_] = image.row_stride * sizeof *image.data;
      }
    });
  }

  // For each row of each level. A tile has about four levels.
  FOV_INLINE void at_row(int y) {
    if (y % 4 == 0 && !rows_.empty()) step();
  }

 private:
  FOV_INLINE void step() {
    ++rows_.begin;
    for (int i = 0; i < count_; ++i) {
      __builtin_prefetch(reinterpret_cast<const void*>(next_[i]), 0, 2);
      next_[i] += pitches_[i];
    }
  }

  static constexpr int kLine = 16, kAhead = 2 * kLine;  // in floats
  static constexpr int kMostPlanes = 10;  // sigma, and the colours of input, output and slopes
  Span rows_;
  int x_, count_ = 0;
  uintptr_t next_[kMostPlanes], pitches_[kMostPlanes];
};

}  // namespace fov::FOV_ISA
