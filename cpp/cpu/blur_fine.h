// The fine levels of the variable blur: small Gaussians at full size, made a tile at a time.
//
// Going across, all of them weigh the same sums of pixels to the left and to the right. So one pass
// across serves every level, and then each level has its own pass down.
#pragma once

#include <algorithm>
#include <array>

#include "cpu/blur_lookahead.h"
#include "cpu/blur_patch.h"

namespace fov::FOV_ISA {

// The rows that each pass takes at once, as the registers allow.
constexpr int kRowsAcross = kLanes == 16 ? 2 : 1, kRowsDown = 4;

// The vectors to each side of a tile that a fine level reaches.
constexpr int kFineReach = divide_up(kMaxFineRadius, kLanes);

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

inline const FineTaps& fine_taps() {
  static const FineTaps taps = make_fine_taps();
  return taps;
}

// Calls function(i) for each i from kBegin to before kEnd, as a constant.
template <int kBegin, int kEnd, class Function>
FOV_INLINE void unrolled(Function function) {
  if constexpr (kBegin < kEnd) {
    function(std::integral_constant<int, kBegin>{});
    unrolled<kBegin + 1, kEnd>(function);
  }
}

// The kLanes values from kOffset on, of the vectors laid end to end.
template <int kOffset, int kCount>
FOV_INLINE Floats window(const Floats (&vectors)[kCount]) {
  constexpr int kVector = kOffset / kLanes, kLane = kOffset % kLanes;
  if constexpr (kLane == 0) {
    return vectors[kVector];
  } else {
    const Floats low = vectors[kVector], high = vectors[kVector + 1];
#if defined(__AVX512F__) && FOV_LANES == 16  // GCC would take a register for each permutation
    return bit_cast<Floats>(
        _mm512_maskz_alignr_epi32(0xFFFF, bit_cast<__m512i>(high), bit_cast<__m512i>(low), kLane));
#else
    return shuffle(low, high, [](int i) { return i + kLane; });
#endif
  }
}

// Filters one of kColours columns, whose rows come from read(i). consume(i, values) takes the
// results, from row 0 to `count` rounded up to kRowsDown.
template <int kColours, int kRadius, class Read, class Consume>
__attribute__((noinline)) void filter_column(const float* half, int count, Lookahead& ahead,
                                             Read read, Consume consume) {
  Floats taps[kRadius + 1], near[kRowsDown + 2 * kRadius];
  for (int k = 0; k <= kRadius; ++k) taps[k] = broadcast(half[k]);
  FOV_UNROLL
  for (int i = 0; i < 2 * kRadius; ++i) near[kRowsDown + i] = read(i - kRadius);
  for (int first = 0; first < count; first += kRowsDown) {
    FOV_UNROLL
    for (int i = 0; i < kRowsDown + 2 * kRadius; ++i) {
      near[i] = i < 2 * kRadius ? near[kRowsDown + i] : read(first + i - kRadius);
    }
    FOV_UNROLL
    for (int i = 0; i < kRowsDown; ++i) {
      const Floats* middle = near + kRadius + i;
      Floats sum = taps[0] * *middle;
      FOV_UNROLL
      for (int k = 1; k <= kRadius; ++k) sum += taps[k] * (middle[-k] + middle[k]);
      consume(first + i, sum);
    }
    if (first % (kRowsDown * kColours) == 0) ahead.at_row(first);
  }
}

// The same, under a fine level.
template <int kColours, int kLevel = kFirstCoarse - 1, class Read, class Consume>
FOV_INLINE void blur_down(int level, int count, Lookahead& ahead, Read read, Consume consume) {
  if (level == kLevel) {
    const float* half = fine_taps()[kLevel].data();
    filter_column<kColours, fine_radius(kLevel)>(half, count, ahead, read, consume);
  } else if constexpr (kLevel > 0) {
    blur_down<kColours, kLevel - 1>(level, count, ahead, read, consume);
  }
}

// One colour of a tile under each fine level, filtered one way and not yet the other.
class FineColumns {
 public:
  explicit FineColumns(Tile tile) : top_(tile.rows.begin - kMaxFineRadius) {}

  // Includes these rows of a level in the passes across.
  void want(int level, Span rows) {
    const Span blocks{(rows.begin - top_) / kRowsAcross, divide_up(rows.end - top_, kRowsAcross)};
    for (int block = blocks.begin; block < blocks.end; ++block) levels_[block] |= 1 << level;
    blocks_ = joined(blocks_, blocks);
  }

  Floats* at(int level, int y) { return &columns_[level][y - top_]; }

  // Fills the wanted rows from a patch.
  template <int kColours>
  __attribute__((noinline)) void blur_across(const Patch<kColours>& patch, int colour) {
    const FineTaps& taps = fine_taps();
    for (int block = blocks_.begin; block < blocks_.end; ++block) {
      const int first = block * kRowsAcross;
      Floats rows[kRowsAcross][kPatchVectors], pairs[kRowsAcross][kMaxFineRadius + 1];
      unrolled<0, kRowsAcross>([&](auto i) FOV_ALWAYS {
        for (int k = 0; k < kPatchVectors; ++k) rows[i][k] = patch.at(top_ + first + i, colour, k);
        pairs[i][0] = window<kPatchMargin>(rows[i]);
      });
      const auto pair_up = [&](auto k) FOV_ALWAYS {
        unrolled<0, kRowsAcross>([&](auto i) FOV_ALWAYS {
          constexpr int kTap = decltype(k)::value;
          pairs[i][k] = window<kPatchMargin - kTap>(rows[i]) + window<kPatchMargin + kTap>(rows[i]);
        });
      };
      walk(levels_[block], pair_up, [&](int level, int radius) FOV_ALWAYS {
        Floats sums[kRowsAcross];
        for (int i = 0; i < kRowsAcross; ++i) sums[i] = taps[level][0] * pairs[i][0];
        FOV_UNROLL
        for (int k = 1; k <= radius; ++k) {
          for (int i = 0; i < kRowsAcross; ++i) sums[i] += taps[level][k] * pairs[i][k];
        }
        for (int i = 0; i < kRowsAcross; ++i) columns_[level][first + i] = sums[i];
      });
    }
  }

  // The adjoint of `blur_across`. add(y, vectors) takes a row, from kFineReach vectors to the left
  // of the tile to as many to its right.
  template <class Add>
  __attribute__((noinline)) void spread_across(Add add) const {
    const FineTaps& taps = fine_taps();
    for (int block = blocks_.begin; block < blocks_.end; ++block) {
      const int first = block * kRowsAcross;
      Floats pairs[kRowsAcross][kMaxFineRadius + 1] = {};
      const auto nothing = [](auto) {};
      walk(levels_[block], nothing, [&](int level, int radius) FOV_ALWAYS {
        FOV_UNROLL
        for (int k = 0; k <= radius; ++k) {
          for (int i = 0; i < kRowsAcross; ++i) {
            pairs[i][k] += taps[level][k] * columns_[level][first + i];
          }
        }
      });
      unrolled<0, kRowsAcross>([&](auto i) FOV_ALWAYS {
        Floats row[2 * kFineReach + 1];
        for (Floats& vector : row) vector = -Floats{};  // adding to -0 compiles to nothing
        row[kFineReach] = pairs[i][0];
        unrolled<1, kMaxFineRadius + 1>([&](auto k) FOV_ALWAYS {
          add_at<kFineReach * kLanes - decltype(k)::value>(row, pairs[i][k]);
          add_at<kFineReach * kLanes + decltype(k)::value>(row, pairs[i][k]);
        });
        add(top_ + first + i, row);
      });
    }
  }

 private:
  // Calls visit(level, radius) for a set of levels, and before that reach(k) for each new tap.
  template <int kLevel = 0, class Reach, class Visit>
  static FOV_INLINE void walk(uint32_t levels, Reach reach, Visit visit) {
    unrolled<fine_radius(greater(kLevel - 1, 0)) + 1, fine_radius(kLevel) + 1>(reach);
    if (levels & 1 << kLevel) visit(kLevel, fine_radius(kLevel));
    if constexpr (kLevel + 1 < kFirstCoarse) {
      if (levels >> (kLevel + 1)) walk<kLevel + 1>(levels, reach, visit);
    }
  }

  // The adjoint of `window`.
  template <int kOffset, int kCount>
  static FOV_INLINE void add_at(Floats (&vectors)[kCount], Floats values) {
    constexpr int kVector = kOffset / kLanes, kLane = kOffset % kLanes;
    const Floats padded[] = {{}, values, {}};
    vectors[kVector] += window<kLanes - kLane>(padded);
    if constexpr (kLane != 0) vectors[kVector + 1] += window<2 * kLanes - kLane>(padded);
  }

  int top_;
  Span blocks_{0, 0};
  uint16_t levels_[kPatchRows / kRowsAcross] = {};  // the set that each block of rows wants
  Floats columns_[kFirstCoarse][kPatchRows];
};

}  // namespace fov::FOV_ISA
