#include "common/kernels.h"
#include "cuda/runtime.h"

namespace fov::cuda {

FOV_FOR_EACH_KERNEL(FOV_DECLARE_KERNEL)

namespace {

const Kernels kernels = {FOV_FOR_EACH_KERNEL(FOV_KERNEL_ADDRESS)};

__attribute__((constructor)) void on_load() { install(kernels); }

}  // namespace
}  // namespace fov::cuda
