#include "common/log_warp.h"

#include "common/require.h"
#include "cpu/mipmap.h"
#include "cpu/point_sampling.h"

namespace fov::FOV_ISA {
namespace {

MipmapWindows windows_for(const LogWarpJob& job, int threads) {
  const LogGeometry& geometry = job.geometry;
  std::vector<float> reaches(geometry.top + 1, geometry.reach(job.output));
  for (int level = 0; level < geometry.top; ++level) {
    // A level's weight ends at the next one's area.
    reaches[level] = clamped(geometry.eccentricity_of(4 << 2 * level), 0.0f, reaches[level]);
  }
  return {job.input, reaches, threads};
}

// Without a mipmap, there is nothing to prepare.
void sample_plainly(const LogWarpJob& job) {
  sample_images(job, !job.nearest, [&](int64_t n) {
    const float centre_x = job.fixations.at(n, 0), centre_y = job.fixations.at(n, 1);
    return [=, &job](int y) {
      const LogGeometry geometry = job.geometry;
      const auto place = [nearest = job.nearest](Floats coordinate, int size) FOV_ALWAYS {
        const Floats index = level_index(coordinate, broadcast(1));
        return in_frame(nearest ? round_to_whole(index) : index, size);
      };
      return [=, row = geometry.row(y), shape = Shape(job.input)](Floats x, Floats& source_y,
                                                                  Floats& source_x) FOV_ALWAYS {
        const auto reads = geometry.reads<Lanes>(row, x);
        source_y = place(centre_y + reads.y, shape.height);
        source_x = place(centre_x + reads.x, shape.width);
      };
    };
  });
}

// What a row of the output reads: a point on each of two levels.
class RowReads {
 public:
  RowReads(const LogWarpJob& job, const MipmapWindows& windows, int64_t n)
      : job_(job),
        windows_(windows),
        x_(job.fixations.at(n, 0)),
        y_(job.fixations.at(n, 1)),
        length_(round_up(job.output.width, kLanes)),
        storage_{RowPointsStorage(length_), RowPointsStorage(length_)},
        factors_(2 * length_),
        points{storage_[0].on(windows.quads()), storage_[1].on(windows.quads())},
        factors{factors_.data(), factors_.data() + length_} {}

  // With `kSlopes`, the factors are those of the levels' slopes, and else those of their values.
  template <bool kSlopes = false>
  void find(int y) const {
    const LogGeometry geometry = job_.geometry;
    const LogGeometry::Row row = geometry.row(y);
    const RowPoints finer = points[0], coarser = points[1];
    for (int x = 0; x < length_; x += kLanes) {
      const auto reads = geometry.reads<Lanes>(row, to_floats(lane_indices() + x));
      const LevelBlend<Floats, Ints> blend(reads.area);
      const auto set = [&](const RowPoints& on, float* target, Ints level,
                           Floats weight) FOV_ALWAYS {
        const Ints outside =
            windows_.locate(on, x, level, y_ + reads.y, x_ + reads.x, job_.nearest);
        // A point off the frame stays black whichever way it moves.
        if (kSlopes) weight = outside ? Floats{} : weight * level_scale<Floats>(level);
        store(target + x, weight);
      };
      set(finer, factors[0], blend.finer, 1.0f - blend.share);
      if (geometry.top == 0) continue;
      set(coarser, factors[1], lesser(blend.finer + 1, Ints{} + geometry.top), blend.share);
    }
  }

  int levels() const { return job_.geometry.top == 0 ? 1 : 2; }

 private:
  const LogWarpJob& job_;
  const MipmapWindows& windows_;
  const float x_, y_;
  const int length_;
  RowPointsStorage storage_[2];
  std::vector<float> factors_;

 public:
  const RowPoints points[2];
  float* const factors[2];
};

template <class T>
void warp_rows(const RowReads& reads, Image<T> output, Span rows) {
  const auto buffer = allocate_vectors<Quad>(round_up(output.width, kLanes));
  const RowPoints finer = reads.points[0], coarser = reads.points[1];
  const float* const shares = reads.factors[1];
  for (int y = rows.begin; y < rows.end; ++y) {
    reads.find(y);
    store_row(output, y, buffer.get(),
              [=](int x) { return mix(finer.interpolate(x), coarser.interpolate(x), shares[x]); });
  }
}

void find_slopes(const LogWarpJob& job, const RowReads& reads, int64_t n, Span rows) {
  const auto upstream = allocate_vectors<Quad>(round_up(job.output.width, kLanes));
  const Image<float> terms = job.terms.image<float>(n);
  const auto total = [](Quad quad) { return quad[0] + quad[1] + quad[2] + quad[3]; };
  for (int y = rows.begin; y < rows.end; ++y) {
    reads.find</*kSlopes=*/true>(y);
    with_image(job.output, n, [&](auto gradient) { load_row(gradient, y, upstream.get()); });
    for (int x = 0; x < terms.width; ++x) {
      Quad along_x = {}, along_y = {};
      for (int i = 0; i < reads.levels(); ++i) {
        const RowPoints& points = reads.points[i];
        const Quad *top = &points.nearest(x), *bottom = top + points.pitch;
        along_x +=
            reads.factors[i][x] * mix(top[1] - top[0], bottom[1] - bottom[0], points.down[x]);
        along_y +=
            reads.factors[i][x] * mix(bottom[0] - top[0], bottom[1] - top[1], points.right[x]);
      }
      terms.at(0, y, x) = total(along_x * upstream[x]);
      terms.at(1, y, x) = total(along_y * upstream[x]);
    }
  }
}

template <bool kSlopes>
class Gatherer {
 public:
  Gatherer(const LogWarpJob& job, int threads)
      : job_(job), threads_(threads), windows_(windows_for(job, threads)) {}

  void operator()(int64_t n) {
    windows_.load({job_.input, n}, job_.fixations.at(n, 0), job_.fixations.at(n, 1));
    for_each_band(1, job_.output.height, job_.output.width, threads_, [&](int64_t, Span rows) {
      const RowReads reads(job_, windows_, n);
      if constexpr (kSlopes) {
        find_slopes(job_, reads, n, rows);
      } else {
        with_image(job_.output, n, [&](auto output) { warp_rows(reads, output, rows); });
      }
    });
  }

 private:
  const LogWarpJob& job_;
  const int threads_;
  MipmapWindows windows_;
};

// One thread scatters each image, so the order of the sums is fixed.
class Scatterer {
 public:
  Scatterer(const LogWarpJob& job, int threads)
      : job_(job), windows_(windows_for(job, threads)), row_(round_up(job.output.width, kLanes)) {}

  void operator()(int64_t n) {
    windows_.clear(job_.fixations.at(n, 0), job_.fixations.at(n, 1));
    const RowReads reads(job_, windows_, n);
    const Quad* const row = row_.data();
    for (int y = 0; y < job_.output.height; ++y) {
      reads.find(y);
      with_image(job_.output, n, [&](auto gradient) { load_row(gradient, y, row_.data()); });
      for (int i = 0; i < reads.levels(); ++i) {
        const RowPoints points = reads.points[i];
        const float* const weights = reads.factors[i];
        for (int x = 0, width = job_.output.width; x < width; ++x) {
          points.scatter(x, row[x] * weights[x]);
        }
      }
    }
    windows_.unload({job_.input, n});
  }

 private:
  const LogWarpJob& job_;
  MipmapWindows windows_;
  std::vector<Quad> row_;
};

template <class Worker>
void run(const LogWarpJob& job) {
  share_images<Worker>(job, job.output.pixels() + job.input.pixels() / 4, kResampledPerThread);
}

}  // namespace

void log_warp(const LogWarpJob& job) {
  require_finite_fixations(job.fixations, job.count);
  job.geometry.top == 0 ? sample_plainly(job) : run<Gatherer<false>>(job);
}

void log_warp_adjoint(const LogWarpJob& job) { run<Scatterer>(job); }
void log_warp_slopes(const LogWarpJob& job) { run<Gatherer<true>>(job); }

}  // namespace fov::FOV_ISA
