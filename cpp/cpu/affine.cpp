#include "common/affine.h"

#include "cpu/warps.h"

namespace fov::FOV_ISA {

void affine_views(const AffineJob& job) { warp_images(job); }
void affine_views_adjoint(const AffineJob& job) { warp_gradients(job); }

}  // namespace fov::FOV_ISA
