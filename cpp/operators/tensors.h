// From torch's tensors to the kernels' views. The checks here keep kernels within bounds whoever
// calls an operator; the messages meant for users come earlier, from fovtransforms.functional.
#pragma once

#include <torch/csrc/stable/tensor.h>

#include <vector>

#include "common/require.h"
#include "common/views.h"

namespace fov {

using torch::headeronly::ScalarType;
using torch::stable::Tensor;
using Sizes = std::vector<int64_t>;

Shape shape_of(const Tensor& images);

// The channels of `images`, at a size that a caller asks for.
Shape resized_shape(const Tensor& images, int64_t height, int64_t width);

// The leading dimensions of a call: those of its operands, broadcast together.
class Broadcast {
 public:
  // `indexed` images are reached through an index, so their own leading dimensions do not count.
  explicit Broadcast(const Tensor& images, bool indexed = false);

  // Adds a per-image operand, whose last `own_dims` dimensions are not broadcast.
  Broadcast& with(const char* name, const Tensor& operand, int own_dims);

  // A copy with a further, innermost dimension, to allocate several views of each image.
  Broadcast with_views(int64_t count) const;

  int64_t count() const;

  Images images(const Tensor& images) const;

  // One number an image, or with a `length`, a vector of them.
  template <class T>
  PerImage<T> per_image(const char* name, const Tensor& operand, int64_t length = 0) const {
    constexpr ScalarType kType = torch::headeronly::CppTypeToScalarType<T>::value;
    require(operand.scalar_type() == kType, name, " must be ", kType, ", got ",
            operand.scalar_type());
    require(length == 0 || operand.sizes().back() == length, name, " must have shape [..., ",
            length, "]");
    return {static_cast<const T*>(operand.const_data_ptr()), batch(operand, length > 0),
            length > 0 ? operand.strides().back() : 0};
  }

  // Uninitialised images with the dtype, device and memory format of this call's.
  Tensor new_images(Shape shape, bool as_float = false) const;

 private:
  Batch batch(const Tensor& operand, int own_dims) const;

  Tensor images_;
  Sizes sizes_;
};

}  // namespace fov
