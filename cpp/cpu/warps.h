// Resamples whole images at any points: R-Warp and affine views, and their adjoints.
#pragma once

#include <vector>

#include "cpu/framed_quads.h"
#include "cpu/point_sampling.h"

namespace fov::FOV_ISA {

template <class Sampler>
FOV_INLINE void find_points(const Sampler sampler, int y, int width, const RowPoints points) {
  for (int x = 0; x < width; x += kLanes) {
    Floats source_y, source_x;
    sampler.template sources<Lanes>(y, to_floats(lane_indices() + x), source_y, source_x);
    points.set(x, source_y, source_x);
  }
}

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
  sample_images(job, job.sampler(0).interpolates(), [&](int64_t n) {
    return [sampler = job.sampler(n)](int y) {
      return [sampler, y](Floats x, Floats& source_y, Floats& source_x)
                 FOV_ALWAYS { sampler.template sources<Lanes>(y, x, source_y, source_x); };
    };
  });
}

template <class Job>
void warp_gradients(const Job& job) {
  run_tasks(job.count, threads_for(job.count * job.output.pixels(), kResampledPerThread),
            [&] { return WarpAdjoint<Job>(job); });
}

}  // namespace fov::FOV_ISA
