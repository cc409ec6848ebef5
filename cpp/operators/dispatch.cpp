// Chooses an operator's kernels: by device, by dtype and by the CPU's vector width.
#include <torch/csrc/stable/accelerator.h>
#include <torch/csrc/stable/library.h>

#include <algorithm>
#include <atomic>
#include <string>
#include <utility>

#include "operators/operators.h"

namespace fov {

// setup.py compiles cpp/cpu once for each of these.
namespace baseline {
extern const Kernels kernels;
}
namespace avx2 {
extern const Kernels kernels;
}
namespace avx512 {
extern const Kernels kernels;
}

namespace {

using torch::stable::detail::StableLibrary;
using NamedKernels = std::vector<std::pair<std::string, const Kernels*>>;

NamedKernels widest_first() {
  NamedKernels found;
#ifdef __x86_64__
  __builtin_cpu_init();
  if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
      __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl")) {
    found.emplace_back("avx512", &avx512::kernels);
  }
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) {
    found.emplace_back("avx2", &avx2::kernels);
  }
#endif
  found.emplace_back("baseline", &baseline::kernels);
  return found;
}

NamedKernels offered = widest_first();
std::atomic<const Kernels*> cpu_in_use = offered.front().second;
const Kernels* cuda_in_use = nullptr;

std::string cpu_kernels() {
  std::string names;
  for (const auto& [name, kernels] : offered) {
    names = kernels == cpu_in_use ? " " + name + names : names + " " + name;
  }
  return names.substr(1);
}

void use_cpu_kernels(std::string name) {
  const auto found = std::find_if(offered.begin(), offered.end(),
                                  [&](const auto& entry) { return entry.first == name; });
  require(found != offered.end(), "name must be one of: ", cpu_kernels(), "; got ", name);
  cpu_in_use = found->second;
}

// Every operator's first argument is a tensor of images. Deciding here, not in Python, lets a
// scripted or compiled graph take float64 too.
void dispatch(void (*native)(StableIValue*, uint64_t, uint64_t), const char* twin,
              StableIValue* stack, uint64_t arguments, uint64_t results) {
  const auto images = torch::stable::detail::to<AtenTensorHandle>(stack[0]);
  int32_t dtype, device_type, device_index;
  TORCH_ERROR_CODE_CHECK(aoti_torch_get_dtype(images, &dtype));
  TORCH_ERROR_CODE_CHECK(aoti_torch_get_device_type(images, &device_type));
  TORCH_ERROR_CODE_CHECK(aoti_torch_get_device_index(images, &device_index));
  if (dtype == aoti_torch_dtype_float64()) {
    TORCH_ERROR_CODE_CHECK(torch_call_dispatcher(twin, "", stack, TORCH_ABI_VERSION));
    return;
  }
  std::optional<torch::stable::accelerator::DeviceGuard> guard;
  if (device_type == aoti_torch_device_type_cuda()) guard.emplace(device_index);
  native(stack, arguments, results);
}

void register_operators(StableLibrary& library) {
#define FOV_REGISTER(name)                                                                   \
  library.impl(#name, [](StableIValue* stack, uint64_t arguments, uint64_t results) {        \
    dispatch(TORCH_BOX(&operators::name), "fovtransforms::" #name "_twin", stack, arguments, \
             results);                                                                       \
  })
  FOV_REGISTER(add_noise);
  FOV_REGISTER(rblur);
  FOV_REGISTER(rblur_adjoint);
  FOV_REGISTER(variable_blur);
  FOV_REGISTER(variable_blur_adjoint);
  FOV_REGISTER(variable_blur_with_slopes);
  FOV_REGISTER(foveation_sigma);
  FOV_REGISTER(rwarp);
  FOV_REGISTER(rwarp_adjoint);
  FOV_REGISTER(rwarp_slopes);
  FOV_REGISTER(glimpse);
  FOV_REGISTER(glimpse_adjoint);
  FOV_REGISTER(log_warp);
  FOV_REGISTER(log_warp_adjoint);
  FOV_REGISTER(log_warp_slopes);
  FOV_REGISTER(cortical_crops);
  FOV_REGISTER(cortical_crops_adjoint);
  FOV_REGISTER(shuffle_patches);
  FOV_REGISTER(paste);
  FOV_REGISTER(resized_crop);
  FOV_REGISTER(augment);
  FOV_REGISTER(grey);
  FOV_REGISTER(uniform_blur);
  FOV_REGISTER(affine_views);
#undef FOV_REGISTER
}

}  // namespace

const Kernels& operators::kernels_for(const Tensor& tensor) {
  return tensor.is_cpu() ? *cpu_in_use : *cuda_in_use;
}

void offer_cpu_kernels(const char* name, const Kernels& kernels) {
  offered.emplace_back(name, &kernels);
}

void install_cuda_kernels(const Kernels& kernels) {
  cuda_in_use = &kernels;
  static StableLibrary library(StableLibrary::Kind::IMPL, "fovtransforms", "CUDA", __FILE__,
                               __LINE__);
  register_operators(library);
}

STABLE_TORCH_LIBRARY_IMPL(fovtransforms, CPU, library) { register_operators(library); }

STABLE_TORCH_LIBRARY_IMPL(fovtransforms, CompositeExplicitAutograd, library) {
  library.impl("cpu_kernels", TORCH_BOX(&cpu_kernels));
  library.impl("use_cpu_kernels", TORCH_BOX(&use_cpu_kernels));
}

}  // namespace fov
