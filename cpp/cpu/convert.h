// to_float and from_float, for kLanes adjacent elements.
#pragma once

#ifdef __AVX2__
#include <immintrin.h>
#endif

#include "common/views.h"
#include "cpu/simd.h"

namespace fov::FOV_ISA {

template <class T>
FOV_INLINE Floats load_floats(const T* source) {
  float lanes[kLanes];
  for (int i = 0; i < kLanes; ++i) lanes[i] = to_float(source[i]);
  return load<Floats>(lanes);
}

template <class T>
FOV_INLINE void store_floats(T* target, Floats values) {
  float lanes[kLanes];
  store(lanes, values);
  for (int i = 0; i < kLanes; ++i) target[i] = from_float<T>(lanes[i]);
}

FOV_INLINE Floats load_floats(const float* source) { return load<Floats>(source); }
FOV_INLINE void store_floats(float* target, Floats values) { store(target, values); }

#ifdef __AVX2__
// GCC converts the narrow types one lane at a time, which costs as much as a blur. These take
// eight lanes at a time.
template <class V, class Convert>
FOV_INLINE V join_eights(Convert convert) {
  decltype(convert(0)) parts[kLanes / 8];
  FOV_UNROLL
  for (int i = 0; i < kLanes / 8; ++i) parts[i] = convert(8 * i);
  return load<V>(parts);
}

template <class Part, class V, class Write>
FOV_INLINE void split_eights(V values, Write write) {
  Part parts[kLanes / 8];
  store(parts, values);
  FOV_UNROLL
  for (int i = 0; i < kLanes / 8; ++i) write(8 * i, parts[i]);
}

FOV_INLINE __m128i to_shorts(__m256i values) {
  return _mm_packus_epi32(_mm256_castsi256_si128(values), _mm256_extracti128_si256(values, 1));
}

FOV_INLINE Floats load_floats(const uint8_t* source) {
  const Ints levels =
      join_eights<Ints>([&](int i) { return _mm256_cvtepu8_epi32(_mm_loadu_si64(source + i)); });
  return to_floats(levels) * (1.0f / 255);
}

FOV_INLINE void store_floats(uint8_t* target, Floats values) {
  // Packing clamps the low end, NaN included.
  const Floats levels = values * 255.0f + 0.5f;
  split_eights<__m256i>(truncate(levels > 255.0f ? broadcast(255) : levels), [&](int i, auto part) {
    _mm_storeu_si64(target + i, _mm_packus_epi16(to_shorts(part), __m128i{}));
  });
}

FOV_INLINE Floats load_floats(const Half* source) {
  return join_eights<Floats>([&](int i) { return _mm256_cvtph_ps(load<__m128i>(source + i)); });
}

FOV_INLINE void store_floats(Half* target, Floats values) {
  split_eights<__m256>(values, [&](int i, auto part) {
    store(target + i, _mm256_cvtps_ph(part, _MM_FROUND_TO_NEAREST_INT));
  });
}

FOV_INLINE Floats load_floats(const BFloat16* source) {
  const Bits high =
      join_eights<Bits>([&](int i) { return _mm256_cvtepu16_epi32(load<__m128i>(source + i)); });
  return bit_cast<Floats>(high << 16);
}

FOV_INLINE void store_floats(BFloat16* target, Floats values) {
  const Bits bits = bit_cast<Bits>(values), quiet_nan = Bits{} + 0x7FC0;
  const Bits nearest_even = (bits + 0x7FFF + (bits >> 16 & 1)) >> 16;
  split_eights<__m256i>(values == values ? nearest_even : quiet_nan,
                        [&](int i, auto part) { store(target + i, to_shorts(part)); });
}
#endif

}  // namespace fov::FOV_ISA
