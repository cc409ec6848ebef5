// The host side of each operator, for every device. See schemas.cpp.
#pragma once

#include <optional>
#include <string>
#include <tuple>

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

Tensor variable_blur(Tensor images, Tensor sigma);
Tensor variable_blur_adjoint(Tensor gradients, Tensor sigma);
std::tuple<Tensor, Tensor> variable_blur_with_slopes(Tensor images, Tensor sigma);
Tensor foveation_sigma(Tensor fixations, Tensor strength, Tensor scale, bool pinhole,
                       std::vector<double> knots, std::vector<double> sigmas, bool slopes);

Tensor rwarp(Tensor images, Tensor fixations, std::string sampling);
Tensor rwarp_adjoint(Tensor gradients, Tensor images, Tensor fixations, std::string sampling);
Tensor rwarp_slopes(Tensor gradients, Tensor images, Tensor fixations);

Tensor glimpse(Tensor images, Tensor boxes, Tensor index, int64_t height, int64_t width,
               bool nearest, bool antialias);
Tensor glimpse_adjoint(Tensor gradients, Tensor images, Tensor boxes, Tensor index, bool nearest,
                       bool antialias);

Tensor log_warp(Tensor images, Tensor fixations, int64_t height, int64_t width, bool polar,
                std::optional<double> radius, std::optional<double> fovea, bool nearest,
                bool antialias);
Tensor log_warp_adjoint(Tensor gradients, Tensor images, Tensor fixations, bool polar,
                        std::optional<double> radius, std::optional<double> fovea, bool nearest,
                        bool antialias);
Tensor log_warp_slopes(Tensor gradients, Tensor images, Tensor fixations, bool polar,
                       std::optional<double> radius, std::optional<double> fovea, bool antialias);

Tensor cortical_crops(Tensor images, Tensor fixations, Sizes sides, int64_t size);
Tensor cortical_crops_adjoint(Tensor gradients, Tensor images, Tensor fixations, Sizes sides);

Tensor shuffle_patches(Tensor images, Tensor permutation, int64_t rows, int64_t columns);
Tensor paste(Tensor images, Tensor masks, Tensor backgrounds, Tensor pieces);

Tensor resized_crop(Tensor pixels, Sizes rows, Sizes columns, bool flip, bool reflect,
                    bool bicubic);
Tensor augment(Tensor images, Tensor steps, Tensor warps);

Tensor grey(Tensor images);
Tensor uniform_blur(Tensor images, double sigma, int64_t radius, bool adjoint);
Tensor affine_views(Tensor images, std::vector<double> maps, bool adjoint);

}  // namespace fov::operators
