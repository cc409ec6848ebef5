// Resamples whole images at any points: R-Warp and affine views, and their adjoints.
#pragma once

#include <algorithm>
#include <vector>

#include "common/resample.h"
#include "cpu/quads.h"
#include "cpu/threads.h"

namespace fov::FOV_ISA {

// An image of quads inside a black frame, which spares the sampling any test.
class FramedQuads {
 public:
  explicit FramedQuads(Shape shape)
      : pitch_(round_up(shape.width, kLanes) + kFrame),
        count_(int64_t{pitch_} * (shape.height + kFrame)),
        quads_(allocate_vectors<Quad>(count_)) {
    for (int y = -1; y <= shape.height + 1; ++y) {
      row(y)[-1] = Quad{};
      const bool inside = Span{0, shape.height}.contains(y);
      std::fill(row(y) + (inside ? shape.width : 0), row(y) + pitch_ - 1, Quad{});
    }
  }

  int pitch() const { return pitch_; }
  Quad* row(int y) const { return quads_.get() + int64_t{y + 1} * pitch_ + 1; }
  void clear() const { std::fill_n(quads_.get(), count_, Quad{}); }

 private:
  static constexpr int kFrame = 3;  // one pixel before, and two after

  int pitch_;
  int64_t count_;
  std::unique_ptr<Quad[]> quads_;
};

// The points that one row of the output reads.
struct RowSources {
  std::vector<int> corners;  // the top-left of the four pixels, from pixel (0, 0) of FramedQuads
  std::vector<float> down, right;

  explicit RowSources(int width)
      : corners(round_up(width, kLanes)), down(corners.size()), right(corners.size()) {}

  template <class Sampler>
  FOV_INLINE void find(const Sampler sampler, int y, int pitch) {
    int* const first_corner = corners.data();
    float *const first_down = down.data(), *const first_right = right.data();
    for (int x = 0, length = corners.size(); x < length; x += kLanes) {
      Floats source_y, source_x;
      sampler.template sources<Lanes>(y, to_floats(lane_indices() + x), source_y, source_x);
      const Ints top = truncate(source_y + 1.0f) - 1, left = truncate(source_x + 1.0f) - 1;
      store(first_corner + x, top * pitch + left);
      store(first_down + x, source_y - to_floats(top));
      store(first_right + x, source_x - to_floats(left));
    }
  }
};

template <class Job>
class ImageWarp {
 public:
  ImageWarp(const Job& job, int threads) : job_(job), threads_(threads), source_(job.input) {}

  void operator()(int64_t n) {
    // The views of one image share its copy.
    if (const int64_t offset = job_.input.batch.offset(n); offset != loaded_) {
      for_each_band(1, job_.input.height, job_.input.width, threads_, [&](int64_t, Span rows) {
        with_image(job_.input, n, [&](auto image) {
          for (int y = rows.begin; y < rows.end; ++y) load_row(image, y, source_.row(y));
        });
      });
      loaded_ = offset;
    }
    for_each_band(1, job_.output.height, job_.output.width, threads_, [&](int64_t, Span rows) {
      with_image(job_.output, n, [&](auto image) { warp_rows(n, image, rows); });
    });
  }

 private:
  template <class T>
  void warp_rows(int64_t n, Image<T> output, Span rows) const {
    const auto sampler = job_.sampler(n);
    RowSources sources(output.width);
    const auto buffer = allocate_vectors<Quad>(sources.corners.size());
    const int *const corners = sources.corners.data(), pitch = source_.pitch();
    const float *const down = sources.down.data(), *const right = sources.right.data();
    const Quad* const quads = source_.row(0);
    for (int y = rows.begin; y < rows.end; ++y) {
      sources.find(sampler, y, pitch);
      if (sampler.interpolates()) {
        store_row(output, y, buffer.get(), [&](int x) {
          const Quad *top = quads + corners[x], *bottom = top + pitch;
          return mix(mix(top[0], bottom[0], down[x]), mix(top[1], bottom[1], down[x]), right[x]);
        });
      } else {
        store_row(output, y, buffer.get(), [&](int x) { return quads[corners[x]]; });
      }
    }
  }

  const Job& job_;
  const int threads_;
  FramedQuads source_;
  int64_t loaded_ = -1;
};

// With one thread for each image, the order of the sums is fixed.
template <class Job>
class WarpAdjoint {
 public:
  explicit WarpAdjoint(const Job& job)
      : job_(job),
        sums_(job.input),
        sources_(job.output.width),
        row_(round_up(greater(job.input.width, job.output.width), kLanes)) {}

  void operator()(int64_t n) {
    sums_.clear();
    const auto sampler = job_.sampler(n);
    for (int y = 0; y < job_.output.height; ++y) {
      sources_.find(sampler, y, sums_.pitch());
      with_image(job_.output, n, [&](auto gradient) { load_row(gradient, y, row_.data()); });
      scatter_row(sampler.interpolates());
    }
    const Image<float> target = job_.input.template image<float>(n);
    for (int y = 0; y < target.height; ++y) {
      store_row(target, y, row_.data(), [row = sums_.row(y)](int x) { return row[x]; });
    }
  }

 private:
  void scatter_row(bool interpolates) const {
    Quad* const quads = sums_.row(0);
    for (int x = 0, pitch = sums_.pitch(); x < job_.output.width; ++x) {
      Quad* const top = quads + sources_.corners[x];
      if (!interpolates) {
        *top += row_[x];
        continue;
      }
      const Quad lower = row_[x] * sources_.down[x], upper = row_[x] - lower;
      spread(upper, sources_.right[x], top);
      spread(lower, sources_.right[x], top + pitch);
    }
  }

  const Job& job_;
  FramedQuads sums_;
  RowSources sources_;
  std::vector<Quad> row_;
};

template <class Job>
void warp_images(const Job& job) {
  share_images<ImageWarp<Job>>(job, job.output.pixels(), kResampledPerThread);
}

template <class Job>
void warp_gradients(const Job& job) {
  run_tasks(job.count, threads_for(job.count * job.output.pixels(), kResampledPerThread),
            [&] { return WarpAdjoint<Job>(job); });
}

}  // namespace fov::FOV_ISA
