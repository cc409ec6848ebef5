// The operators of torch.ops.fovtransforms. Their twins, shape rules and gradients are in
// fovtransforms/core. Images are [..., C, H, W], and per-image tensors broadcast against "...".
#include <torch/csrc/stable/library.h>

STABLE_TORCH_LIBRARY(fovtransforms, library) {
  library.def("add_noise(Tensor images, float std, Tensor seeds) -> Tensor");

  // `viewing_distances` holds int64 distances, or float32 uniform draws that choose them.
  library.def(
      "rblur(Tensor images, Tensor fixations, Tensor viewing_distances, int? visual_field, "
      "float beta, bool quantize, bool desaturate, float noise_std, Tensor? seeds) -> Tensor");
  library.def(
      "rblur_adjoint(Tensor gradients, Tensor fixations, Tensor viewing_distances, "
      "int? visual_field, float beta, bool quantize, bool desaturate) -> Tensor");

  // Colour and grey rings as rows of (half-width, acuity, sigma), and the Gaussians' radius.
  library.def(
      "acuity_tables(int visual_field, float beta, bool quantize) -> (Tensor, Tensor, int)");

  // `sigma` is [..., 1, H, W]. The slopes are each colour's derivative in it, in float32 at least.
  library.def("variable_blur(Tensor images, Tensor sigma) -> Tensor");
  library.def("variable_blur_adjoint(Tensor gradients, Tensor sigma) -> Tensor");
  library.def("variable_blur_with_slopes(Tensor images, Tensor sigma) -> (Tensor, Tensor)");

  // The least sigma over `fixations`, [..., 1, K, 2]. `scale` is the pixels per degree at the
  // centre, expanded to [..., 1, H, W], so that an exported graph can take any size. `knots` are
  // eccentricities, with one or four `sigmas` for each, all in degrees. With `slopes`, the
  // derivatives in the x and y of a lone fixation follow as two more channels.
  library.def(
      "foveation_sigma(Tensor fixations, Tensor strength, Tensor scale, bool pinhole, "
      "float[] knots, float[] sigmas, bool slopes) -> Tensor");

  // These adjoints read only the shape of `images`, and return at least float32.
  library.def("rwarp(Tensor images, Tensor fixations, str sampling) -> Tensor");
  library.def(
      "rwarp_adjoint(Tensor gradients, Tensor images, Tensor fixations, str sampling) -> Tensor");
  library.def(
      "glimpse(Tensor images, Tensor boxes, Tensor index, int height, int width, bool nearest, "
      "bool antialias=False) -> Tensor");
  library.def(
      "glimpse_adjoint(Tensor gradients, Tensor images, Tensor boxes, Tensor index, bool nearest, "
      "bool antialias=False) -> Tensor");
  library.def(
      "log_warp(Tensor images, Tensor fixations, int height, int width, bool polar, float? radius, "
      "float? fovea, bool nearest, bool antialias) -> Tensor");
  library.def(
      "log_warp_adjoint(Tensor gradients, Tensor images, Tensor fixations, bool polar, "
      "float? radius, float? fovea, bool nearest, bool antialias) -> Tensor");
  library.def("cortical_crops(Tensor images, Tensor fixations, int[] sides, int size) -> Tensor");
  library.def(
      "cortical_crops_adjoint(Tensor gradients, Tensor images, Tensor fixations, int[] sides) -> "
      "Tensor");

  // Each pixel's term of the gradient of a bilinear warp's fixation, as [..., 2, H, W].
  library.def("rwarp_slopes(Tensor gradients, Tensor images, Tensor fixations) -> Tensor");
  library.def(
      "log_warp_slopes(Tensor gradients, Tensor images, Tensor fixations, bool polar, "
      "float? radius, float? fovea, bool antialias) -> Tensor");
  library.def("warp_coefficients(int input_side, int output_side) -> (float, float)");

  library.def(
      "shuffle_patches(Tensor images, Tensor permutation, int rows, int columns) -> Tensor");

  // `masks` is uint8 [..., 1, H, W]. `pieces` is [..., 6 P]: a box of the image, then its corner on
  // the background.
  library.def("paste(Tensor images, Tensor masks, Tensor backgrounds, Tensor pieces) -> Tensor");

  // The loader's, on uint8. `pixels` is [H, W, 3 or more], and the crop [3, h, w]. `rows` and
  // `columns` each hold a resized length, the first pixel that is kept, and how many are.
  library.def(
      "resized_crop(Tensor pixels, int[] rows, int[] columns, bool flip, bool reflect, "
      "bool bicubic) -> Tensor");
  // `images` is [B, 3, H, W]. `steps` is float32 [B, 2, 2]: twice an operation's code and its
  // magnitude. A warp's is its place in `warps`, int32 [T, H, W]: each pixel's source, or -1.
  library.def("augment(Tensor images, Tensor steps, Tensor warps) -> Tensor");

  library.def("grey(Tensor images) -> Tensor");
  library.def("uniform_blur(Tensor images, float sigma, int radius, bool adjoint) -> Tensor");

  // `images` is [..., V, C, H, W]. For each view, `maps` has a 2×2 matrix from the output to the
  // input, by rows, and then a shift (x, y) in pixels at 224×224. The adjoint returns float32 at
  // least.
  library.def("affine_views(Tensor images, float[] maps, bool adjoint) -> Tensor");

  // The CPU kernels that this machine can run, separated by spaces, with those in use first.
  library.def("cpu_kernels() -> str");
  library.def("use_cpu_kernels(str name) -> ()");
}
