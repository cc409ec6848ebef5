// Glimpses and their adjoint.
#include <torch/csrc/stable/ops.h>

#include "operators/operators.h"

namespace fov::operators {
namespace {

GlimpseJob make_job(const Broadcast& batch, const Tensor& input, const Tensor& output,
                    const Tensor& boxes, const Tensor& index, bool nearest, bool antialias) {
  require(shape_of(input).channels == shape_of(output).channels,
          "gradients must have the images' channels");
  const Broadcast sources(input);
  return {{batch.count(), sources.images(input), batch.images(output)},
          sources.count(),
          batch.per_image<float>("boxes", boxes, 4),
          batch.per_image<int64_t>("index", index),
          nearest,
          antialias};
}

}  // namespace

Tensor glimpse(Tensor images, Tensor boxes, Tensor index, int64_t height, int64_t width,
               bool nearest, bool antialias) {
  const Broadcast batch =
      Broadcast(images, /*indexed=*/true).with("boxes", boxes, 1).with("index", index, 0);
  const Tensor output = batch.new_images(resized_shape(images, height, width));
  const GlimpseJob job = make_job(batch, images, output, boxes, index, nearest, antialias);
  if (output.numel() > 0) kernels_for(images).glimpse(job);
  return output;
}

Tensor glimpse_adjoint(Tensor gradients, Tensor images, Tensor boxes, Tensor index, bool nearest,
                       bool antialias) {
  require(images.device() == gradients.device(), "gradients must be on the images' device");
  const Broadcast batch = Broadcast(gradients).with("boxes", boxes, 1).with("index", index, 0);
  Tensor sums = Broadcast(images).new_images(shape_of(images), /*as_float=*/true);
  const GlimpseJob job = make_job(batch, sums, gradients, boxes, index, nearest, antialias);
  torch::stable::zero_(sums);
  if (job.count > 0 && gradients.numel() > 0 && sums.numel() > 0) {
    kernels_for(gradients).glimpse_adjoint(job);
  }
  return sums;
}

}  // namespace fov::operators
