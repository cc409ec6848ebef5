// Operations that move whole pixels: shuffling patches, and pasting pieces on a background.
#pragma once

#include "common/views.h"

namespace fov {

// The rows and columns that the grid leaves over, at the bottom and right, stay in place.
struct ShuffleJob {
  int64_t count;
  Images input, output;
  int rows, columns;  // of the grid
  int patch_height, patch_width;
  PerImage<int64_t> permutations;

  // Moves (y, x) from the output to the input. False if the permutation is out of range there.
  FOV_INLINE bool find_source(int64_t n, int& y, int& x) const {
    const int row = unsigned(y) / patch_height, column = unsigned(x) / patch_width;
    const bool on_grid = row < rows && column < columns;
    const uint64_t patch = permutations.at(n, on_grid ? row * columns + column : 0);
    const bool valid = patch < unsigned(rows * columns);
    if (on_grid && valid) {
      y += (int(unsigned(patch) / columns) - row) * patch_height;
      x += (int(unsigned(patch) % columns) - column) * patch_width;
    }
    return valid || !on_grid;
  }
};

struct Piece {
  Span rows, columns;  // on the output, and with all their sources in the input
  int dy, dx;          // from the output to the input
};

// Later pieces cover earlier ones.
struct PasteJob {
  int64_t count;
  Images input, masks, backgrounds, output;  // masks are uint8, with one channel
  int piece_count;
  PerImage<int64_t> pieces;  // x0, y0, x1, y1 in the input, then x, y in the output, for each

  FOV_INLINE Piece piece(int64_t n, int index) const {
    int numbers[6];
    FOV_UNROLL
    for (int i = 0; i < 6; ++i) {
      numbers[i] = clamped<int64_t>(pieces.at(n, 6 * index + i), -(1 << 24), 1 << 24);
    }
    const int dx = numbers[0] - numbers[4], dy = numbers[1] - numbers[5];
    const Span columns = Span{numbers[0], numbers[2]} & Span{0, input.width};
    const Span rows = Span{numbers[1], numbers[3]} & Span{0, input.height};
    return {Span{rows.begin - dy, rows.end - dy} & Span{0, output.height},
            Span{columns.begin - dx, columns.end - dx} & Span{0, output.width}, dy, dx};
  }
};

}  // namespace fov
