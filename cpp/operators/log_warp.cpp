// The log-polar and the cortical warp, and their gradients.
#include <torch/csrc/stable/ops.h>

#include "operators/operators.h"

namespace fov::operators {
namespace {

constexpr double kLeastLength = 1e-3, kMostLength = 1e6;  // of the radius and the fovea

struct Options {
  bool polar;
  std::optional<double> radius, fovea;
  bool nearest, antialias;
};

LogGeometry make_geometry(Shape input, Shape output, const Options& options) {
  for (const auto& length : {options.radius, options.fovea}) {
    require(!length || (*length >= kLeastLength && *length <= kMostLength),
            "radius and fovea must be from ", kLeastLength, " to ", kMostLength);
  }
  const bool polar = options.polar;
  const double extent =
      polar ? std::hypot(input.height, input.width) : greater(input.height, input.width);
  const double radius = options.radius.value_or(extent / 2);
  const double fovea = options.fovea.value_or(radius / 16);
  const double rim = polar ? output.width : lesser(output.height, output.width) / 2.0;
  LogGeometry geometry{polar,
                       static_cast<float>(fovea),
                       static_cast<float>(std::log1p(radius / fovea) / rim),
                       static_cast<float>(polar ? 2 * M_PI / output.height : 0),
                       0.5f * (output.width - 1),
                       0.5f * (output.height - 1),
                       options.antialias && !options.nearest ? kMaxLevels - 1 : 0};
  const float widest = geometry.area(geometry.reach(output));
  while (geometry.top > 1 && 1 << 2 * (geometry.top - 1) >= widest) --geometry.top;
  return geometry;
}

LogWarpJob make_job(const Broadcast& batch, const Tensor& input, const Tensor& output,
                    const Tensor& fixations, const Options& options) {
  const Shape from = shape_of(input), to = shape_of(output);
  require(from.channels == to.channels, "gradients must have the images' channels");
  require(from.pixels() > 0 && to.pixels() > 0, "images must have at least one pixel");
  return {{batch.count(), batch.images(input), batch.images(output)},
          batch.per_image<float>("fixations", fixations, 2),
          make_geometry(from, to, options),
          options.nearest,
          {}};
}

}  // namespace

Tensor log_warp(Tensor images, Tensor fixations, int64_t height, int64_t width, bool polar,
                std::optional<double> radius, std::optional<double> fovea, bool nearest,
                bool antialias) {
  const Broadcast batch = Broadcast(images).with("fixations", fixations, 1);
  const Tensor output = batch.new_images(resized_shape(images, height, width));
  const LogWarpJob job =
      make_job(batch, images, output, fixations, {polar, radius, fovea, nearest, antialias});
  if (job.count > 0) kernels_for(images).log_warp(job);
  return output;
}

Tensor log_warp_adjoint(Tensor gradients, Tensor images, Tensor fixations, bool polar,
                        std::optional<double> radius, std::optional<double> fovea, bool nearest,
                        bool antialias) {
  const Broadcast batch = Broadcast(gradients).with("fixations", fixations, 1);
  Tensor sums = batch.new_images(shape_of(images), /*as_float=*/true);
  const LogWarpJob job =
      make_job(batch, sums, gradients, fixations, {polar, radius, fovea, nearest, antialias});
  torch::stable::zero_(sums);
  if (job.count > 0) kernels_for(gradients).log_warp_adjoint(job);
  return sums;
}

Tensor log_warp_slopes(Tensor gradients, Tensor images, Tensor fixations, bool polar,
                       std::optional<double> radius, std::optional<double> fovea, bool antialias) {
  require(gradients.scalar_type() == images.scalar_type(), "gradients must have the images' dtype");
  const Broadcast batch =
      Broadcast(gradients).with("images", images, 3).with("fixations", fixations, 1);
  const Shape shape = shape_of(gradients);
  const Tensor terms = batch.new_images({2, shape.height, shape.width}, /*as_float=*/true);
  LogWarpJob job =
      make_job(batch, images, gradients, fixations, {polar, radius, fovea, false, antialias});
  job.terms = batch.images(terms);
  if (job.count > 0) kernels_for(images).log_warp_slopes(job);
  return terms;
}

}  // namespace fov::operators
