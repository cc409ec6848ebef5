#include "operators/tensors.h"

#include <functional>
#include <numeric>

#include "common/pages.h"

namespace fov {
namespace {

Dtype dtype_of(const Tensor& images) {
  switch (images.scalar_type()) {
    case ScalarType::Float:
      return Dtype::kFloat32;
    case ScalarType::Half:
      return Dtype::kFloat16;
    case ScalarType::BFloat16:
      return Dtype::kBFloat16;
    default:
      require(images.scalar_type() == ScalarType::Byte, "images must be float or uint8, got ",
              images.scalar_type());
      return Dtype::kUInt8;
  }
}

}  // namespace

Shape shape_of(const Tensor& images) {
  require(images.dim() >= 3, "images must have shape [..., C, H, W], got ", images.dim(),
          " dimensions");
  const int64_t* sizes = images.sizes().end() - 3;
  require(sizes[0] >= 1 && sizes[0] <= kMaxChannels, "images must have 1 to ", kMaxChannels,
          " channels, got ", sizes[0]);
  require(greater(sizes[1], sizes[2]) <= kMaxSide, "images may be at most ", kMaxSide,
          " pixels a side, got ", sizes[1], " by ", sizes[2]);
  return {static_cast<int>(sizes[0]), static_cast<int>(sizes[1]), static_cast<int>(sizes[2])};
}

Shape resized_shape(const Tensor& images, int64_t height, int64_t width) {
  require(lesser(height, width) >= 1 && greater(height, width) <= kMaxSide,
          "size must be from 1 to ", kMaxSide, ", got ", height, " by ", width);
  return {shape_of(images).channels, static_cast<int>(height), static_cast<int>(width)};
}

Broadcast::Broadcast(const Tensor& images, bool indexed) : images_(images) {
  shape_of(images);
  if (!indexed) with("images", images, 3);
}

Broadcast& Broadcast::with(const char* name, const Tensor& operand, int own_dims) {
  require(operand.device() == images_.device(), name, " must be on the device of the images");
  const int64_t dims = operand.dim() - own_dims;
  require(dims >= 0 && dims <= kMaxBatchDims, name, " must have ", own_dims, " to ",
          own_dims + kMaxBatchDims, " dimensions, got ", operand.dim());
  sizes_.insert(sizes_.begin(), greater<int64_t>(dims - sizes_.size(), 0), 1);
  for (int64_t dim = 0; dim < dims; ++dim) {
    int64_t& common = sizes_[sizes_.size() - dims + dim];
    const int64_t size = operand.size(dim);
    require(size == common || size == 1 || common == 1, name,
            " must broadcast against the leading dimensions of the images, got ", size, " against ",
            common);
    if (size != 1) common = size;
  }
  return *this;
}

Broadcast Broadcast::with_views(int64_t count) const {
  Broadcast views = *this;
  views.sizes_.push_back(count);
  return views;
}

int64_t Broadcast::count() const {
  return std::accumulate(sizes_.begin(), sizes_.end(), int64_t{1}, std::multiplies<>());
}

Batch Broadcast::batch(const Tensor& operand, int own_dims) const {
  Batch batch{1, {1}, {0}};
  int64_t dim = operand.dim() - own_dims - 1;
  for (auto size = sizes_.rbegin(); size != sizes_.rend(); ++size, --dim) {
    if (*size == 1) continue;
    const int64_t stride = dim >= 0 && operand.size(dim) != 1 ? operand.stride(dim) : 0;
    // Merging dimensions spares the kernels a division.
    const int last = batch.dims - 1;
    if (batch.sizes[last] == 1) batch.strides[last] = stride;
    if (stride == batch.sizes[last] * batch.strides[last]) {
      batch.sizes[last] *= *size;
    } else {
      batch.sizes[batch.dims] = *size;
      batch.strides[batch.dims++] = stride;
    }
  }
  return batch;
}

Images Broadcast::images(const Tensor& images) const {
  const Shape shape = shape_of(images);
  const int64_t* strides = images.strides().end() - 3;
  const int64_t widest = greater(strides[1], strides[2]);
  require(widest <= INT32_MAX, "images must have row and column strides under 2^31, got ", widest);
  return {{shape, strides[0], static_cast<int32_t>(strides[1]), static_cast<int32_t>(strides[2])},
          const_cast<void*>(images.const_data_ptr()),
          dtype_of(images),
          batch(images, 3)};
}

Tensor Broadcast::new_images(Shape shape, bool as_float) const {
  const int64_t channels = shape.channels, width = greater(shape.width, 1);
  const int64_t pixels = greater(shape.height, 1) * width;
  const int64_t* given = images_.strides().end() - 3;
  const bool channels_last = given[0] == 1 && given[2] > 1;

  Sizes sizes = sizes_;
  sizes.insert(sizes.end(), {shape.channels, shape.height, shape.width});
  Sizes strides = channels_last ? Sizes{1, width * channels, channels} : Sizes{pixels, width, 1};
  int64_t stride = channels * pixels;
  for (auto size = sizes_.rbegin(); size != sizes_.rend(); ++size) {
    strides.insert(strides.begin(), stride);
    stride *= greater<int64_t>(*size, 1);
  }

  int32_t dtype, device_type;
  AtenTensorHandle handle;
  TORCH_ERROR_CODE_CHECK(aoti_torch_get_dtype(images_.get(), &dtype));
  if (as_float) dtype = aoti_torch_dtype_float32();
  TORCH_ERROR_CODE_CHECK(aoti_torch_get_device_type(images_.get(), &device_type));
  const int64_t bytes = stride * aoti_torch_dtype_element_size(dtype);
  require_allocation(aoti_torch_empty_strided(sizes.size(), sizes.data(), strides.data(), dtype,
                                              device_type, images_.get_device_index(), &handle),
                     images_.is_cuda(), bytes);
  const Tensor output(handle);
  if (output.is_cpu() && output.numel() > 0) prefer_huge_pages(output.mutable_data_ptr(), bytes);
  return output;
}

}  // namespace fov
