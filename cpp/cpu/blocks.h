#pragma once

#include "common/patches.h"

namespace fov::FOV_ISA {

// A block of the output, and the offset to its source.
using Block = Piece;

// Copies blocks that share their rows, in the order of the output's memory.
template <class T>
void copy_blocks(Image<T> source, Image<T> target, const Block* blocks, int count) {
  const bool packed = source.channel_stride == 1 && source.column_stride == source.channels &&
                      target.column_stride == source.channels;
  const bool runs = packed || (source.column_stride == 1 && target.column_stride == 1);
  for (int c = 0; c < (packed ? 1 : source.channels); ++c) {
    for (int y = blocks->rows.begin; y < blocks->rows.end; ++y) {
      for (const Block* block = blocks; block != blocks + count; ++block) {
        const T* from = &source.at(c, y + block->dy, block->columns.begin + block->dx);
        T* to = &target.at(c, y, block->columns.begin);
        const int64_t length = block->columns.size();
        if (runs) {
          memcpy(to, from, length * target.column_stride * sizeof(T));
        } else {
          for (int64_t i = 0; i < length; ++i) {
            to[i * target.column_stride] = from[i * source.column_stride];
          }
        }
      }
    }
  }
}

}  // namespace fov::FOV_ISA
