// The fine levels of the variable blur: small Gaussians at full size, made a tile at a time.
#pragma once

#include <algorithm>
#include <array>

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

  FOV_INLINE Floats arrange(Floats values) const {
#ifdef __clang__
    Floats arranged;
    for (int i = 0; i < kLanes; ++i) arranged[i] = values[order[i]];
    return arranged;
#else
    return __builtin_shuffle(values, order);
#endif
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
    for (int y = rows.begin; y < rows.end; ++y) {
      rows_[y - top_] = first + (reflected(y, images.height) - inside.begin) * pitch;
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
      for (int k = 0; k < rows.size() * kColours; ++k) copy_[k][i] = run.arrange(copy_[k][i]);
    }
    return reinterpret_cast<const float*>(copy_);
  }

  int top_;
  int64_t channel_stride_;
  const float* rows_[kPatchRows];
  Floats copy_[kPatchRows * kColours][kPatchVectors];
};

// The vector that lies kOffset pixels to the right of the tile's own.
template <int kOffset>
FOV_INLINE Floats shifted(const Floats (&row)[kPatchVectors]) {
  constexpr int kVector = (kPatchMargin + kOffset) / kLanes;
  constexpr int kLane = (kPatchMargin + kOffset) % kLanes;
  if constexpr (kLane == 0) {
    return row[kVector];
  } else {
#if defined(__AVX512F__) && FOV_LANES == 16  // GCC would take a register for each permutation
    return bit_cast<Floats>(_mm512_maskz_alignr_epi32(0xFFFF, bit_cast<__m512i>(row[kVector + 1]),
                                                      bit_cast<__m512i>(row[kVector]), kLane));
#else
    return shuffle(row[kVector], row[kVector + 1], [](int i) { return i + kLane; });
#endif
  }
}

template <int kRadius, int... kTap>
FOV_INLINE Floats blur_across(const Floats (&row)[kPatchVectors], const Floats (&taps)[kRadius + 1],
                              std::integer_sequence<int, kTap...>) {
  Floats sum = taps[0] * shifted<0>(row);
  ((sum += taps[kTap + 1] * (shifted<-kTap - 1>(row) + shifted<kTap + 1>(row))), ...);
  return sum;
}

// Half of each fine level's Gaussian, from its middle outwards.
using FineTaps = std::array<std::array<float, kMaxFineRadius + 1>, kFirstCoarse>;

inline FineTaps make_fine_taps() {
  FineTaps taps{};
  for (int level = 0; level < kFirstCoarse; ++level) {
    const int radius = fine_radius(level);
    float whole[2 * kMaxFineRadius + 1];
    GridFilter::making(level, 2 * radius + 1).write_weights(radius, whole);
    std::copy_n(whole + radius, radius + 1, taps[level].begin());
  }
  return taps;
}

// Blurs `rows` under a fine level. read(y, c, row) fills a row of a patch, and
// consume(y, c, values) takes the results, for up to three rows past the last.
template <int kColours, int kRadius, class Read, class Consume>
__attribute__((noinline)) void blur_fine(const float* half, Span rows, Read read, Consume consume) {
  constexpr int kAtOnce = 4;
  Floats taps[kRadius + 1], halfway[kPatchRows];
  for (int k = 0; k <= kRadius; ++k) taps[k] = broadcast(half[k]);
  for (int c = 0; c < kColours; ++c) {
    for (int i = 0; i < rows.size() + 2 * kRadius; ++i) {
      Floats row[kPatchVectors];
      read(rows.begin - kRadius + i, c, row);
      halfway[i] = blur_across<kRadius>(row, taps, std::make_integer_sequence<int, kRadius>{});
    }
    for (int first = 0; first < rows.size(); first += kAtOnce) {
      Floats column[kAtOnce + 2 * kRadius];
      FOV_UNROLL
      for (int i = 0; i < kAtOnce + 2 * kRadius; ++i) column[i] = halfway[first + i];
      FOV_UNROLL
      for (int i = 0; i < kAtOnce; ++i) {
        const Floats* middle = column + kRadius + i;
        Floats sum = taps[0] * *middle;
        FOV_UNROLL
        for (int k = 1; k <= kRadius; ++k) sum += taps[k] * (middle[-k] + middle[k]);
        consume(rows.begin + first + i, c, sum);
      }
    }
  }
}

template <int kColours, class Read, class Consume>
FOV_INLINE void blur_fine(int level, Span rows, Read read, Consume consume) {
  static const FineTaps taps = make_fine_taps();
  const float* half = taps[level].data();
  switch (fine_radius(level)) {
    case 0:
      return blur_fine<kColours, 0>(half, rows, read, consume);
    case 2:
      return blur_fine<kColours, 2>(half, rows, read, consume);
    case 3:
      return blur_fine<kColours, 3>(half, rows, read, consume);
    case 4:
      return blur_fine<kColours, 4>(half, rows, read, consume);
    case 5:
      return blur_fine<kColours, 5>(half, rows, read, consume);
    default:
      return blur_fine<kColours, 6>(half, rows, read, consume);
  }
}

}  // namespace fov::FOV_ISA
