// Moves runs of kLanes pixels between images, of any dtype and layout, and float vectors.
#pragma once

#include "cpu/convert.h"

namespace fov::FOV_ISA {

template <class T>
FOV_INLINE bool is_packed_rgb(const Image<T>& image) {
  return image.channel_stride == 1 && image.column_stride == 3 && image.channels == 3;
}

// The slow paths, for any layout and count. Inlined, they would be most of the code.
template <class T>
__attribute__((noinline)) void load_each_pixel(const Image<T> image, int y, int x, int count,
                                               Floats (&colours)[3]) {
  T elements[3][kLanes] = {};
  for (int c = 0; c < image.colours(); ++c) {
    for (int i = 0; i < count; ++i) elements[c][i] = image.at(c, y, x + i);
  }
  for (int c = 0; c < 3; ++c) colours[c] = load_floats(elements[c]);
}

template <class T>
__attribute__((noinline)) void store_each_pixel(const Image<T> image, int y, int x, int count,
                                                Floats red, Floats green, Floats blue) {
  for (int c = 0; c < image.colours(); ++c) {
    T elements[kLanes];
    store_floats(elements, c == 0 ? red : c == 1 ? green : blue);
    for (int i = 0; i < count; ++i) image.at(c, y, x + i) = elements[i];
  }
}

// Reads the colours of `count` pixels from (y, x) on. Other lanes and colours become zero.
template <class T>
FOV_INLINE void load_pixels(const Image<T>& image, int y, int x, int count, Floats (&colours)[3]) {
  if (count == kLanes && image.column_stride == 1) {
    FOV_UNROLL
    for (int c = 0; c < 3; ++c) {
      colours[c] = c < image.colours() ? load_floats(&image.at(c, y, x)) : Floats{};
    }
  } else if (count == kLanes && is_packed_rgb(image)) {
    const T* first = &image.at(0, y, x);
    unpack_colours(
        {load_floats(first), load_floats(first + kLanes), load_floats(first + 2 * kLanes)},
        colours);
  } else {
    Floats gathered[3];  // its own array, so that `colours` can stay in registers
    load_each_pixel(image, y, x, count, gathered);
    FOV_UNROLL
    for (int c = 0; c < 3; ++c) colours[c] = gathered[c];
  }
}

template <class T>
FOV_INLINE void store_pixels(const Image<T>& image, int y, int x, int count,
                             const Floats (&colours)[3]) {
  if (count == kLanes && image.column_stride == 1) {
    FOV_UNROLL
    for (int c = 0; c < 3; ++c) {
      if (c < image.colours()) store_floats(&image.at(c, y, x), colours[c]);
    }
  } else if (count == kLanes && is_packed_rgb(image)) {
    Floats packed[3];
    pack_colours(colours, packed);
    T* first = &image.at(0, y, x);
    FOV_UNROLL
    for (int i = 0; i < 3; ++i) store_floats(first + i * kLanes, packed[i]);
  } else {
    store_each_pixel(image, y, x, count, colours[0], colours[1], colours[2]);
  }
}

// Calls function(x, count) on runs that cover `span`, of a row `width` long. Only a run at the
// row's end is short, so that the loop over the others has no test for it.
template <class Function>
FOV_INLINE void for_each_run(Span span, int width, Function function) {
  int x = span.begin;
  for (; x < lesser(span.end, width - kLanes + 1); x += kLanes) function(x, kLanes);
  if (x < span.end) function(x, lesser(width - x, kLanes - 1));
}

// The same image, with what is known of its layout as constants.
template <class T>
FOV_INLINE Image<T> as_rgb(Image<T> image, bool packed) {
  image.channels = 3;
  image.column_stride = packed ? 3 : 1;
  if (packed) image.channel_stride = 1;
  return image;
}

// Calls function(input, output). Where both are RGB in one of the usual two layouts, that is a
// constant there, which takes the tests out of load_pixels and store_pixels.
template <class In, class Out, class Function>
FOV_INLINE void with_known_layout(Image<In> input, Image<Out> output, Function function) {
  const bool both_rgb = input.channels == 3 && output.channels == 3;
  if (both_rgb && input.column_stride == 1 && output.column_stride == 1) {
    function(as_rgb(input, false), as_rgb(output, false));
  } else if (is_packed_rgb(input) && is_packed_rgb(output)) {
    function(as_rgb(input, true), as_rgb(output, true));
  } else {
    function(input, output);
  }
}

// Copies the colours of `rows`, after change(y, x, colours) on each run.
template <class In, class Out, class Change>
__attribute__((noinline)) void map_colours(const Image<In> input, const Image<Out> output,
                                           Span rows, Change change) {
  for (int y = rows.begin; y < rows.end; ++y) {
    for (int x = 0; x < input.width; x += kLanes) {
      const int count = lesser(input.width - x, kLanes);
      Floats colours[3];
      load_pixels(input, y, x, count, colours);
      change(y, x, colours);
      store_pixels(output, y, x, count, colours);
    }
  }
}

// Calls `function` with image n, as an Image of its element type.
template <class Function>
FOV_INLINE void with_image(const Images& images, int64_t n, Function function) {
  with_element_type(images.dtype, [&](auto zero) { function(images.image<decltype(zero)>(n)); });
}

// Image n, as a batch of one.
inline Images only_image(const Images& images, int64_t n) {
  Images only{images, nullptr, images.dtype, {1, {1}, {0}}};
  with_image(images, n, [&](auto image) { only.data = image.data; });
  return only;
}

inline void copy_alpha(const Images& input, const Images& output, int64_t n, Span rows) {
  if (!input.has_alpha()) return;
  with_image(input, n, [&](auto source) {
    const auto target = output.image<typename decltype(source)::Element>(n);
    const int alpha = source.channels - 1;
    for (int y = rows.begin; y < rows.end; ++y) {
      for (int x = 0; x < source.width; ++x) target.at(alpha, y, x) = source.at(alpha, y, x);
    }
  });
}

}  // namespace fov::FOV_ISA
