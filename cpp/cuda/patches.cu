// Shuffling and pasting.
#include "cuda/grid.h"

namespace fov::cuda {
namespace {

__global__ void shuffle_kernel(const __grid_constant__ Part<ShuffleJob> part) {
  const ShuffleJob& job = part.job;
  const int64_t n = part.image();
  with_element_type(job.input.dtype, [&](auto zero) {
    using T = decltype(zero);
    const Image<T> source = job.input.image<T>(n);
    fill_tile(job.output.image<T>(n), [&](int y, int x, T(&results)[kMaxChannels]) {
      const bool valid = job.find_source(n, y, x);
      read_elements(source, y, x, results);
      FOV_UNROLL
      for (int c = 0; c < kMaxChannels; ++c) results[c] = valid ? results[c] : from_float<T>(NAN);
    });
  });
}

__global__ void paste_kernel(const __grid_constant__ Part<PasteJob> part) {
  const PasteJob& job = part.job;
  const int64_t n = part.image();
  const Tile tile(job.output);
  const Image<uint8_t> mask = job.masks.image<uint8_t>(n);
  with_element_type(job.input.dtype, [&](auto zero) {
    using T = decltype(zero);
    const Image<T> source = job.input.image<T>(n), background = job.backgrounds.image<T>(n);
    const Image<T> output = job.output.image<T>(n);
    fill_tile(output, [&](int y, int x, T(&results)[kMaxChannels]) {
      read_elements(background, y, x, results);
    });
    // A pixel has one thread, so later pieces cover earlier ones without a barrier.
    for (int index = 0; index < job.piece_count; ++index) {
      const Piece piece = job.piece(n, index);
      const int x = tile.x();
      const Span rows = piece.rows & Span{tile.y(0), tile.y(kRun)};
      for (int y = rows.begin; y < rows.end && piece.columns.contains(x); ++y) {
        if (!mask.at(0, y + piece.dy, x + piece.dx)) continue;
        for (int c = 0; c < output.channels; ++c)
          output.at(c, y, x) = source.at(c, y + piece.dy, x + piece.dx);
      }
    }
  });
}

}  // namespace

void shuffle_patches(const ShuffleJob& job) { launch_on_tiles(shuffle_kernel, job); }
void paste(const PasteJob& job) { launch_on_tiles(paste_kernel, job); }

}  // namespace fov::cuda
