// What a back end implements. Operators check their arguments, allocate the output and hand a job
// to the kernels of its device. No job is empty.
#pragma once

#include "common/affine.h"
#include "common/augment.h"
#include "common/blur_levels.h"
#include "common/cortical_crop.h"
#include "common/foveation.h"
#include "common/glimpse.h"
#include "common/grey.h"
#include "common/log_warp.h"
#include "common/noise.h"
#include "common/patches.h"
#include "common/rblur.h"
#include "common/resized_crop.h"
#include "common/rwarp.h"

// X(name, Job) for every kernel.
#define FOV_FOR_EACH_KERNEL(X)               \
  X(add_noise, NoiseJob)                     \
  X(rblur, RBlurJob)                         \
  X(rblur_adjoint, RBlurJob)                 \
  X(variable_blur, VariableBlurJob)          \
  X(variable_blur_adjoint, VariableBlurJob)  \
  X(variable_blur_with_slopes, BlurSlopeJob) \
  X(foveation_sigma, FoveationJob)           \
  X(rwarp, WarpJob)                          \
  X(rwarp_adjoint, WarpJob)                  \
  X(rwarp_slopes, WarpSlopeJob)              \
  X(glimpse, GlimpseJob)                     \
  X(glimpse_adjoint, GlimpseJob)             \
  X(log_warp, LogWarpJob)                    \
  X(log_warp_adjoint, LogWarpJob)            \
  X(log_warp_slopes, LogWarpJob)             \
  X(cortical_crop, CorticalCropJob)          \
  X(cortical_crop_adjoint, CorticalCropJob)  \
  X(shuffle_patches, ShuffleJob)             \
  X(paste, PasteJob)                         \
  X(resized_crop, CropJob)                   \
  X(augment, AugmentJob)                     \
  X(grey, GreyJob)                           \
  X(affine_views, AffineJob)                 \
  X(affine_views_adjoint, AffineJob)

#define FOV_DECLARE_KERNEL(name, Job) void name(const Job& job);
#define FOV_KERNEL_ADDRESS(name, Job) &name,

namespace fov {

struct Kernels {
#define FOV_KERNEL_FIELD(name, Job) void (*name)(const Job& job);
  FOV_FOR_EACH_KERNEL(FOV_KERNEL_FIELD)
#undef FOV_KERNEL_FIELD
};

// Lets `use_cpu_kernels(name)` choose these kernels for CPU tensors.
FOV_EXPORT void offer_cpu_kernels(const char* name, const Kernels& kernels);

// Called by the CUDA library as it loads.
FOV_EXPORT void install_cuda_kernels(const Kernels& kernels);

}  // namespace fov
