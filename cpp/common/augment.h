// The operations of RandAugment and AutoAugment, on contiguous RGB bytes. Sums are of integers, so
// every back end gives the same bytes: a second operation would magnify any difference.
#pragma once

#include "common/portable.h"

namespace fov {

constexpr int kByteLevels = 256;

// In the order of OPERATIONS in fovtransforms/core/augment.py.
enum class Operation {
  kIdentity,
  kWarp,
  kColour,
  kSharpness,
  kBrightness,  // From here on, each maps a channel's levels through a table.
  kContrast,
  kPosterise,
  kSolarise,
  kAutoContrast,
  kEqualise,
  kInvert,
};

struct AugmentStep {
  Operation operation;
  float magnitude;

  // 1 + magnitude, with 16 bits of fraction.
  FOV_INLINE int32_t factor() const {
    return static_cast<int32_t>((1 + clamped(magnitude, -16.0f, 16.0f)) * 65536);
  }
  FOV_INLINE bool needs_histogram() const {
    return operation == Operation::kAutoContrast || operation == Operation::kEqualise;
  }
};

struct AugmentJob {
  int64_t count;
  int height, width;
  const uint8_t* input;  // [count, 3, height, width]
  uint8_t* output;
  const float* steps;    // [count, 2, 2]: twice an operation and its magnitude
  const int32_t* warps;  // [warp_count, height, width]: each pixel's source, or -1 for black
  int warp_count;

  FOV_INLINE int pixels() const { return height * width; }

  // An unknown operation or warp changes nothing.
  FOV_INLINE AugmentStep step(int64_t n, int index) const {
    const float code = steps[4 * n + 2 * index], magnitude = steps[4 * n + 2 * index + 1];
    if (!(code >= 0 && code <= static_cast<int>(Operation::kInvert))) return {};
    const auto operation = static_cast<Operation>(static_cast<int>(code));
    if (operation == Operation::kWarp && !(magnitude >= 0 && magnitude < warp_count)) return {};
    return {operation, magnitude};
  }

  FOV_INLINE const int32_t* warp(AugmentStep step) const {
    return warps + static_cast<int64_t>(step.magnitude) * pixels();
  }
};

FOV_INLINE int32_t grey_level(uint32_t red, uint32_t green, uint32_t blue) {
  return (19589 * red + 38470 * green + 7471 * blue) >> 16;
}

// Moves `level` away from `base`.
FOV_INLINE uint8_t blend_level(int32_t level, int32_t base, int32_t factor) {
  return clamped(base + ((factor * (level - base)) >> 16), 0, 255);
}

// A pixel that is not on the border, against the mean of its 3×3 in which it counts five times.
FOV_INLINE uint8_t sharpened(const uint8_t* at, int width, int32_t factor) {
  const auto three = [](const uint8_t* middle) { return middle[-1] + middle[0] + middle[1]; };
  const uint16_t total = three(at - width) + three(at) + three(at + width) + 4 * at[0] + 6;
  return blend_level(at[0], total / 13, factor);
}

// As in Pillow, the pixels at the brightest level do not count towards the step.
FOV_INLINE void fill_equalising_table(const uint32_t* counts, int highest, int pixels,
                                      uint8_t* table) {
  const uint32_t step = (pixels - counts[highest]) / 255;
  uint32_t darker = step / 2;
  for (int level = 0; level < kByteLevels; darker += counts[level++]) {
    table[level] = step == 0 ? level : lesser(darker / step, 255u);
  }
}

// What a step makes of each level of one channel. `counts` is the channel's histogram if the step
// needs one, and `grey_sum` the sum of the image's grey levels if it changes the contrast.
FOV_INLINE void fill_level_table(AugmentStep step, const uint32_t* counts, int64_t grey_sum,
                                 int pixels, uint8_t* table) {
  const auto fill = [&](auto map) {
    for (int level = 0; level < kByteLevels; ++level) table[level] = map(level);
  };
  int lowest = 0, highest = kByteLevels - 1;
  if (step.needs_histogram()) {
    while (counts[lowest] == 0) ++lowest;
    while (counts[highest] == 0) --highest;
  }
  switch (step.operation) {
    case Operation::kBrightness:
      return fill([&](int level) { return clamped(level * (1 + step.magnitude), 0.0f, 255.0f); });
    case Operation::kContrast: {
      const int32_t factor = step.factor();
      const int64_t base = (grey_sum * 65536 / pixels * (65536 - factor)) >> 16;
      return fill(
          [&](int level) { return clamped<int64_t>((base + factor * level) >> 16, 0, 255); });
    }
    case Operation::kPosterise: {
      const int dropped = 8 - static_cast<int>(clamped(step.magnitude, 0.0f, 8.0f));
      return fill([&](int level) { return level >> dropped << dropped; });
    }
    case Operation::kSolarise:
      return fill([&](int level) { return level >= step.magnitude ? 255 - level : level; });
    case Operation::kAutoContrast:
      return fill([&](int level) {
        if (lowest == highest) return level;
        return clamped((level - lowest) * 255 / (highest - lowest), 0, 255);
      });
    case Operation::kEqualise:
      return fill_equalising_table(counts, highest, pixels, table);
    default:
      return fill([](int level) { return 255 - level; });
  }
}

}  // namespace fov
