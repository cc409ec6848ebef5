// Cortical crops and their adjoint. Each side is a job of its own.
#include <torch/csrc/stable/ops.h>

#include "operators/operators.h"

namespace fov::operators {
namespace {

constexpr int64_t kViewDim = -4;

float gaussian_height(int step) {
  const GaussianTaps taps = GaussianAxis{0, step, {}, 1}.taps(0);
  double total = 0;
  for (int offset = -2 * step; offset <= 2 * step; ++offset) {
    total += taps.weight(taps.centre + offset);
  }
  return 1 / total;
}

void for_each_view(void (*kernel)(const CorticalCropJob&), const Broadcast& batch,
                   const Tensor& input, const Tensor& views, const Tensor& fixations,
                   const Sizes& sides) {
  const int size = shape_of(views).width;
  for (size_t view = 0; view < sides.size(); ++view) {
    require(size >= 1 && sides[view] >= 1 && sides[view] <= kMaxSide && sides[view] % size == 0,
            "sides must be multiples of the size, up to ", kMaxSide, "; got ", sides[view]);
    const int step = sides[view] / size;
    const Tensor output = torch::stable::select(views, kViewDim, view);
    const CorticalCropJob job{{batch.count(), batch.images(input), batch.images(output)},
                              batch.per_image<float>("fixations", fixations, 2),
                              step,
                              gaussian_height(step)};
    if (job.count > 0) kernel(job);
  }
}

}  // namespace

Tensor cortical_crops(Tensor images, Tensor fixations, Sizes sides, int64_t size) {
  const Broadcast batch = Broadcast(images).with("fixations", fixations, 1);
  const Tensor views = batch.with_views(sides.size()).new_images(resized_shape(images, size, size));
  for_each_view(kernels_for(images).cortical_crop, batch, images, views, fixations, sides);
  return views;
}

Tensor cortical_crops_adjoint(Tensor gradients, Tensor images, Tensor fixations, Sizes sides) {
  const Shape shape = shape_of(gradients);
  require(gradients.dim() >= 4 && !sides.empty() &&
              gradients.sizes().end()[kViewDim] == static_cast<int64_t>(sides.size()) &&
              shape.channels == shape_of(images).channels && shape.height == shape.width,
          "gradients must have the crops' shape");
  const Broadcast batch =
      Broadcast(torch::stable::select(gradients, kViewDim, 0)).with("fixations", fixations, 1);
  Tensor sums = batch.new_images(shape_of(images), /*as_float=*/true);
  torch::stable::zero_(sums);
  if (sums.numel() > 0) {
    for_each_view(kernels_for(gradients).cortical_crop_adjoint, batch, sums, gradients, fixations,
                  sides);
  }
  return sums;
}

}  // namespace fov::operators
