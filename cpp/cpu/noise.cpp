#include "cpu/noise.h"

#include "cpu/threads.h"

namespace fov::FOV_ISA {

void add_noise(const NoiseJob& job) {
  const Shape shape = job.input;
  const int threads = threads_for(job.count * shape.pixels(), 1 << 13);
  for_each_band(job.count, shape.height, shape.width, threads, [&](int64_t n, Span rows) {
    with_image(job.input, n, [&](auto input) {
      using T = typename decltype(input)::Element;
      write_noisy(input, job.noise, n, rows, job.output.image<T>(n));
    });
    copy_alpha(job.input, job.output, n, rows);
  });
}

}  // namespace fov::FOV_ISA
