// R-Blur and its adjoint. See common/rblur.h for the method.
#include "cuda/rblur.h"

namespace fov::cuda {
namespace {

// Cosine sums have far fewer threads than tiles do, so they pay later than on a CPU.
constexpr int kMostRadiusForTaps = 128;

template <bool kAdjoint>
void blur(const RBlurJob& job) {
  job.retina.radius <= kMostRadiusForTaps ? blur_by_taps<kAdjoint>(job)
                                          : blur_by_cosine_sums<kAdjoint>(job);
}

}  // namespace

int64_t images_per_part(const RBlurJob& job, int64_t scratch_per_image) {
  int64_t output_bytes = job.count * job.output.channels * job.output.pixels();
  with_element_type(job.output.dtype, [&](auto zero) { output_bytes *= sizeof zero; });
  const int64_t most = clamped<int64_t>(greater(output_bytes, kLeastBudget) / scratch_per_image, 1,
                                        kMaxImagesPerLaunch);
  return divide_up(job.count, divide_up(job.count, most));
}

void rblur(const RBlurJob& job) { blur<false>(job); }
void rblur_adjoint(const RBlurJob& job) { blur<true>(job); }

}  // namespace fov::cuda
