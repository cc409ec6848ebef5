// Vectors of FOV_LANES floats, on the compiler's vector extension. Every file of this folder is
// compiled once for each instruction set, into the namespace FOV_ISA.
#pragma once

#ifdef __AVX2__
#include <immintrin.h>
#endif

#include <memory>
#include <type_traits>
#include <utility>

#include "common/pages.h"
#include "common/portable.h"

namespace fov::FOV_ISA {

constexpr int kLanes = FOV_LANES;

template <class T>
struct VectorOf {
  typedef T Type __attribute__((vector_size(sizeof(T) * kLanes)));
};
template <class T>
using Vector = typename VectorOf<T>::Type;

using Floats = Vector<float>;
using Ints = Vector<int32_t>;
using Bits = Vector<uint32_t>;

// Uninitialised, since clearing it would cost a pass over an image.
template <class V = Floats>
std::unique_ptr<V[]> allocate_vectors(int64_t count) {
  std::unique_ptr<V[]> vectors(new V[count]);
  prefer_huge_pages(vectors.get(), count * sizeof(V));
  return vectors;
}

// Volatile keeps GCC from calling memset, which costs more than the few stores that are usual.
FOV_INLINE void clear(volatile Floats* values, Span span) {
  for (int i = span.begin; i < span.end; ++i) values[i] = Floats{};
}

template <class V, class T>
FOV_INLINE V load(const T* source) {
  V vector;
  memcpy(&vector, source, sizeof vector);
  return vector;
}

template <class V, class T>
FOV_INLINE void store(T* target, V vector) {
  memcpy(static_cast<void*>(target), &vector, sizeof vector);
}

// Subtracting zero, unlike adding it, keeps the sign of -0 and so compiles to nothing.
FOV_INLINE Floats broadcast(float value) { return value - Floats{}; }

FOV_INLINE Ints lane_indices() {
  constexpr int32_t kIndices[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
  return load<Ints>(kIndices);
}

FOV_INLINE Floats to_floats(Ints values) { return __builtin_convertvector(values, Floats); }
FOV_INLINE Ints truncate(Floats values) { return __builtin_convertvector(values, Ints); }

// The vector form of OneLane.
struct Lanes {
  using Ints = FOV_ISA::Ints;
  static FOV_INLINE Floats to_floats(Ints values) { return FOV_ISA::to_floats(values); }
  static FOV_INLINE Floats sqrt(Floats values) {
    float lanes[kLanes];
    store(lanes, values);
    for (float& lane : lanes) lane = __builtin_sqrtf(lane);
    return load<Floats>(lanes);
  }
};

// 2^x for x in [-126, 0], to float precision.
FOV_INLINE Floats power_of_two(Floats x) {
  const Ints whole = truncate(x - 0.5f);
  const Floats rest = (x - to_floats(whole)) * 0.69314718f;
  return taylor_series<0, 7, 1>(rest) * bit_cast<Floats>((whole + 127) << 23);
}

template <class V, class Source, int... kLane>
FOV_INLINE V shuffle(V a, V b, Source source, std::integer_sequence<int, kLane...>) {
#ifdef __clang__
  return __builtin_shufflevector(a, b, source(kLane)...);
#else
  using Indices = decltype(a == b);
  using Index = std::decay_t<decltype(Indices{}[0])>;
  return __builtin_shuffle(a, b, Indices{static_cast<Index>(source(kLane))...});
#endif
}

// Lane i of the result is lane source(i) of a and b laid end to end.
template <class V, class Source>
FOV_INLINE V shuffle(V a, V b, Source source) {
  return shuffle(a, b, source, std::make_integer_sequence<int, sizeof a / sizeof a[0]>{});
}

// Bit i is lane i of a comparison's result.
FOV_INLINE uint32_t lane_bits(Ints mask) {
#if FOV_LANES == 16 && defined(__AVX512DQ__)
  return _mm512_movepi32_mask(bit_cast<__m512i>(mask));
#elif FOV_LANES == 8 && defined(__AVX2__)
  return _mm256_movemask_ps(bit_cast<__m256>(mask));
#else
  Ints bits = mask & 1 << lane_indices();
  bits |= shuffle(bits, bits, [](int i) { return i ^ 2; });
  bits |= shuffle(bits, bits, [](int i) { return i ^ 1; });
  uint32_t all = 0;
  for (int i = 0; i < kLanes; i += 4) all |= bits[i];
  return all;
#endif
}

template <class T, int... kLane>
FOV_INLINE Vector<T> look_up_each(const T* table, const Ints& indices,
                                  std::integer_sequence<int, kLane...>) {
  return Vector<T>{table[indices[kLane]]...};
}

// Lane i of the result is table[indices[i]]. A table of up to four vectors is read whole, and
// permuted where the instruction set can.
template <int kSize, class T>
FOV_INLINE Vector<T> look_up(const T* table, const Ints& indices) {
#ifndef __clang__
  if constexpr (kLanes >= 8 && kSize <= kLanes) {
    return __builtin_shuffle(load<Vector<T>>(table), indices);
  } else if constexpr (kLanes >= 8 && kSize == 2 * kLanes) {
    return __builtin_shuffle(load<Vector<T>>(table), load<Vector<T>>(table + kLanes), indices);
  } else if constexpr (kLanes >= 8 && kSize == 4 * kLanes) {
    return indices < kSize / 2 ? look_up<kSize / 2>(table, indices)
                               : look_up<kSize / 2>(table + kSize / 2, indices);
  }
#endif
  return look_up_each(table, indices, std::make_integer_sequence<int, kLanes>{});
}

template <class T>
FOV_INLINE Vector<T> look_up(const T (&table)[16], Ints indices) {
  return look_up<16>(&table[0], indices);
}

// Transposes each square of kRows lanes, by swapping the off-diagonal blocks of ever smaller ones.
template <int kRows, int kSide = kRows / 2>
FOV_INLINE void transpose(Floats (&rows)[kRows]) {
  FOV_UNROLL
  for (int row = 0; row < kRows; ++row) {
    if (row & kSide) continue;
    const Floats a = rows[row], b = rows[row + kSide];
    rows[row] = shuffle(a, b, [](int i) { return i & kSide ? kLanes + i - kSide : i; });
    rows[row + kSide] = shuffle(a, b, [](int i) { return i & kSide ? kLanes + i : i + kSide; });
  }
  if constexpr (kSide > 1) transpose<kRows, kSide / 2>(rows);
}

// Three vectors of RGBRGB... hold each colour in different lanes, as 3 does not divide kLanes. So
// two blends collect a colour, and one permutation sorts it.
template <int kChannel = 0>
FOV_INLINE void unpack_colours(const Floats (&packed)[3], Floats (&colours)[3]) {
  const Floats two = shuffle(packed[0], packed[1],
                             [](int i) { return (kLanes + i) % 3 == kChannel ? kLanes + i : i; });
  const Floats three = shuffle(
      two, packed[2], [](int i) { return (2 * kLanes + i) % 3 == kChannel ? kLanes + i : i; });
  colours[kChannel] = shuffle(three, three, [](int i) { return (3 * i + kChannel) % kLanes; });
  if constexpr (kChannel < 2) unpack_colours<kChannel + 1>(packed, colours);
}

template <int kChannel>
FOV_INLINE Floats scatter_colour(Floats colour) {
  return shuffle(colour, colour, [](int i) {
    while (i % 3 != kChannel) i += kLanes;
    return i / 3;
  });
}

template <int kVector>
FOV_INLINE Floats blend_colours(Floats red, Floats green, Floats blue) {
  const Floats two =
      shuffle(red, green, [](int i) { return (kVector * kLanes + i) % 3 == 1 ? kLanes + i : i; });
  return shuffle(two, blue, [](int i) { return (kVector * kLanes + i) % 3 == 2 ? kLanes + i : i; });
}

// The inverse of unpack_colours.
FOV_INLINE void pack_colours(const Floats (&colours)[3], Floats (&packed)[3]) {
  const Floats red = scatter_colour<0>(colours[0]), green = scatter_colour<1>(colours[1]),
               blue = scatter_colour<2>(colours[2]);
  packed[0] = blend_colours<0>(red, green, blue);
  packed[1] = blend_colours<1>(red, green, blue);
  packed[2] = blend_colours<2>(red, green, blue);
}

}  // namespace fov::FOV_ISA
