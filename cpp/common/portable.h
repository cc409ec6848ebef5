// Small helpers that compile for the host and for CUDA devices alike.
#pragma once

#include <cmath>
#include <cstdint>
#include <cstdlib>
#include <cstring>

#ifdef __CUDACC__
#define FOV_INLINE __host__ __device__ __forceinline__
#define FOV_OUTLINE __host__ __device__ __noinline__
#define FOV_UNROLL _Pragma("unroll")
#else
#define FOV_INLINE inline __attribute__((always_inline))
#define FOV_OUTLINE
#define FOV_UNROLL _Pragma("GCC unroll 16")
#endif

// For a lambda that is called in several places, each with its own constants.
#define FOV_ALWAYS __attribute__((always_inline))

#define FOV_EXPORT __attribute__((visibility("default")))

namespace fov {

// By value, unlike std::min and std::max, so that device code may pass constants.
template <class T>
FOV_INLINE constexpr T lesser(T a, T b) {
  return a < b ? a : b;
}

template <class T>
FOV_INLINE constexpr T greater(T a, T b) {
  return a > b ? a : b;
}

// NaN becomes `low`.
template <class T>
FOV_INLINE constexpr T clamped(T value, T low, T high) {
  return lesser(greater(value, low), high);
}

template <class T>
FOV_INLINE constexpr T divide_up(T value, T step) {
  return (value + step - 1) / step;
}

template <class T>
FOV_INLINE constexpr T round_up(T value, T step) {
  return divide_up(value, step) * step;
}

// Reflects an index into [0, size), about the first and the last sample.
FOV_INLINE int reflected(int index, int size) {
  if (index >= 0 && index < size) return index;
  const int period = greater(2 * (size - 1), 1), phase = abs(index) % period;
  return lesser(phase, period - phase);
}

FOV_INLINE bool is_finite(float value) { return fabsf(value) < INFINITY; }

// Code that serves scalars and vectors alike takes a `Lanes` with these members.
struct OneLane {
  using Ints = int32_t;
  static FOV_INLINE float to_floats(Ints value) { return value; }
  static FOV_INLINE float sqrt(float value) { return sqrtf(value); }
};

template <class To, class From>
FOV_INLINE To bit_cast(From from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  memcpy(&to, &from, sizeof to);
  return to;
}

// 1/kFirst! + x/(kFirst + kStep)! + x^2/(kFirst + 2 kStep)! + ... up to kLast.
template <int kFirst, int kLast, int kStep, class Floats>
FOV_INLINE Floats taylor_series(Floats x) {
  float factorial = 1;
  FOV_UNROLL
  for (int i = 2; i <= kFirst; ++i) factorial *= i;
  if constexpr (kFirst == kLast) {
    return 1 / factorial - Floats{};
  } else {
    return 1 / factorial + x * taylor_series<kFirst + kStep, kLast, kStep>(x);
  }
}

// The half-open range [begin, end).
struct Span {
  int begin, end;

  FOV_INLINE bool empty() const { return end <= begin; }
  FOV_INLINE int size() const { return end - begin; }
  FOV_INLINE bool contains(int index) const { return begin <= index && index < end; }
  FOV_INLINE Span widened(int margin) const { return {begin - margin, end + margin}; }
  FOV_INLINE Span operator&(Span other) const {
    return {greater(begin, other.begin), lesser(end, other.end)};
  }
};

}  // namespace fov
