// R-Blur and its adjoint: takes each image through the passes of rblur_passes.h, or a small one
// through those of rblur_small.h.
#include "common/require.h"
#include "cpu/cosine_filter.h"
#include "cpu/noise.h"
#include "cpu/rblur_passes.h"
#include "cpu/rblur_small.h"
#include "cpu/tap_filter.h"
#include "cpu/threads.h"

namespace fov::FOV_ISA {
namespace {

// Up to this radius, taps are faster than cosine sums.
constexpr int kMostRadiusForTaps = 48;

template <bool kAdjoint>
class ImageBlur {
 public:
  ImageBlur(const RBlurJob& job, int threads)
      : job_(job),
        threads_(threads),
        blurs_(job),
        filters_{make_filter(), make_filter()},
        halfway_(job.input, kPlanes, job.retina.radius + 2 * kBlock),
        columns_(job.input, kAdjoint ? 3 : 0),
        tracks_(job, threads),
        source_(job.input) {
    if (job.noise.deviation == 0) return;
    // Both wedges read most pixels, so their noise is drawn once, beforehand.
    const Shape shape{job.input.colours(), job.input.height, job.input.width};
    const int pitch = round_up(shape.width, kLanes);
    const int64_t plane_size = int64_t{pitch} * shape.height;
    noisy_ = allocate_vectors(shape.channels * plane_size / kLanes);
    source_ = {{shape, plane_size, pitch, 1}, noisy_.get(), Dtype::kFloat32, {1, {1}, {0}}};
  }

  void operator()(int64_t n) {
    const Shape shape = job_.input;
    for_each_band(1, shape.height, shape.width, threads_, [&](int64_t, Span rows) {
      if (noisy_) draw_noise(n, rows);
      copy_alpha(job_.input, job_.output, n, rows);
    });
    const Gaze gaze = job_.gaze(n);
    Prefetcher* const prefetcher = threads_ == 1 ? &prefetcher_ : nullptr;
    for (const bool of_rows : {false, true}) {
      const Wedge wedge = gaze.wedge(of_rows, shape);
      const WedgeJob shared{job_, wedge, filters_, halfway_, tracks_, prefetcher};
      plan(wedge.lines, gaze.viewing_distance);
      run<FirstPass<kAdjoint>>(shared, source_, n);
      run<SecondPass<kAdjoint>>(shared, columns_, n);
    }
  }

 private:
  std::unique_ptr<LineFilter> make_filter() {
    const Retina& retina = job_.retina;
    if (retina.radius > kMostRadiusForTaps) return std::make_unique<CosineFilter<kAdjoint>>(retina);
    return std::make_unique<TapFilter<kAdjoint>>(retina, prefetcher_);
  }

  void draw_noise(int64_t n, Span rows) const {
    with_image(job_.input, n, [&](auto image) {
      write_noisy(image, job_.noise, n, rows, source_.image<float>(n));
    });
  }

  void plan(const Axis& lines, int viewing_distance) {
    blurs_.find(lines, viewing_distance);
    for (const int pathway : {kColour, kGrey}) filters_[pathway]->plan(blurs_[pathway], lines.size);
  }

  template <class Pass, class... Arguments>
  void run(const WedgeJob& shared, const Arguments&... arguments) const {
    std::atomic<int> started = 0;
    run_tasks(Strip::count(job_.input, shared.wedge.of_rows == Pass::kAcross), threads_,
              [&] { return Pass(shared, started++, arguments...); });
  }

  const RBlurJob& job_;
  const int threads_;
  Prefetcher prefetcher_;
  LineBlurs blurs_;
  Filters filters_;
  TransposedPlanes halfway_, columns_;
  Tracks tracks_;
  std::unique_ptr<Floats[]> noisy_;
  Images source_;  // the input, or its noisy copy
};

template <bool kAdjoint>
void blur_images(const RBlurJob& job) {
  if (job.fixations.data) require_finite_fixations(job.fixations, job.count);
  for (int64_t n = 0; n < job.count && job.viewing_distances.data; ++n) {
    const int64_t distance = job.viewing_distances.at(n);
    require(distance >= 0, "viewing_distance must not be negative, got ", distance);
  }
  constexpr int kGrain = 1 << 12;
  if (!kAdjoint && SmallImageBlur::suits(job)) {
    const int threads = threads_for(job.count * job.input.pixels(), kGrain);
    return run_tasks(job.count, threads, [&] { return SmallImageBlur(job); });
  }
  share_images<ImageBlur<kAdjoint>>(job, job.input.pixels(), kGrain);
}

}  // namespace

void rblur(const RBlurJob& job) { blur_images<false>(job); }
void rblur_adjoint(const RBlurJob& job) { blur_images<true>(job); }

}  // namespace fov::FOV_ISA
