// What the variable blur and its gradients share on a CPU.
#pragma once

#include "common/cache.h"
#include "common/require.h"
#include "cpu/blur_fine.h"
#include "cpu/blur_pyramid.h"

namespace fov::FOV_ISA {

// The fewest pixels that are worth a thread.
constexpr int kBlurredPerThread = 1 << 14;

inline std::shared_ptr<AxisFilters> filters_of(int pixels) {
  return cached(pixels, [&] { return std::make_shared<AxisFilters>(pixels); });
}

// Nothing where the weight is 0, since zero times a NaN or an infinity would spread it.
FOV_INLINE Floats share_of(Floats values, Floats weight) {
  return weight * (weight != 0 ? values : Floats{});
}

// What the workers of all three kernels hold. A worker takes one image at a time.
template <int kColours>
class BlurWorker {
 protected:
  BlurWorker(const VariableBlurJob& job, int threads)
      : job_(job),
        threads_(threads),
        rows_{0, job.input.height},
        filters_{filters_of(job.input.height), filters_of(job.input.width)},
        survey_(job.input),
        pyramid_(job.input, filters_, survey_) {}

  void plan(int64_t n) {
    n_ = n;
    const Image<float> sigma = job_.sigma.image<float>(n);
    // Images often share a map.
    if (std::exchange(surveyed_, sigma.data) == sigma.data) return;
    require(survey_.take(sigma, job_.scale, threads_), "sigma must not be NaN");
    pyramid_.plan(rows_, /*sources=*/true);
  }

  template <class Function>
  void for_all_bands(Function function) const {
    run_tasks(divide_up(rows_.end, kTileRows), threads_,
              [&] { return [&](int band) { function(stretch(band, kTileRows, rows_)); }; });
  }

  // Calls function(y, positions) for each row.
  template <class Function>
  FOV_INLINE void for_each_position(Tile tile, Function function) const {
    const Image<float> sigma = job_.sigma.image<float>(n_);
    for_each_sigma(sigma, tile, [&, scale = job_.scale](int y, Floats values) FOV_ALWAYS {
      function(y, scale.position<Lanes>(values));
    });
  }

  const VariableBlurJob& job_;
  const int threads_;
  const Span rows_;
  const ImageFilters filters_;
  Survey survey_;
  Pyramid<kColours> pyramid_;
  const float* surveyed_ = nullptr;
  int64_t n_ = 0;
};

template <class Grey, class Colour>
void run_workers(const VariableBlurJob& job) {
  if (job.input.colours() == 1)
    return share_images<Grey>(job, job.input.pixels(), kBlurredPerThread);
  share_images<Colour>(job, job.input.pixels(), kBlurredPerThread);
}

}  // namespace fov::FOV_ISA
