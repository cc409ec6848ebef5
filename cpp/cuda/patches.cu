// Shuffling and pasting, with a thread for each output pixel.
#include "cuda/grid.h"

namespace fov::cuda {
namespace {

// All the loads come first, so that they overlap.
template <class T>
__device__ __forceinline__ void copy_pixel(const Image<T>& source, int source_y, int source_x,
                                           const Image<T>& target, int y, int x) {
  T values[kMaxChannels] = {};
  FOV_UNROLL
  for (int c = 0; c < kMaxChannels; ++c) {
    if (c < target.channels) values[c] = source.at(c, source_y, source_x);
  }
  FOV_UNROLL
  for (int c = 0; c < kMaxChannels; ++c) {
    if (c < target.channels) target.at(c, y, x) = values[c];
  }
}

__global__ void shuffle_kernel(const __grid_constant__ Part<ShuffleJob> part) {
  const ShuffleJob& job = part.job;
  const int64_t n = part.image();
  int y, x;
  if (!find_pixel(job.output, y, x)) return;
  int source_y = y, source_x = x;
  const bool valid = job.find_source(n, source_y, source_x);
  with_element_type(job.input.dtype, [&](auto zero) {
    using T = decltype(zero);
    const Image<T> output = job.output.image<T>(n);
    if (valid) return copy_pixel(job.input.image<T>(n), source_y, source_x, output, y, x);
    for (int c = 0; c < output.channels; ++c) output.at(c, y, x) = from_float<T>(NAN);
  });
}

__global__ void paste_kernel(const __grid_constant__ Part<PasteJob> part) {
  const PasteJob& job = part.job;
  const int64_t n = part.image();
  int y, x;
  if (!find_pixel(job.output, y, x)) return;
  const Image<uint8_t> mask = job.masks.image<uint8_t>(n);
  const Images* source = &job.backgrounds;
  int source_y = y, source_x = x;
  for (int index = job.piece_count - 1; index >= 0; --index) {
    const Piece piece = job.piece(n, index);
    if (piece.rows.contains(y) && piece.columns.contains(x) &&
        mask.at(0, y + piece.dy, x + piece.dx)) {
      source = &job.input, source_y += piece.dy, source_x += piece.dx;
      break;
    }
  }
  with_element_type(job.input.dtype, [&](auto zero) {
    using T = decltype(zero);
    copy_pixel(source->image<T>(n), source_y, source_x, job.output.image<T>(n), y, x);
  });
}

}  // namespace

void shuffle_patches(const ShuffleJob& job) { launch_on_pixels(shuffle_kernel, job); }
void paste(const PasteJob& job) { launch_on_pixels(paste_kernel, job); }

}  // namespace fov::cuda
