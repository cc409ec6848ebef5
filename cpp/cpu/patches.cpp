#include "common/patches.h"

#include <vector>

#include "common/require.h"
#include "cpu/blocks.h"
#include "cpu/pixels.h"
#include "cpu/threads.h"

namespace fov::FOV_ISA {
namespace {

constexpr int kPixelsPerThread = 1 << 15;

void require_permutations(const ShuffleJob& job) {
  const int patches = job.rows * job.columns;
  std::vector<int64_t> last_seen_in(patches, -1);
  for (int64_t n = 0; n < job.count; ++n) {
    for (int i = 0; i < patches; ++i) {
      const int64_t patch = job.permutations.at(n, i);
      require(patch >= 0 && patch < patches, "permutation must hold 0 to ", patches - 1, ", got ",
              patch);
      require(last_seen_in[patch] != n, "permutation must not repeat a patch, got ", patch,
              " twice");
      last_seen_in[patch] = n;
    }
  }
}

template <class T>
void paste_piece(Image<T> source, Image<uint8_t> mask, Image<T> target, Piece piece) {
  const int length = piece.columns.size(), left = piece.columns.begin;
  for (int y = piece.rows.begin; y < piece.rows.end; ++y) {
    const uint8_t* chosen = &mask.at(0, y + piece.dy, left + piece.dx);
    for (int c = 0; c < source.channels; ++c) {
      const T* from = &source.at(c, y + piece.dy, left + piece.dx);
      T* to = &target.at(c, y, left);
      for (int64_t i = 0; i < length; ++i) {
        const T over = from[i * source.column_stride], under = to[i * target.column_stride];
        to[i * target.column_stride] = chosen[i * mask.column_stride] ? over : under;
      }
    }
  }
}

}  // namespace

void shuffle_patches(const ShuffleJob& job) {
  require_permutations(job);
  const Shape shape = job.input;
  // What the grid leaves over is one more row and column of blocks.
  const auto cut = [](int index, int cells, int side, int size) {
    return Span{index * side, index < cells ? (index + 1) * side : size};
  };
  const int rows = job.rows + (job.rows * job.patch_height < shape.height);
  const int columns = job.columns + (job.columns * job.patch_width < shape.width);
  run_tasks(job.count * rows, threads_for(job.count * shape.pixels(), kPixelsPerThread), [&] {
    return [&, blocks = std::vector<Block>(columns)](int64_t task) mutable {
      const int64_t n = task / rows;
      for (int column = 0; column < columns; ++column) {
        Block& block = blocks[column];
        block.rows = cut(task % rows, job.rows, job.patch_height, shape.height);
        block.columns = cut(column, job.columns, job.patch_width, shape.width);
        int y = block.rows.begin, x = block.columns.begin;
        job.find_source(n, y, x);
        block.dy = y - block.rows.begin, block.dx = x - block.columns.begin;
      }
      with_image(job.input, n, [&](auto source) {
        const auto target = job.output.image<typename decltype(source)::Element>(n);
        copy_blocks(source, target, blocks.data(), columns);
      });
    };
  });
}

void paste(const PasteJob& job) {
  const Shape shape = job.output;
  const int threads = threads_for(job.count * shape.pixels(), kPixelsPerThread);
  for_each_band(job.count, shape.height, shape.width, threads, [&](int64_t n, Span rows) {
    with_image(job.input, n, [&](auto source) {
      using T = typename decltype(source)::Element;
      const Image<T> target = job.output.image<T>(n);
      const Block band{rows, {0, shape.width}, 0, 0};
      copy_blocks(job.backgrounds.image<T>(n), target, &band, 1);
      for (int index = 0; index < job.piece_count; ++index) {
        Piece piece = job.piece(n, index);
        piece.rows = piece.rows & rows;
        if (!piece.columns.empty()) paste_piece(source, job.masks.image<uint8_t>(n), target, piece);
      }
    });
  });
}

}  // namespace fov::FOV_ISA
