// Resamples whole images at any points: R-Warp and affine views, and their adjoints.
#pragma once

#include <vector>

#include "cpu/framed_quads.h"
#include "cpu/threads.h"

namespace fov::FOV_ISA {

template <class Sampler>
FOV_INLINE void find_points(const Sampler sampler, int y, int width, const RowPoints points) {
  for (int x = 0; x < width; x += kLanes) {
    Floats source_y, source_x;
    sampler.template sources<Lanes>(y, to_floats(lane_indices() + x), source_y, source_x);
    points.set(x, source_y, source_x);
  }
}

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
    RowPointsStorage storage(output.width);
    const RowPoints points = storage.on(source_);
    const auto buffer = allocate_vectors<Quad>(round_up(output.width, kLanes));
    for (int y = rows.begin; y < rows.end; ++y) {
      find_points(sampler, y, output.width, points);
      if (sampler.interpolates()) {
        store_row(output, y, buffer.get(), [points](int x) { return points.interpolate(x); });
      } else {
        store_row(output, y, buffer.get(), [points](int x) { return points.nearest(x); });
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
        points_(job.output.width),
        row_(round_up(greater(job.input.width, job.output.width), kLanes)) {}

  void operator()(int64_t n) {
    sums_.clear();
    const auto sampler = job_.sampler(n);
    const RowPoints points = points_.on(sums_);
    for (int y = 0; y < job_.output.height; ++y) {
      find_points(sampler, y, job_.output.width, points);
      with_image(job_.output, n, [&](auto gradient) { load_row(gradient, y, row_.data()); });
      scatter_row(points, sampler.interpolates());
    }
    const Image<float> target = job_.input.template image<float>(n);
    for (int y = 0; y < target.height; ++y) {
      store_row(target, y, row_.data(), [row = sums_.row(y)](int x) { return row[x]; });
    }
  }

 private:
  void scatter_row(const RowPoints points, bool interpolates) const {
    for (int x = 0; x < job_.output.width; ++x) {
      if (interpolates) {
        points.scatter(x, row_[x]);
      } else {
        points.nearest(x) += row_[x];
      }
    }
  }

  const Job& job_;
  FramedQuads sums_;
  RowPointsStorage points_;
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
