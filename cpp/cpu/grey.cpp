#include "common/grey.h"

#include "cpu/pixels.h"
#include "cpu/threads.h"

namespace fov::FOV_ISA {

void grey(const GreyJob& job) {
  const Shape shape = job.input;
  const float share = 1.0f / shape.colours();
  const int threads = threads_for(job.count * shape.pixels(), 1 << 15);
  for_each_band(job.count, shape.height, shape.width, threads, [&](int64_t n, Span rows) {
    with_image(job.input, n, [&](auto input) {
      const auto output = job.output.image<typename decltype(input)::Element>(n);
      map_colours(input, output, rows, [share](int, int, Floats(&colours)[3]) {
        colours[0] = colours[1] = colours[2] = (colours[0] + colours[1] + colours[2]) * share;
      });
    });
    copy_alpha(job.input, job.output, n, rows);
  });
}

}  // namespace fov::FOV_ISA
