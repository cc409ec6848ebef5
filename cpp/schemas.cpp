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

  // The CPU kernels that this machine can run, separated by spaces, with those in use first.
  library.def("cpu_kernels() -> str");
  library.def("use_cpu_kernels(str name) -> ()");
}
