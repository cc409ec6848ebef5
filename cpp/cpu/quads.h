// Rows of pixels as quads of floats, one for each pixel. Resampling then reads all the channels of
// a pixel with one load, where planes would need a gather for each.
#pragma once

#include "cpu/pixels.h"

namespace fov::FOV_ISA {

typedef float Quad __attribute__((vector_size(16)));
constexpr int kQuadsPerVector = kLanes / 4;

// The fewest output pixels that are worth a thread.
constexpr int kResampledPerThread = 1 << 14;

template <class T>
FOV_INLINE Image<T> alpha_of(Image<T> image) {
  image.data = &image.at(image.channels - 1, 0, 0);
  image.channels = 1;
  return image;
}

// The lanes of a quad: three for the colours, then alpha.
template <class T>
FOV_INLINE void load_channels(const Image<T>& image, int y, int x, int count,
                              Floats (&channels)[4]) {
  Floats colours[3], alpha[3] = {};
  load_pixels(image, y, x, count, colours);
  if (image.has_alpha()) load_pixels(alpha_of(image), y, x, count, alpha);
  channels[0] = colours[0], channels[1] = colours[1], channels[2] = colours[2];
  channels[3] = alpha[0];
}

template <class T>
FOV_INLINE void store_channels(const Image<T>& image, int y, int x, int count,
                               const Floats (&channels)[4]) {
  store_pixels(image, y, x, count, {channels[0], channels[1], channels[2]});
  if (image.has_alpha()) store_pixels(alpha_of(image), y, x, count, {channels[3]});
}

// Writes kLanes quads.
FOV_INLINE void store_quads(Quad* target, Floats (&channels)[4]) {
  transpose(channels);
  FOV_UNROLL
  for (int i = 0; i < kLanes; ++i) {
    const Floats& vector = channels[i % 4];
    const int lane = i / 4 * 4;
    target[i] = Quad{vector[lane], vector[lane + 1], vector[lane + 2], vector[lane + 3]};
  }
}

// Reads row `y` into quads, and zeros up to the next multiple of kLanes.
template <class T>
FOV_INLINE void load_row(const Image<T> image, int y, Quad* target) {
  for (int x = 0; x < image.width; x += kLanes) {
    Floats channels[4];
    load_channels(image, y, x, lesser(image.width - x, kLanes), channels);
    store_quads(target + x, channels);
  }
}

// Calls consume(x, count, channels) on each run of `width` pixels. They come from quad_at(x), which
// is also called up to the next multiple of kLanes. `buffer` holds as many quads.
template <class QuadAt, class Consume>
FOV_INLINE void unpack_quads(int width, Quad* buffer, QuadAt quad_at, Consume consume) {
  // In this order, the transposition stays within 128-bit lanes. It waits for the end of the row,
  // since a wide load stalls on narrow stores that are still under way.
  for (int x = 0; x < width; x += kLanes) {
    FOV_UNROLL
    for (int i = 0; i < kLanes; ++i) buffer[x + i % 4 * kQuadsPerVector + i / 4] = quad_at(x + i);
  }
  for (int x = 0; x < width; x += kLanes) {
    Floats channels[4];
    FOV_UNROLL
    for (int i = 0; i < 4; ++i) channels[i] = load<Floats>(buffer + x + i * kQuadsPerVector);
    transpose(channels);
    consume(x, lesser(width - x, kLanes), channels);
  }
}

template <class T, class QuadAt>
FOV_INLINE void store_row(const Image<T>& image, int y, Quad* buffer, QuadAt quad_at) {
  unpack_quads(image.width, buffer, quad_at, [&](int x, int count, const Floats(&channels)[4]) {
    store_channels(image, y, x, count, channels);
  });
}

template <class V, class Fraction>
FOV_INLINE V mix(V from, V to, Fraction fraction) {
  return from + (to - from) * fraction;
}

// The adjoint of mix(pair[0], pair[1], fraction).
FOV_INLINE void spread(Quad value, float fraction, Quad* pair) {
  const Quad second = value * fraction;
  pair[0] += value - second;
  pair[1] += second;
}

}  // namespace fov::FOV_ISA
