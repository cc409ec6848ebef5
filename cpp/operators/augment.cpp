// The loader's crop and augmentation.
#include <torch/csrc/stable/ops.h>

#include "operators/operators.h"

namespace fov::operators {
namespace {

constexpr int64_t kMaxLength = 1 << 28;

// `plan` holds the axis's resized length, the first pixel that is kept, and how many are.
CropAxis crop_axis(int64_t source, const Sizes& plan, bool flip, bool reflect, bool bicubic) {
  require(plan.size() == 3 && source >= 1 && source < kMaxLength && plan[0] >= 1 &&
              plan[0] < kMaxLength && plan[1] > -kMaxLength && plan[1] < kMaxLength &&
              plan[2] >= 1 && plan[2] <= kMaxSide,
          "an axis must have pixels, a resized length, a first pixel and a count of 1 to ",
          kMaxSide);
  const auto at = [&](int index) { return static_cast<int>(plan[index]); };
  CropAxis axis{static_cast<int>(source), at(0), at(1), at(2), flip, reflect, bicubic, 1};
  // Weights get as many bits as keep the largest of the whole axis within 16.
  double largest = 0;
  for (int index = 0; index < axis.resized; ++index) {
    const ResizeTaps taps = axis.taps_of_resized(index);
    largest = greater(largest, taps.filter(static_cast<int>(taps.centre)) / taps.total);
  }
  while (axis.bits < 22 && largest * (2 << axis.bits) + 0.5 < (1 << 15)) ++axis.bits;
  return axis;
}

}  // namespace

Tensor resized_crop(Tensor pixels, Sizes rows, Sizes columns, bool flip, bool reflect,
                    bool bicubic) {
  require(pixels.scalar_type() == ScalarType::Byte && pixels.dim() == 3 && pixels.size(2) >= 3,
          "pixels must be uint8 [H, W, 3 or more]");
  const CropAxis down = crop_axis(pixels.size(0), rows, false, reflect, bicubic);
  const CropAxis across = crop_axis(pixels.size(1), columns, flip, reflect, bicubic);
  const Tensor output = torch::stable::new_empty(pixels, {3, down.count, across.count});
  kernels_for(pixels).resized_crop(
      {pixels.const_data_ptr<uint8_t>(), pixels.stride(0), pixels.stride(1), pixels.stride(2),
       static_cast<int>(pixels.size(2)), output.mutable_data_ptr<uint8_t>(), down, across});
  return output;
}

Tensor augment(Tensor images, Tensor steps, Tensor warps) {
  const Shape shape = shape_of(images);
  require(images.scalar_type() == ScalarType::Byte && images.dim() == 4 && shape.channels == 3,
          "images must be uint8 [B, 3, H, W]");
  const int64_t count = images.size(0);
  require(steps.scalar_type() == ScalarType::Float && steps.dim() == 3 && steps.size(0) == count &&
              steps.size(1) == 2 && steps.size(2) == 2 && steps.device() == images.device(),
          "steps must be float32 [B, 2, 2], on the device of the images");
  require(warps.scalar_type() == ScalarType::Int && warps.dim() == 3 && warps.size(0) < kMaxSide &&
              warps.size(1) == shape.height && warps.size(2) == shape.width &&
              warps.device() == images.device(),
          "warps must be int32 [T, H, W], on the device of the images");
  for (Tensor* tensor : {&images, &steps, &warps}) *tensor = torch::stable::contiguous(*tensor);
  const Tensor output = Broadcast(images).new_images(shape);
  if (output.numel() == 0) return output;
  kernels_for(images).augment({count, shape.height, shape.width, images.const_data_ptr<uint8_t>(),
                               output.mutable_data_ptr<uint8_t>(), steps.const_data_ptr<float>(),
                               warps.const_data_ptr<int32_t>(), static_cast<int>(warps.size(0))});
  return output;
}

}  // namespace fov::operators
