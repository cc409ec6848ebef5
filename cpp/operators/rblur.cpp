// R-Blur, its adjoint and its noise.
#include "operators/acuity.h"
#include "operators/operators.h"

namespace fov::operators {
namespace {

Tensor blur(void (*kernel)(const RBlurJob&), const Tensor& images, const Tensor& fixations,
            const Tensor& distances, std::optional<int64_t> visual_field, double beta,
            bool quantize, bool desaturate, double noise_std, const std::optional<Tensor>& seeds) {
  const Shape shape = shape_of(images);
  Broadcast batch(images);
  batch.with("fixations", fixations, 1).with("viewing_distance", distances, 0);
  if (seeds) batch.with("seed", *seeds, 0);
  require(seeds || noise_std == 0, "noise needs seeds");

  const Tensor output = batch.new_images(shape);
  RBlurJob job{};
  job.count = batch.count();
  job.input = batch.images(images);
  job.output = batch.images(output);
  job.fixations = batch.per_image<float>("fixations", fixations, 2);
  if (distances.scalar_type() == ScalarType::Float) {
    job.distance_draws = batch.per_image<float>("viewing_distance", distances);
  } else {
    job.viewing_distances = batch.per_image<int64_t>("viewing_distance", distances);
  }
  const int longer_side = greater(greater(shape.height, shape.width), 1);
  job.retina = make_retina(visual_field.value_or(longer_side), beta, quantize);
  job.desaturate = desaturate;
  if (seeds) job.noise = {static_cast<float>(noise_std), batch.per_image<int64_t>("seed", *seeds)};
  if (output.numel() > 0) kernel(job);
  return output;
}

}  // namespace

Tensor add_noise(Tensor images, double deviation, Tensor seeds) {
  const Broadcast batch = Broadcast(images).with("seed", seeds, 0);
  const Tensor output = batch.new_images(shape_of(images));
  const NoiseJob job{batch.count(),
                     batch.images(images),
                     batch.images(output),
                     {static_cast<float>(deviation), batch.per_image<int64_t>("seed", seeds)}};
  if (output.numel() > 0) kernels_for(images).add_noise(job);
  return output;
}

Tensor rblur(Tensor images, Tensor fixations, Tensor viewing_distances,
             std::optional<int64_t> visual_field, double beta, bool quantize, bool desaturate,
             double noise_std, std::optional<Tensor> seeds) {
  return blur(kernels_for(images).rblur, images, fixations, viewing_distances, visual_field, beta,
              quantize, desaturate, noise_std, seeds);
}

Tensor rblur_adjoint(Tensor gradients, Tensor fixations, Tensor viewing_distances,
                     std::optional<int64_t> visual_field, double beta, bool quantize,
                     bool desaturate) {
  return blur(kernels_for(gradients).rblur_adjoint, gradients, fixations, viewing_distances,
              visual_field, beta, quantize, desaturate, 0, std::nullopt);
}

}  // namespace fov::operators
