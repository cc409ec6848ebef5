// Strided views of tensors: plain data that a kernel takes by value.
#pragma once

#include <torch/headeronly/util/BFloat16.h>
#include <torch/headeronly/util/Half.h>

#include "common/portable.h"

namespace fov {

constexpr int kMaxBatchDims = 6;
constexpr int kMaxChannels = 4;
constexpr int kMaxSide = 1 << 15;

// Maps the flat index of an output image to an offset in one operand. A broadcast dimension has
// stride 0, so nothing is copied.
struct Batch {
  int dims;
  int64_t sizes[kMaxBatchDims], strides[kMaxBatchDims];  // innermost first

  FOV_INLINE int64_t offset(int64_t n) const {
    return dims == 1 ? n * strides[0] : offset_by_division(n);
  }

  // Inlined at each use, these divisions would crowd a GPU's instruction cache.
  FOV_OUTLINE int64_t offset_by_division(int64_t n) const {
    int64_t total = 0;
    for (int dim = 0; dim + 1 < dims; ++dim) {
      total += n % sizes[dim] * strides[dim];
      n /= sizes[dim];
    }
    return total + n * strides[dims - 1];
  }
};

// A number, or a short vector of them, for each image.
template <class T>
struct PerImage {
  const T* data;
  Batch batch;
  int64_t stride;

  FOV_INLINE T at(int64_t n, int index = 0) const { return data[batch.offset(n) + index * stride]; }
};

struct Shape {
  int channels, height, width;

  // With two or four channels the last is alpha.
  FOV_INLINE int colours() const { return channels < 3 ? 1 : 3; }
  FOV_INLINE bool has_alpha() const { return channels > colours(); }
  FOV_INLINE int64_t pixels() const { return int64_t{height} * width; }
  FOV_INLINE bool operator==(Shape other) const {
    return channels == other.channels && height == other.height && width == other.width;
  }
};

struct Layout : Shape {
  int64_t channel_stride;
  int32_t row_stride, column_stride;  // a GPU widens their products in one instruction
};

template <class T>
struct Image : Layout {
  using Element = T;
  T* data;

  FOV_INLINE T& at(int channel, int y, int x) const {
    return data[channel * channel_stride + int64_t{y} * row_stride + int64_t{x} * column_stride];
  }
};

using torch::headeronly::BFloat16;
using torch::headeronly::Half;

enum class Dtype { kFloat32, kFloat16, kBFloat16, kUInt8 };

struct Images : Layout {
  void* data;
  Dtype dtype;
  Batch batch;

  template <class T>
  FOV_INLINE Image<T> image(int64_t n) const {
    return image_at<T>(batch.offset(n));
  }

  template <class T>
  FOV_INLINE Image<T> image_at(int64_t offset) const {
    return {*this, static_cast<T*>(data) + offset};
  }
};

// Calls `function` with a zero of the dtype's C++ type.
#ifdef __CUDACC__
#pragma nv_exec_check_disable
#endif
template <class Function>
FOV_INLINE void with_element_type(Dtype dtype, Function function) {
  switch (dtype) {
    case Dtype::kFloat32:
      return function(float{});
    case Dtype::kFloat16:
      return function(Half{});
    case Dtype::kBFloat16:
      return function(BFloat16{});
    case Dtype::kUInt8:
      return function(uint8_t{});
  }
}

// Kernels compute in float32 on [0, 1], and round once.
template <class T>
FOV_INLINE float to_float(T element) {
  return static_cast<float>(element);
}

FOV_INLINE float to_float(uint8_t element) { return element * (1.0f / 255); }

template <class T>
FOV_INLINE T from_float(float value) {
  return static_cast<T>(value);
}

template <>
FOV_INLINE uint8_t from_float(float value) {
  return static_cast<uint8_t>(clamped(value * 255 + 0.5f, 0.0f, 255.0f));
}

}  // namespace fov
