#include "common/cortical_crop.h"

#include "common/require.h"
#include "cpu/separable.h"
#include "cpu/threads.h"

namespace fov::FOV_ISA {
namespace {

template <bool kAdjoint>
class CropWorker {
 public:
  CropWorker(const CorticalCropJob& job, int threads) : job_(job), filter_(threads) {}

  void operator()(int64_t n) {
    const auto crop = job_.sampler(n);
    const ImageOf input{job_.input, n}, output{job_.output, n};
    kAdjoint ? filter_.add_adjoint(crop.rows, crop.columns, output, input)
             : filter_.apply(crop.rows, crop.columns, input, output);
  }

 private:
  const CorticalCropJob& job_;
  SeparableFilter filter_;
};

template <bool kAdjoint>
void crop_images(const CorticalCropJob& job) {
  require_finite_fixations(job.fixations, job.count);
  share_images<CropWorker<kAdjoint>>(job, job.output.pixels() * job.step * job.step,
                                     kFilteredPerThread);
}

}  // namespace

void cortical_crop(const CorticalCropJob& job) { crop_images<false>(job); }
void cortical_crop_adjoint(const CorticalCropJob& job) { crop_images<true>(job); }

}  // namespace fov::FOV_ISA
