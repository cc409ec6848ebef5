// The variable blur, its gradients, and the sigma map of Foveate.
#include "operators/operators.h"

namespace fov::operators {
namespace {

// The output of a blur or of its adjoint, and the job that fills it.
struct Blur {
  Blur(const Tensor& images, const Tensor& sigma) : batch(images) {
    const Shape shape = shape_of(images);
    require(sigma.scalar_type() == ScalarType::Float &&
                shape_of(sigma) == Shape{1, shape.height, shape.width},
            "sigma must be float32 [..., 1, H, W], with the height and width of the images");
    output = batch.with("sigma", sigma, 3).new_images(shape);
    job = {batch.count(), batch.images(images), batch.images(output), batch.images(sigma),
           LevelScale::of(shape)};
  }

  Tensor run(void (*kernel)(const VariableBlurJob&)) const {
    if (output.numel() > 0) kernel(job);
    return output;
  }

  Broadcast batch;
  Tensor output;
  VariableBlurJob job;
};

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
  return Blur(images, sigma).run(kernels_for(images).variable_blur);
}

Tensor variable_blur_adjoint(Tensor gradients, Tensor sigma) {
  return Blur(gradients, sigma).run(kernels_for(gradients).variable_blur_adjoint);
}

std::tuple<Tensor, Tensor> variable_blur_with_slopes(Tensor images, Tensor sigma) {
  const Blur blur(images, sigma);
  const Shape shape = blur.job.input;
  const Tensor slopes =
      blur.batch.new_images({shape.colours(), shape.height, shape.width}, /*as_float=*/true);
  const BlurSlopeJob job{blur.job, blur.batch.images(slopes)};
  if (slopes.numel() > 0) kernels_for(images).variable_blur_with_slopes(job);
  return {blur.output, slopes};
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
