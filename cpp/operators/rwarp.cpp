// R-Warp, its coefficients and its gradients.
#include <torch/csrc/stable/library.h>
#include <torch/csrc/stable/ops.h>

#include <tuple>

#include "common/cache.h"
#include "operators/operators.h"

namespace fov::operators {
namespace {

// Radii whose steps grow exponentially, so that samples lie ten times as densely at the fovea as
// at the rim (Vuyyuru et al. 2020).
std::vector<double> sampling_radii(double first_step, int64_t input_side, int64_t output_side) {
  const double growth = std::log(10.0) / (2 * (input_side / 2));
  std::vector<double> radii(output_side / 2);
  for (size_t j = 1; j < radii.size(); ++j) {
    radii[j] = radii[j - 1] + first_step * std::exp(growth * radii[j - 1]);
  }
  return radii;
}

// Finds the first step whose last radius reaches the rim, and fits a j^2 + b j to its radii.
std::tuple<double, double> fit_warp(int64_t input_side, int64_t output_side) {
  double low = 0, high = input_side / 2.0;
  for (int halving = 0; halving < 72; ++halving) {
    const double step = (low + high) / 2;
    (sampling_radii(step, input_side, output_side).back() < input_side / 2.0 ? low : high) = step;
  }
  double j = 0, j2 = 0, j3 = 0, j4 = 0, rj = 0, rj2 = 0;
  for (const double radius : sampling_radii(low, input_side, output_side)) {
    j2 += j * j, j3 += j * j * j, j4 += j * j * j * j, rj += radius * j, rj2 += radius * j * j;
    ++j;
  }
  const double determinant = j4 * j2 - j3 * j3;
  return {(rj2 * j2 - rj * j3) / determinant, (rj * j4 - rj2 * j3) / determinant};
}

std::tuple<double, double> warp_coefficients(int64_t input_side, int64_t output_side) {
  require(input_side >= 2 && output_side >= 6 && greater(input_side, output_side) <= kMaxSide,
          "R-Warp needs an input side from 2 and an output side from 6, up to ", kMaxSide, "; got ",
          input_side, " and ", output_side);
  return cached(std::pair(input_side, output_side),
                [&] { return fit_warp(input_side, output_side); });
}

Sampling parse_sampling(const std::string& name) {
  if (name == "bilinear") return Sampling::kBilinear;
  if (name == "nearest") return Sampling::kNearest;
  require(name == "published", "unknown sampling ", name);
  return Sampling::kPublished;
}

Shape warped_shape(Shape shape, Sampling sampling) {
  const int side = greater(shape.height, shape.width);
  return sampling == Sampling::kPublished ? Shape{shape.channels, side, side} : shape;
}

WarpJob make_job(const Broadcast& batch, const Tensor& input, const Tensor& output,
                 const Tensor& fixations, Sampling sampling) {
  const Shape shape = shape_of(input);
  require(shape_of(output) == warped_shape(shape, sampling),
          "gradients must have the warp's shape");
  const int longer = greater(shape.height, shape.width),
            shorter = lesser(shape.height, shape.width);
  const auto [a, b] =
      warp_coefficients(sampling == Sampling::kPublished ? shorter : longer, longer);
  return {{batch.count(), batch.images(input), batch.images(output)},
          batch.per_image<float>("fixations", fixations, 2),
          sampling,
          static_cast<float>(a),
          static_cast<float>(b)};
}

}  // namespace

Tensor rwarp(Tensor images, Tensor fixations, std::string sampling) {
  const Sampling mode = parse_sampling(sampling);
  const Broadcast batch = Broadcast(images).with("fixations", fixations, 1);
  const Tensor output = batch.new_images(warped_shape(shape_of(images), mode));
  const WarpJob job = make_job(batch, images, output, fixations, mode);
  if (output.numel() > 0) kernels_for(images).rwarp(job);
  return output;
}

Tensor rwarp_adjoint(Tensor gradients, Tensor images, Tensor fixations, std::string sampling) {
  const Broadcast batch = Broadcast(gradients).with("fixations", fixations, 1);
  Tensor sums = batch.new_images(shape_of(images), /*as_float=*/true);
  const WarpJob job = make_job(batch, sums, gradients, fixations, parse_sampling(sampling));
  torch::stable::zero_(sums);
  if (sums.numel() > 0) kernels_for(gradients).rwarp_adjoint(job);
  return sums;
}

Tensor rwarp_slopes(Tensor gradients, Tensor images, Tensor fixations) {
  require(gradients.scalar_type() == images.scalar_type(), "gradients must have the images' dtype");
  const Broadcast batch =
      Broadcast(gradients).with("images", images, 3).with("fixations", fixations, 1);
  const Shape shape = shape_of(images);
  const Tensor terms = batch.new_images({2, shape.height, shape.width}, /*as_float=*/true);
  const WarpSlopeJob job{make_job(batch, images, gradients, fixations, Sampling::kBilinear),
                         batch.images(terms)};
  if (terms.numel() > 0) kernels_for(images).rwarp_slopes(job);
  return terms;
}

STABLE_TORCH_LIBRARY_IMPL(fovtransforms, CompositeExplicitAutograd, library) {
  library.impl("warp_coefficients", TORCH_BOX(&warp_coefficients));
}

}  // namespace fov::operators
