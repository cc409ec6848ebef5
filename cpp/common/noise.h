// Gaussian noise as a pure function of (seed, x, y), so every device and vector width draws the
// same pattern. Floats and Bits are scalars or vectors.
#pragma once

#include "common/views.h"

namespace fov {

struct Noise {
  float deviation;  // 0: no noise, and no seeds
  PerImage<int64_t> seeds;
};

struct NoiseJob {
  int64_t count;
  Images input, output;
  Noise noise;
};

// Threefry-4x32-13 (Salmon et al. 2011), in place. Unlike Philox it needs no wide multiply.
template <class Bits>
FOV_INLINE void threefry(Bits (&words)[4], uint64_t seed) {
  constexpr int kRotations[8][2] = {{10, 26}, {11, 21}, {13, 27}, {23, 5},
                                    {6, 20},  {17, 11}, {25, 10}, {18, 20}};
  const uint32_t low = seed, high = seed >> 32;
  const uint32_t keys[5] = {low, high, 0, 0, low ^ high ^ 0x1BD11BDA};
  FOV_UNROLL
  for (int round = 0; round < 13; ++round) {
    if (round % 4 == 0) {
      FOV_UNROLL
      for (int i = 0; i < 4; ++i) words[i] += keys[(round / 4 + i) % 5] + (i == 3 ? round / 4 : 0);
    }
    FOV_UNROLL
    for (int pair = 0; pair < 2; ++pair) {
      Bits& first = words[2 * pair];
      Bits& second = words[(2 * (pair + round) + 1) % 4];
      const int rotation = kRotations[round % 8][pair];
      first += second;
      second = (second << rotation | second >> (32 - rotation)) ^ first;
    }
  }
}

// ln(m 2^e) = e ln 2 + 2 atanh((m - 1) / (m + 1)), with m near 1.
template <class Lanes, class Floats>
FOV_INLINE Floats natural_log(Floats value) {
  constexpr int kRootOfHalf = 0x3F3504F3;
  const auto bits = bit_cast<typename Lanes::Ints>(value) - kRootOfHalf;
  const Floats m = bit_cast<Floats>((bits & 0x7FFFFF) + kRootOfHalf);
  const Floats s = (m - 1.0f) / (m + 1.0f), q = s * s;
  return Lanes::to_floats(bits >> 23) * 0.69314718f +
         s * (2.0f + q * (2.0f / 3 + q * (2.0f / 5 + q * (2.0f / 7 + q * (2.0f / 9)))));
}

// Box-Muller. The angle covers half a turn, where short series are exact, and a spare bit signs
// the radius. 31 bits of radius reach 6.6 deviations.
template <class Lanes, class Bits, class Floats>
FOV_INLINE void box_muller(Bits radius_bits, Bits angle_bits, Floats& first, Floats& second) {
  using Ints = typename Lanes::Ints;
  const Floats uniform = (Lanes::to_floats(bit_cast<Ints>(radius_bits >> 1)) + 0.5f) * 0x1p-31f;
  const Floats length = Lanes::sqrt(-2.0f * natural_log<Lanes>(uniform));
  const Floats radius = bit_cast<Floats>(bit_cast<Bits>(length) ^ (radius_bits << 31));
  const Floats angle = Lanes::to_floats(bit_cast<Ints>(angle_bits)) * (3.14159265f * 0x1p-32f);
  const Floats cosine = taylor_series<0, 12, 2>(-angle * angle);
  const Floats sine = angle * taylor_series<1, 11, 2>(-angle * angle);
  first = radius * cosine;
  second = radius * sine;
}

// The standard normal draws of the pixels at `columns` of row `y`: one for each colour, and a
// spare.
template <class Lanes, class Bits, class Floats>
FOV_INLINE void draw_normals(uint64_t seed, int y, Bits columns, Floats (&normals)[4]) {
  Bits words[4] = {columns, Bits{} + static_cast<uint32_t>(y), Bits{}, Bits{}};
  threefry(words, seed);
  box_muller<Lanes>(words[0], words[1], normals[0], normals[1]);
  box_muller<Lanes>(words[2], words[3], normals[2], normals[3]);
}

// Adds noise to the three colours of those pixels.
template <class Lanes, class Bits, class Floats>
FOV_INLINE void add_noise_to(Floats (&colours)[3], float deviation, uint64_t seed, int y,
                             Bits columns) {
  Floats normals[4];
  draw_normals<Lanes>(seed, y, columns, normals);
  FOV_UNROLL
  for (int c = 0; c < 3; ++c) colours[c] += deviation * normals[c];
}

}  // namespace fov
