#include "common/kernels.h"

namespace fov::FOV_ISA {

FOV_FOR_EACH_KERNEL(FOV_DECLARE_KERNEL)

extern const Kernels kernels = {FOV_FOR_EACH_KERNEL(FOV_KERNEL_ADDRESS)};

}  // namespace fov::FOV_ISA
