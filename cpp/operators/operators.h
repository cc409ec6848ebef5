// The host side of each operator, for every device. See schemas.cpp.
#pragma once

#include <optional>

#include "common/kernels.h"
#include "operators/tensors.h"

namespace fov::operators {

const Kernels& kernels_for(const Tensor& tensor);

Tensor add_noise(Tensor images, double deviation, Tensor seeds);

Tensor rblur(Tensor images, Tensor fixations, Tensor viewing_distances,
             std::optional<int64_t> visual_field, double beta, bool quantize, bool desaturate,
             double noise_std, std::optional<Tensor> seeds);

Tensor rblur_adjoint(Tensor gradients, Tensor fixations, Tensor viewing_distances,
                     std::optional<int64_t> visual_field, double beta, bool quantize,
                     bool desaturate);

}  // namespace fov::operators
