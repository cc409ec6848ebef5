// The R-Blur paper's control transforms.
#include <torch/csrc/stable/ops.h>

#include "operators/operators.h"

namespace fov::operators {
namespace {

// The side of the image in whose pixels the shifts of affine views are given.
constexpr int kShiftSide = 224;

// One ring, whose blur has this deviation. With a visual field of 1, beta is the widest deviation.
Retina uniform_retina(double sigma, int radius) {
  Retina retina{1, sigma, true, radius, {}};
  for (Rings& rings : retina.rings) rings = {1, {1}, {{1, Retina::falloff(sigma)}}};
  return retina;
}

}  // namespace

Tensor grey(Tensor images) {
  const Broadcast batch(images);
  const Tensor output = batch.new_images(shape_of(images));
  const GreyJob job{batch.count(), batch.images(images), batch.images(output)};
  if (output.numel() > 0) kernels_for(images).grey(job);
  return output;
}

Tensor uniform_blur(Tensor images, double sigma, int64_t radius, bool adjoint) {
  require(sigma > 0 && sigma < kMaxSide && radius >= 0 && radius < kMaxSide,
          "sigma must be positive, and it and the radius under ", kMaxSide);
  const Broadcast batch(images);
  const Tensor output = batch.new_images(shape_of(images));
  RBlurJob job{};
  job.count = batch.count();
  job.input = batch.images(images);
  job.output = batch.images(output);
  job.retina = uniform_retina(sigma, radius);
  const Kernels& kernels = kernels_for(images);
  if (output.numel() > 0) (adjoint ? kernels.rblur_adjoint : kernels.rblur)(job);
  return output;
}

Tensor affine_views(Tensor images, std::vector<double> maps, bool adjoint) {
  const Shape shape = shape_of(images);
  const int views = maps.size() / 6;
  require(views >= 1 && views <= kMaxViews && maps.size() % 6 == 0 && images.dim() >= 4 &&
              images.sizes().end()[-4] == views,
          "images must be [..., V, C, H, W], with six numbers for each of 1 to ", kMaxViews,
          " views");
  const Broadcast batch(images);
  Tensor output = batch.new_images(shape, /*as_float=*/adjoint);
  const Images given = batch.images(images), made = batch.images(output);
  AffineJob job{{batch.count(), adjoint ? made : given, adjoint ? given : made}, views, {}};
  for (int view = 0; view < views; ++view) {
    const std::vector<float> map(&maps[6 * view], &maps[6 * view] + 6);
    job.maps[view] = {{{map[0], map[1]}, {map[2], map[3]}},
                      std::nearbyint(shape.width * map[4] / kShiftSide),
                      std::nearbyint(shape.height * map[5] / kShiftSide)};
  }
  if (adjoint) torch::stable::zero_(output);
  const Kernels& kernels = kernels_for(images);
  if (output.numel() > 0) (adjoint ? kernels.affine_views_adjoint : kernels.affine_views)(job);
  return output;
}

}  // namespace fov::operators
