// The pixels around a tile, from which the fine levels of the variable blur are made.
#pragma once

#include "cpu/blur_tiles.h"

namespace fov::FOV_ISA {

// A row of a patch reaches this far to each side of its tile, and takes this many vectors.
constexpr int kPatchMargin = 8, kPatchVectors = 2 * kPatchMargin / kLanes + 1;
constexpr int kPatchRows = kTileRows + 2 * kMaxFineRadius;

// A vector of a patch's row: the image's columns that hold it, and the order to read them in.
struct ReflectedRun {
  Span columns;
  Ints order;
  bool straight;

  ReflectedRun(int x, int width)
      : columns{x, x + kLanes}, order(lane_indices()), straight(x >= 0 && x + kLanes <= width) {
    if (straight) return;
    int least = greater(width - kLanes, 0);
    for (int i = 0; i < kLanes; ++i) least = lesser(least, order[i] = reflected(x + i, width));
    columns = {least, lesser(least + kLanes, width)};
    order -= least;
  }
};

// The pixels around a tile, reflected at the image's edges.
template <int kColours>
class Patch {
 public:
  Patch(const Images& images, int64_t n, Tile tile) : top_(tile.rows.begin - kMaxFineRadius) {
    const Span rows = tile.rows.widened(kMaxFineRadius), inside = rows & Span{0, images.height};
    const int left = tile.columns.begin - kPatchMargin;
    const bool in_place = images.dtype == Dtype::kFloat32 && images.column_stride == 1 &&
                          left >= 0 && left + kPatchVectors * kLanes <= images.width;
    const float* first = in_place ? &images.image<float>(n).at(0, inside.begin, left)
                                  : copy(images, n, inside, left);
    const int64_t pitch = in_place ? images.row_stride : kColours * kPatchVectors * kLanes;
    channel_stride_ = in_place ? images.channel_stride : kPatchVectors * kLanes;
    // Rows are read in pairs, so the last is there twice.
    for (int y = rows.begin; y <= rows.end; ++y) {
      const int row = reflected(lesser(y, rows.end - 1), images.height);
      rows_[y - top_] = first + (row - inside.begin) * pitch;
    }
  }

  FOV_INLINE Floats at(int y, int colour, int vector) const {
    return load<Floats>(rows_[y - top_] + colour * channel_stride_ + vector * kLanes);
  }

 private:
  const float* copy(const Images& images, int64_t n, Span rows, int left) {
    for (int i = 0; i < kPatchVectors; ++i) {
      const ReflectedRun run(left + i * kLanes, images.width);
      load_tile<kColours>(images, n, {rows, run.columns}, &copy_[0][i], kPatchVectors);
      if (run.straight) continue;
      for (int k = 0; k < rows.size() * kColours; ++k) {
        copy_[k][i] = look_up<kLanes>(reinterpret_cast<const float*>(&copy_[k][i]), run.order);
      }
    }
    return reinterpret_cast<const float*>(copy_);
  }

  int top_;
  int64_t channel_stride_;
  const float* rows_[kPatchRows + 1];
  Floats copy_[kPatchRows * kColours][kPatchVectors];
};

}  // namespace fov::FOV_ISA
