// Offers the CPU kernels at AVX-512's width, built for whatever this machine has.
#include "common/kernels.h"

namespace fov::FOV_ISA {

extern const Kernels kernels;

static __attribute__((constructor)) void on_load() { offer_cpu_kernels("sixteen-lanes", kernels); }

}  // namespace fov::FOV_ISA
