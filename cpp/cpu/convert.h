// to_float and from_float, for kLanes adjacent elements.
#pragma once

#include "common/views.h"
#include "cpu/simd.h"

namespace fov::FOV_ISA {

FOV_INLINE Floats load_floats(const float* source) { return load<Floats>(source); }
FOV_INLINE void store_floats(float* target, Floats values) { store(target, values); }

// GCC converts the narrow types one lane at a time, which costs as much as a blur. So each width
// has its own way to widen and to narrow. Narrowing to bytes makes zero of what is negative or NaN,
// which x86 truncates to the lowest integer.
#if FOV_LANES == 16 && defined(__AVX512F__)
// The forms without a mask draw false warnings from GCC 12.
constexpr __mmask16 kAllLanes = 0xFFFF;

FOV_INLINE Ints widen(const uint8_t* source) {
  return bit_cast<Ints>(_mm512_maskz_cvtepu8_epi32(kAllLanes, load<__m128i>(source)));
}

FOV_INLINE Bits widen(const BFloat16* source) {
  return bit_cast<Bits>(_mm512_maskz_cvtepu16_epi32(kAllLanes, load<__m256i>(source)));
}

FOV_INLINE Floats load_floats(const Half* source) {
  return _mm512_maskz_cvtph_ps(kAllLanes, load<__m256i>(source));
}

FOV_INLINE void narrow(uint8_t* target, Floats levels) {
  const Ints whole = truncate(levels);
  store(target, _mm512_maskz_cvtepi32_epi8(kAllLanes, bit_cast<__m512i>(whole > 0 ? whole : 0)));
}

FOV_INLINE void narrow(BFloat16* target, Bits bits) {
  store(target, _mm512_maskz_cvtepi32_epi16(kAllLanes, bit_cast<__m512i>(bits)));
}

FOV_INLINE void store_floats(Half* target, Floats values) {
  store(target, _mm512_maskz_cvtps_ph(kAllLanes, values, _MM_FROUND_TO_NEAREST_INT));
}
#elif defined(__AVX2__)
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

FOV_INLINE Ints widen(const uint8_t* source) {
  return join_eights<Ints>([&](int i) { return _mm256_cvtepu8_epi32(_mm_loadu_si64(source + i)); });
}

FOV_INLINE Bits widen(const BFloat16* source) {
  return join_eights<Bits>([&](int i) { return _mm256_cvtepu16_epi32(load<__m128i>(source + i)); });
}

FOV_INLINE Floats load_floats(const Half* source) {
  return join_eights<Floats>([&](int i) { return _mm256_cvtph_ps(load<__m128i>(source + i)); });
}

FOV_INLINE void narrow(uint8_t* target, Floats levels) {
  split_eights<__m256i>(truncate(levels), [&](int i, auto part) {
    _mm_storeu_si64(target + i, _mm_packus_epi16(to_shorts(part), __m128i{}));
  });
}

FOV_INLINE void narrow(BFloat16* target, Bits bits) {
  split_eights<__m256i>(bits, [&](int i, auto part) { store(target + i, to_shorts(part)); });
}

FOV_INLINE void store_floats(Half* target, Floats values) {
  split_eights<__m256>(values, [&](int i, auto part) {
    store(target + i, _mm256_cvtps_ph(part, _MM_FROUND_TO_NEAREST_INT));
  });
}
#else
// Zero-extends the first half of the lanes.
template <class V>
FOV_INLINE V interleave_zeros(V values) {
  constexpr int kCount = sizeof values / sizeof values[0];
  return shuffle(values, V{}, [](int i) { return i % 2 * kCount + i / 2; });
}

typedef uint8_t FullBytes __attribute__((vector_size(sizeof(Floats))));
typedef uint16_t FullShorts __attribute__((vector_size(sizeof(Floats))));

// The first kLanes elements of a vector. The others are zero.
template <class V, class T>
FOV_INLINE V load_first(const T* source) {
  using Word = std::conditional_t<sizeof(T) == 1, uint32_t, uint64_t>;
  typedef Word Words __attribute__((vector_size(sizeof(V))));
  Words words = {};
  for (int i = 0; i < kLanes / 4; ++i) words[i] = load<Word>(source + 4 * i);
  return bit_cast<V>(words);
}

FOV_INLINE Ints widen(const uint8_t* source) {
  const auto shorts = bit_cast<FullShorts>(interleave_zeros(load_first<FullBytes>(source)));
  return bit_cast<Ints>(interleave_zeros(shorts));
}

FOV_INLINE Bits widen(const BFloat16* source) {
  return bit_cast<Bits>(interleave_zeros(load_first<FullShorts>(source)));
}

FOV_INLINE Floats load_floats(const Half* source) {
  Floats values;
  for (int i = 0; i < kLanes; ++i) values[i] = to_float(source[i]);
  return values;
}

FOV_INLINE void narrow(uint8_t* target, Floats levels) {
  const auto even = [](int i) { return 2 * i; };
  const auto bytes = bit_cast<FullBytes>(truncate(greater(levels, Floats{})));
  const FullBytes pairs = shuffle(bytes, bytes, even), singles = shuffle(pairs, pairs, even);
  memcpy(target, &singles, kLanes);
}

FOV_INLINE void narrow(BFloat16* target, Bits bits) {
  store(target, __builtin_convertvector(bits, Vector<uint16_t>));
}

FOV_INLINE void store_floats(Half* target, Floats values) {
  for (int i = 0; i < kLanes; ++i) target[i] = from_float<Half>(values[i]);
}
#endif

FOV_INLINE Floats load_unscaled(const uint8_t* source) { return to_floats(widen(source)); }

FOV_INLINE Floats load_floats(const uint8_t* source) {
  return load_unscaled(source) * (1.0f / 255);
}

FOV_INLINE void store_floats(uint8_t* target, Floats values) {
  const Floats levels = values * 255.0f + 0.5f;
  narrow(target, lesser(broadcast(255), levels));
}

FOV_INLINE Floats load_floats(const BFloat16* source) {
  return bit_cast<Floats>(widen(source) << 16);
}

FOV_INLINE void store_floats(BFloat16* target, Floats values) {
  const Bits bits = bit_cast<Bits>(values), quiet_nan = Bits{} + 0x7FC0;
  const Bits nearest_even = (bits + 0x7FFF + (bits >> 16 & 1)) >> 16;
  narrow(target, values == values ? nearest_even : quiet_nan);
}

// Copies the `count` elements, under kLanes, at the end of a row.
template <class T>
FOV_INLINE void copy_some(T* target, const T* source, int count) {
#if FOV_LANES == 16 && defined(__AVX512BW__)
  const __mmask64 bytes = (uint64_t{1} << count * sizeof(T)) - 1;
  _mm512_mask_storeu_epi8(target, bytes, _mm512_maskz_loadu_epi8(bytes, source));
#else
  // Pieces of constant sizes are plain moves, where memcpy would be a call.
  FOV_UNROLL
  for (int piece = kLanes / 2; piece > 0; piece /= 2) {
    if (!(count & piece)) continue;
    memcpy(static_cast<void*>(target), source, piece * sizeof(T));
    target += piece, source += piece;
  }
#endif
}

template <class T>
FOV_INLINE Floats load_some(const T* source, int count) {
  T elements[kLanes] = {};
  copy_some(elements, source, count);
  return load_floats(elements);
}

template <class T>
FOV_INLINE void store_some(T* target, Floats values, int count) {
  T elements[kLanes];
  store_floats(elements, values);
  copy_some(target, elements, count);
}

// load_floats without uint8's factor of to_float(T{1}), which a filter puts in its weights instead.
template <class T>
FOV_INLINE Floats load_unscaled(const T* source) {
  return load_floats(source);
}

}  // namespace fov::FOV_ISA
