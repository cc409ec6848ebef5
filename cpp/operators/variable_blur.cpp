// The variable blur, its gradients, and the sigma map of Foveate.
#include "operators/operators.h"

namespace fov::operators {
namespace {

void require_sigma(const Tensor& sigma, Shape images) {
  require(sigma.scalar_type() == ScalarType::Float &&
              shape_of(sigma) == Shape{1, images.height, images.width},
          "sigma must be float32 [..., 1, H, W], with the height and width of the images");
}

Tensor blur(void (*kernel)(const VariableBlurJob&), const Tensor& images, const Tensor& sigma) {
  const Shape shape = shape_of(images);
  require_sigma(sigma, shape);
  const Broadcast batch = Broadcast(images).with("sigma", sigma, 3);
  const Tensor output = batch.new_images(shape);
  const VariableBlurJob job{batch.count(), batch.images(images), batch.images(output),
                            batch.images(sigma), LevelScale::of(shape)};
  if (output.numel() > 0) kernel(job);
  return output;
}

Profile make_profile(const std::vector<double>& knots, const std::vector<double>& sigmas) {
  const int count = lesser<size_t>(knots.size(), kMaxKnots + 1);
  require(count >= 2 && count <= kMaxKnots, "the profile must have 2 to ", kMaxKnots, " knots");
  require(sigmas.size() == knots.size() || sigmas.size() == 4 * knots.size(),
          "the profile must have one sigma for each knot, or four");
  Profile profile{count, static_cast<int>(sigmas.size()) / count, {}, {}, {}};
  for (int knot = 0; knot < count; ++knot) {
    profile.eccentricities[knot] = knots[knot];
    for (int meridian = 0; meridian < profile.meridians; ++meridian) {
      profile.sigmas[knot][meridian] = sigmas[knot * profile.meridians + meridian];
    }
    if (knot == 0) continue;
    require(knots[knot] > knots[knot - 1], "the profile's knots must rise");
    profile.inverse_gaps[knot - 1] = 1 / greater(knots[knot] - knots[knot - 1], 1e-9);
  }
  return profile;
}

}  // namespace

Tensor variable_blur(Tensor images, Tensor sigma) {
  return blur(kernels_for(images).variable_blur, images, sigma);
}

Tensor variable_blur_adjoint(Tensor gradients, Tensor sigma) {
  return blur(kernels_for(gradients).variable_blur_adjoint, gradients, sigma);
}

Tensor variable_blur_slopes(Tensor gradients, Tensor images, Tensor sigma) {
  const Shape shape = shape_of(images);
  require(shape_of(gradients) == shape, "gradients must have the shape of the images");
  require_sigma(sigma, shape);
  const Broadcast batch = Broadcast(gradients).with("images", images, 3).with("sigma", sigma, 3);
  const Tensor output = batch.new_images({1, shape.height, shape.width}, /*as_float=*/true);
  const BlurSlopeJob job{{batch.count(), batch.images(images), batch.images(output),
                          batch.images(sigma), LevelScale::of(shape)},
                         batch.images(gradients)};
  if (output.numel() > 0) kernels_for(images).variable_blur_slopes(job);
  return output;
}

Tensor foveation_sigma(Tensor fixations, Tensor strength, Tensor scale, bool pinhole,
                       std::vector<double> knots, std::vector<double> sigmas, bool slopes) {
  const Shape points = shape_of(fixations);
  require(fixations.scalar_type() == ScalarType::Float && points.channels == 1 &&
              points.height >= 1 && points.width == 2,
          "fixations must be float32 [..., 1, K, 2], with at least one point");
  require(!slopes || points.height == 1, "slopes must be for one fixation");
  const Shape size = shape_of(scale);
  require(scale.scalar_type() == ScalarType::Float, "scale must be float32");
  const Broadcast batch =
      Broadcast(fixations).with("strength", strength, 0).with("scale", scale, 3);
  const Tensor output = batch.new_images({slopes ? 3 : 1, size.height, size.width});
  const FoveationJob job{batch.count(),
                         batch.images(fixations),
                         batch.images(output),
                         batch.images(scale),
                         batch.per_image<float>("strength", strength),
                         pinhole,
                         make_profile(knots, sigmas)};
  if (output.numel() > 0) kernels_for(fixations).foveation_sigma(job);
  return output;
}

}  // namespace fov::operators
