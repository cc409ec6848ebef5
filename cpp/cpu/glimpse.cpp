#include "common/glimpse.h"

#include <algorithm>
#include <vector>

#include "common/require.h"
#include "cpu/bilinear.h"
#include "cpu/blocks.h"
#include "cpu/pixels.h"
#include "cpu/separable.h"
#include "cpu/threads.h"

namespace fov::FOV_ISA {
namespace {

void require_valid_boxes(const GlimpseJob& job) {
  for (int64_t n = 0; n < job.count; ++n) {
    const Glimpse glimpse = job.sampler(n);
    require(glimpse.image >= 0, "index must be from 0 to ", job.input_count - 1, ", got ",
            job.indices.at(n));
    require(glimpse.valid,
            "boxes must be finite (x0, y0, x1, y1) with x0 <= x1 and y0 <= y1, got (",
            job.boxes.at(n, 0), ", ", job.boxes.at(n, 1), ", ", job.boxes.at(n, 2), ", ",
            job.boxes.at(n, 3), ")");
  }
}

// Without antialiasing, the work follows the output.
int64_t pixels_of(const GlimpseJob& job) {
  return greater(4 * job.output.pixels(), job.antialias ? job.input.pixels() / 4 : 0);
}

template <class T>
void crop_rows(const Glimpse& glimpse, Image<T> source, Image<T> output, Span rows) {
  const int dy = glimpse.rows.shift(), dx = glimpse.columns.shift();
  const Block inside{rows & Span{-dy, source.height - dy},
                     Span{0, output.width} & Span{-dx, source.width - dx}, dy, dx};
  if (inside.rows.size() < rows.size() || inside.columns.size() < output.width) {
    // The output is dense, so a band of it is one run, or one for each channel.
    for (int c = 0; c < (output.column_stride == 1 ? output.channels : 1); ++c) {
      std::fill_n(&output.at(c, rows.begin, 0), int64_t{rows.size()} * output.row_stride, T{});
    }
  }
  if (!inside.columns.empty()) copy_blocks(source, output, &inside, 1);
}

class GlimpseWorker {
 public:
  GlimpseWorker(const GlimpseJob& job, int threads)
      : job_(job), threads_(threads), wide_filter_(threads), bilinear_filter_(threads) {}

  void operator()(int64_t n) {
    const Glimpse glimpse = job_.sampler(n);
    const ImageOf input{job_.input, glimpse.image}, output{job_.output, n};
    if (glimpse.rows.only_shifts() && glimpse.columns.only_shifts()) {
      crop(glimpse, n);
    } else if (glimpse.rows.widened() || glimpse.columns.widened() ||
               !BilinearFilter::takes(job_.input, job_.output)) {
      wide_filter_.apply(glimpse.rows, glimpse.columns, input, output);
    } else {
      bilinear_filter_.apply(glimpse.rows, glimpse.columns, input, output);
    }
  }

 private:
  void crop(const Glimpse& glimpse, int64_t n) const {
    for_each_band(1, job_.output.height, job_.output.width, threads_, [&](int64_t, Span rows) {
      with_image(job_.input, glimpse.image, [&](auto source) {
        crop_rows(glimpse, source, job_.output.image<typename decltype(source)::Element>(n), rows);
      });
    });
  }

  const GlimpseJob& job_;
  const int threads_;
  SeparableFilter wide_filter_;
  BilinearFilter bilinear_filter_;
};

}  // namespace

void glimpse(const GlimpseJob& job) {
  require_valid_boxes(job);
  share_images<GlimpseWorker>(job, pixels_of(job), kFilteredPerThread);
}

void glimpse_adjoint(const GlimpseJob& job) {
  require_valid_boxes(job);
  std::vector<std::vector<int64_t>> boxes_of(job.input_count);
  for (int64_t n = 0; n < job.count; ++n) boxes_of[job.indices.at(n)].push_back(n);
  // With one thread for each source image, the order of the sums is fixed.
  run_tasks(job.input_count, threads_for(job.count * pixels_of(job), kFilteredPerThread), [&] {
    return [&, filter = SeparableFilter()](int64_t source) mutable {
      for (const int64_t n : boxes_of[source]) {
        const Glimpse glimpse = job.sampler(n);
        filter.add_adjoint(glimpse.rows, glimpse.columns, {job.output, n}, {job.input, source});
      }
    };
  });
}

}  // namespace fov::FOV_ISA
