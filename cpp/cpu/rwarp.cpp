#include "common/rwarp.h"

#include <algorithm>
#include <vector>

#include "common/require.h"
#include "cpu/quads.h"
#include "cpu/scatter.h"
#include "cpu/threads.h"

namespace fov::FOV_ISA {
namespace {

constexpr int kPixelsPerThread = 1 << 14;

// Copies each image into quads, inside a black frame that spares the sampling any test.
class ImageWarp {
 public:
  ImageWarp(const WarpJob& job, int threads)
      : job_(job),
        threads_(threads),
        pitch_(round_up(job.input.width, kLanes) + kFrame),
        quads_(allocate_vectors<Quad>(int64_t{pitch_} * (job.input.height + kFrame))) {
    for (int y = -1; y <= job.input.height + 1; ++y) {
      row(y)[-1] = Quad{};
      const bool inside = Span{0, job.input.height}.contains(y);
      std::fill(row(y) + (inside ? job.input.width : 0), row(y) + pitch_ - 1, Quad{});
    }
  }

  void operator()(int64_t n) {
    // The views of one image share its copy.
    if (const int64_t offset = job_.input.batch.offset(n); offset != loaded_) {
      for_each_band(1, job_.input.height, job_.input.width, threads_, [&](int64_t, Span rows) {
        with_image(job_.input, n, [&](auto image) { load_rows(image, rows); });
      });
      loaded_ = offset;
    }
    for_each_band(1, job_.output.height, job_.output.width, threads_, [&](int64_t, Span rows) {
      with_image(job_.output, n, [&](auto image) { warp_rows(job_.sampler(n), image, rows); });
    });
  }

 private:
  static constexpr int kFrame = 3;  // one pixel before, and two after

  Quad* row(int y) const { return quads_.get() + int64_t{y + 1} * pitch_ + 1; }

  template <class T>
  void load_rows(Image<T> image, Span rows) const {
    for (int y = rows.begin; y < rows.end; ++y) {
      Quad* const target = row(y);
      for (int x = 0; x < image.width; x += kLanes) {
        Floats channels[4];
        load_channels(image, y, x, lesser(image.width - x, kLanes), channels);
        store_quads(target + x, channels);
      }
    }
  }

  template <class T>
  void warp_rows(Warp warp, Image<T> output, Span rows) const {
    const int length = round_up(output.width, kLanes), pitch = pitch_;
    const auto buffer = allocate_vectors<Quad>(length);
    std::vector<int> corner_storage(length);
    std::vector<float> fraction_storage(2 * length);
    int* const corners = corner_storage.data();
    float *const down = fraction_storage.data(), *const right = down + length;
    const Quad* const quads = quads_.get();
    for (int y = rows.begin; y < rows.end; ++y) {
      for (int x = 0; x < length; x += kLanes) {
        Floats source_y, source_x;
        warp.sources<Lanes>(y, to_floats(lane_indices() + x), source_y, source_x);
        const Ints top = truncate(source_y + 1.0f), left = truncate(source_x + 1.0f);
        store(corners + x, top * pitch + left);
        store(down + x, source_y - to_floats(top - 1));
        store(right + x, source_x - to_floats(left - 1));
      }
      if (warp.sampling == Sampling::kBilinear) {
        store_row(output, y, buffer.get(), [&](int x) {
          const Quad *top = quads + corners[x], *bottom = top + pitch;
          return mix(mix(top[0], bottom[0], down[x]), mix(top[1], bottom[1], down[x]), right[x]);
        });
      } else {
        store_row(output, y, buffer.get(), [&](int x) { return quads[corners[x]]; });
      }
    }
  }

  const WarpJob& job_;
  const int threads_, pitch_;
  std::unique_ptr<Quad[]> quads_;
  int64_t loaded_ = -1;
};

}  // namespace

void rwarp(const WarpJob& job) {
  require_finite_fixations(job.fixations, job.count);
  share_images<ImageWarp>(job, job.output.pixels(), kPixelsPerThread);
}

void rwarp_adjoint(const WarpJob& job) {
  run_tasks(job.count, threads_for(job.count * job.output.pixels(), kPixelsPerThread), [&] {
    return [&](int64_t n) {
      const Warp warp = job.sampler(n);
      scatter_image(job, n, n, [&](int y, int x) { return warp.at(y, x); });
    };
  });
}

void rwarp_slopes(const WarpSlopeJob& job) {
  const Shape shape = job.input;
  const int threads = threads_for(job.count * shape.pixels(), kPixelsPerThread);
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
