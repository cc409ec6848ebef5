#pragma once

#include "cpu/pixels.h"

namespace fov::FOV_ISA {

// Brings what a kernel touches next into the cache, a little at each step of its arithmetic. The
// hardware cannot, as it sees only the reads that have begun, and only those that go in order.
class Prefetcher {
 public:
  // These two assume dense images. For others they fetch the wrong lines, which is harmless.
  void aim_at_rows(const Images& images, int64_t n, Span rows) {
    aim_at_runs(images, n, rows.begin, 0, kLanes * int64_t{images.column_stride},
                rows.size() * divide_up(images.width, kLanes));
  }

  // At the kLanes columns from `x` on.
  void aim_at_columns(const Images& images, int64_t n, int x, Span rows) {
    aim_at_runs(images, n, rows.begin, x, images.row_stride, rows.size());
  }

  // At `count` tiles of kLanes vectors as well, which start `stride` vectors apart.
  void aim_at_tiles(const Floats* first, int64_t stride, int count) {
    tiles_ = {reinterpret_cast<uintptr_t>(first), static_cast<uintptr_t>(stride * sizeof(Floats)),
              count};
  }

  // Until it is aimed this changes nothing, so threads may share it.
  FOV_INLINE void step() {
    constexpr int kCacheLine = 64, kRunsAtOnce = 3;
    if (tiles_.left > 0) tiles_.fetch<kLanes * sizeof(Floats) / kCacheLine>(kCacheLine);
    if (runs_.left <= 0) return;
    FOV_UNROLL
    for (int i = 0; i < kRunsAtOnce; ++i) runs_.fetch<3>(colour_stride_);
  }

 private:
  // Pieces of memory that start `stride` bytes apart.
  struct Pieces {
    uintptr_t next, stride;
    int left;

    // The next piece, as cache lines that lie `apart`.
    template <int kLines>
    FOV_INLINE void fetch(uintptr_t apart) {
      FOV_UNROLL
      for (int i = 0; i < kLines; ++i)
        __builtin_prefetch(reinterpret_cast<void*>(next + i * apart));
      next += stride, --left;
    }
  };

  // A run is kLanes pixels of a row.
  void aim_at_runs(const Images& images, int64_t n, int y, int x, int64_t stride, int count) {
    with_image(images, n, [&](auto image) {
      constexpr uintptr_t kSize = sizeof(typename decltype(image)::Element);
      runs_ = {reinterpret_cast<uintptr_t>(&image.at(0, y, x)),
               static_cast<uintptr_t>(stride * kSize), count};
      const bool one_run = is_packed_rgb(image) || image.channels == 1;
      colour_stride_ = (one_run ? kLanes : image.channel_stride) * kSize;
    });
  }

  Pieces runs_{}, tiles_{};
  uintptr_t colour_stride_ = 0;
};

}  // namespace fov::FOV_ISA
