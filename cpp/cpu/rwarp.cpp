#include "common/rwarp.h"

#include "common/require.h"
#include "cpu/warps.h"

namespace fov::FOV_ISA {

void rwarp(const WarpJob& job) {
  require_finite_fixations(job.fixations, job.count);
  warp_images(job);
}

void rwarp_adjoint(const WarpJob& job) { warp_gradients(job); }

void rwarp_slopes(const WarpSlopeJob& job) {
  const Shape shape = job.input;
  const int threads = threads_for(job.count * shape.pixels(), kResampledPerThread);
  for_each_band(job.count, shape.height, shape.width, threads, [&](int64_t n, Span rows) {
    const Warp warp = job.sampler(n);
    const Image<float> terms = job.terms.image<float>(n);
    with_image(job.input, n, [&](auto source) {
      const auto gradient = job.output.image<typename decltype(source)::Element>(n);
      for (int y = rows.begin; y < rows.end; ++y) {
        for (int x = 0; x < shape.width; ++x) job.write_term(warp, source, gradient, terms, y, x);
      }
    });
  });
}

}  // namespace fov::FOV_ISA
