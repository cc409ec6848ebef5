#pragma once

#include "cpu/pixels.h"

namespace fov::FOV_ISA {

// Brings the next image's input and output into the cache, a few lines at a time, while this one
// is computed. The hardware cannot, as strips do not go through memory in order.
class Prefetcher {
 public:
  // Assumes dense images. For others it fetches the wrong lines, which is harmless.
  void aim_at(const Images& input, const Images& output, int64_t n) {
    constexpr int64_t kMostBytes = 4 << 20;  // more would be evicted before its use
    with_image(input, n, [&](auto image) {
      using T = typename decltype(image)::Element;
      const int64_t bytes = image.channels * image.pixels() * sizeof(T);
      input_ = reinterpret_cast<uintptr_t>(image.data);
      output_ = reinterpret_cast<uintptr_t>(output.image<T>(n).data);
      left_ = bytes <= kMostBytes ? bytes : 0;
    });
  }

  // Until it is aimed this changes nothing, so threads may share it.
  FOV_INLINE void step() {
    constexpr int kCacheLine = 64, kBytes = kLanes / 4 * kCacheLine;
    if (left_ <= 0) return;
    left_ -= kBytes;
    FOV_UNROLL
    for (int i = 0; i < kBytes; i += kCacheLine) {
      __builtin_prefetch(reinterpret_cast<const void*>(input_ + left_ + i), 0, 1);
      __builtin_prefetch(reinterpret_cast<const void*>(output_ + left_ + i), 0, 1);
    }
  }

 private:
  uintptr_t input_ = 0, output_ = 0;
  int64_t left_ = 0;
};

}  // namespace fov::FOV_ISA
