// A *strip* is kLanes adjacent rows or columns of an image, one in each lane of a vector. An index
// into it is a *depth*, and kLanes depths make a square *tile*.
#pragma once

#include "cpu/pixels.h"
#include "cpu/prefetcher.h"

namespace fov::FOV_ISA {

// Rounded outwards to whole tiles.
FOV_INLINE Span in_tiles(Span span) {
  return span.empty() ? Span{0, 0} : Span{span.begin / kLanes * kLanes, round_up(span.end, kLanes)};
}

FOV_INLINE void transpose_tile(const Floats* source, Floats* target) {
  Floats tile[kLanes];
  FOV_UNROLL
  for (int i = 0; i < kLanes; ++i) tile[i] = source[i];
  transpose(tile);
  FOV_UNROLL
  for (int i = 0; i < kLanes; ++i) target[i] = tile[i];
}

struct Strip {
  bool vertical;  // of columns, so that depth is y
  int index;
  Span lanes, depths;  // cut to the image

  Strip(Shape shape, bool vertical, int index)
      : vertical(vertical),
        index(index),
        lanes(Span{index * kLanes, (index + 1) * kLanes} &
              Span{0, vertical ? shape.width : shape.height}),
        depths{0, vertical ? shape.height : shape.width} {}

  static int count(Shape shape, bool vertical) {
    return divide_up(vertical ? shape.width : shape.height, kLanes);
  }

  // Reads the tile at `depth` into colours[c][depth...]. What lies off the image becomes zero.
  template <class T>
  FOV_INLINE void load_tile(const Image<T>& image, int depth, Floats* const* colours) const {
    const int top = vertical ? depth : lanes.begin, x = vertical ? lanes.begin : depth;
    const int width = lesser(image.width - x, kLanes);
    if (image.column_stride == 1 && image.channels == 3 && width == kLanes &&
        top + kLanes <= image.height) {  // the usual case stays in registers
      for (int c = 0; c < 3; ++c) {
        const T* first = &image.at(c, top, x);
        Floats tile[kLanes], *target = colours[c] + depth;
        FOV_UNROLL
        for (int64_t i = 0; i < kLanes; ++i) tile[i] = load_floats(first + i * image.row_stride);
        if (!vertical) transpose(tile);
        FOV_UNROLL
        for (int i = 0; i < kLanes; ++i) target[i] = tile[i];
      }
      return;
    }
    for (int i = 0; i < kLanes; ++i) {
      Floats pixels[3] = {};
      if (top + i < image.height) load_pixels(image, top + i, x, width, pixels);
      FOV_UNROLL
      for (int c = 0; c < 3; ++c) colours[c][depth + i] = pixels[c];
    }
    for (int c = 0; c < 3 && !vertical; ++c) transpose_tile(colours[c] + depth, colours[c] + depth);
  }
};

// Planes of float scratch that one direction's strips write and the other's read.
class TransposedPlanes {
 public:
  // A reader may use `margin` depths beyond either end of its strip.
  TransposedPlanes(Shape shape, int planes, int margin = 0)
      : shape_(shape),
        planes_(planes),
        margin_(margin),
        values_(allocate_vectors(planes * greater(plane_size(true), plane_size(false)))) {}

  // Takes the tiles of `values` that cover `span`.
  void write(const Strip& strip, int plane, const Floats* values, Span span) const {
    span = in_tiles(span);
    for (int depth = span.begin; depth < span.end; depth += kLanes) {
      transpose_tile(values + depth, tile(strip, plane, depth));
    }
  }

  // Aims at what `write` will overwrite.
  void aim(Prefetcher& prefetcher, const Strip& strip, int plane, Span span) const {
    span = in_tiles(span);
    prefetcher.aim_at_tiles(tile(strip, plane, span.begin), planes_ * length(!strip.vertical),
                            span.size() / kLanes);
  }

  Floats* read(const Strip& strip, int plane) const {
    return at(strip.vertical, strip.index, plane);
  }

 private:
  Floats* tile(const Strip& writer, int plane, int depth) const {
    return at(!writer.vertical, depth / kLanes, plane) + writer.lanes.begin;
  }

  Floats* at(bool vertical, int64_t strip, int plane) const {
    return values_.get() + (strip * planes_ + plane) * length(vertical) + margin_;
  }

  int64_t length(bool vertical) const {
    return round_up(vertical ? shape_.height : shape_.width, kLanes) + 2 * margin_;
  }

  int64_t plane_size(bool vertical) const {
    return Strip::count(shape_, vertical) * length(vertical);
  }

  Shape shape_;
  int planes_, margin_;
  std::unique_ptr<Floats[]> values_;
};

}  // namespace fov::FOV_ISA
