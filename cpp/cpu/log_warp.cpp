#include "common/log_warp.h"

#include "common/require.h"
#include "cpu/mipmap.h"
#include "cpu/point_sampling.h"
#include "cpu/prefetcher.h"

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

// What a row of the output reads: a point on each of two levels, and where the finer one is level
// 0, three more on that.
class RowReads {
 public:
  static constexpr int kCount = 5, kCoarser = 4;  // the others are the finer level's corners

  struct Read {
    RowPoints points;
    float* factors;
    Span span;  // of the pixels that make it
  };

  RowReads(const LogWarpJob& job, const MipmapWindows& windows, int64_t n)
      : job_(job),
        windows_(windows),
        n_(n),
        length_(round_up(job.output.width, kLanes)),
        storage_(kCount * length_),
        factors_(kCount * length_) {}

  Read operator[](int i) {
    const Span row{0, job_.output.width};
    const bool whole = i == 0 || (i == kCoarser && job_.geometry.top > 0);
    const Span span = whole ? row : row & cornered_;
    return {storage_.on(windows_.quads(), i * length_), &factors_[i * length_], span};
  }

  // With `kSlopes`, the factors are those of the levels' slopes, and else those of their values.
  template <bool kSlopes = false>
  void find(int y) {
    const LogGeometry geometry = job_.geometry;
    const LogGeometry::Row row = geometry.row(y);
    const Read first = (*this)[0];
    const float centre_x = job_.fixations.at(n_, 0), centre_y = job_.fixations.at(n_, 1);
    const bool nearest = job_.nearest;
    cornered_ = {length_, 0};
    for (int x = 0; x < length_; x += kLanes) {
      auto reads = geometry.reads<Lanes>(row, to_floats(lane_indices() + x));
      const LevelBlend<Floats, Ints> blend(reads.area);
      const auto set = [&](int i, const MipmapWindows::LaneWindows& windows,
                           LogGeometry::Reads<Floats> offset, Floats weight) FOV_ALWAYS {
        const int place = i * length_ + x;
        const Ints outside =
            windows.locate(first.points, place, centre_y + offset.y, centre_x + offset.x, nearest);
        // A point off the frame stays black whichever way it moves.
        if (kSlopes) weight = outside ? Floats{} : weight * windows.scale;
        store(first.factors + place, weight);
      };
      if (geometry.top > 0) {
        const Ints coarser = lesser(blend.finer + 1, Ints{} + geometry.top);
        set(kCoarser, windows_.on(coarser), reads, blend.share);
      }
      const MipmapWindows::LaneWindows finer = windows_.on(blend.finer);
      // Level 0 is read in one span of the row, as steps grow with the eccentricity.
      const bool adjoins = cornered_.empty() || cornered_.end == x;
      if (geometry.top == 0 || !adjoins || lane_bits(blend.finer == 0) == 0) {
        set(0, finer, reads, 1.0f - blend.share);
        continue;
      }
      cornered_ = {lesser(cornered_.begin, x), x + kLanes};
      reads.spread = blend.finer == 0 ? reads.spread : Floats{};
      FOV_UNROLL
      for (int i = 0; i < kCoarser; ++i) {
        set(i, finer, reads.corner(i), (1.0f - blend.share) / 4);
      }
    }
  }

 private:
  const LogWarpJob& job_;
  const MipmapWindows& windows_;
  const int64_t n_;
  const int length_;
  RowPointsStorage storage_;
  std::vector<float> factors_;
  Span cornered_{0, 0};
};

template <class T>
void warp_rows(RowReads& reads, Image<T> output, Span rows, Prefetcher prefetcher) {
  const int length = round_up(output.width, kLanes);
  const auto buffer = allocate_vectors<Quad>(length);
  std::vector<Quad> storage(length);
  Quad* const sums = storage.data();
  for (int y = rows.begin; y < rows.end; ++y) {
    reads.find(y);
    const RowReads::Read finer = reads[0], coarser = reads[RowReads::kCoarser];
    const RowReads::Read corners[] = {reads[1], reads[2], reads[3]};
    const Span span = corners[0].span;
    for (int x = span.begin; x < span.end; ++x) {
      sums[x] = corners[0].points.interpolate(x) + corners[1].points.interpolate(x) +
                corners[2].points.interpolate(x);
    }
    store_row(output, y, buffer.get(), [=, &prefetcher](int x) FOV_ALWAYS {
      if (x % 2 == 0) prefetcher.step();
      return (finer.points.interpolate(x) + sums[x]) * finer.factors[x] +
             coarser.points.interpolate(x) * coarser.factors[x];
    });
    for (int x = span.begin; x < span.end; ++x) sums[x] = Quad{};
  }
}

void find_slopes(const LogWarpJob& job, RowReads& reads, int64_t n, Span rows) {
  const int width = job.output.width;
  const auto upstream = allocate_vectors<Quad>(round_up(width, kLanes));
  std::vector<Quad> along_x, along_y;
  const Image<float> terms = job.terms.image<float>(n);
  const auto total = [](Quad quad) { return quad[0] + quad[1] + quad[2] + quad[3]; };
  for (int y = rows.begin; y < rows.end; ++y) {
    reads.find</*kSlopes=*/true>(y);
    along_x.assign(width, Quad{}), along_y.assign(width, Quad{});
    for (int i = 0; i < RowReads::kCount; ++i) {
      const auto [points, factors, span] = reads[i];
      for (int x = span.begin; x < span.end; ++x) {
        const Quad *top = &points.nearest(x), *bottom = top + points.pitch;
        along_x[x] += factors[x] * mix(top[1] - top[0], bottom[1] - bottom[0], points.down[x]);
        along_y[x] += factors[x] * mix(bottom[0] - top[0], bottom[1] - top[1], points.right[x]);
      }
    }
    with_image(job.output, n, [&](auto gradient) { load_row(gradient, y, upstream.get()); });
    for (int x = 0; x < width; ++x) {
      terms.at(0, y, x) = total(along_x[x] * upstream[x]);
      terms.at(1, y, x) = total(along_y[x] * upstream[x]);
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
    Prefetcher prefetcher;
    // While the quads are read the memory is idle, so a thread that takes every image fetches the
    // next.
    const bool takes_all = threads_ == 1 && std::exchange(last_image_, n) == n - 1;
    if (takes_all && n + 1 < job_.count && job_.input.pixels() <= kMostPrefetched) {
      prefetcher.aim_at_rows(job_.input, n + 1, {0, job_.input.height});
    }
    for_each_band(1, job_.output.height, job_.output.width, threads_, [&](int64_t, Span rows) {
      RowReads reads(job_, windows_, n);
      if constexpr (kSlopes) {
        find_slopes(job_, reads, n, rows);
      } else {
        with_image(job_.output, n,
                   [&](auto output) { warp_rows(reads, output, rows, prefetcher); });
      }
    });
  }

 private:
  static constexpr int kMostPrefetched = 1 << 18;  // pixels; more would be evicted before their use

  const LogWarpJob& job_;
  const int threads_;
  MipmapWindows windows_;
  int64_t last_image_ = -1;
};

// One thread scatters each image, so the order of the sums is fixed.
class Scatterer {
 public:
  Scatterer(const LogWarpJob& job, int threads)
      : job_(job), windows_(windows_for(job, threads)), row_(round_up(job.output.width, kLanes)) {}

  void operator()(int64_t n) {
    windows_.clear(job_.fixations.at(n, 0), job_.fixations.at(n, 1));
    RowReads reads(job_, windows_, n);
    const Quad* const row = row_.data();
    for (int y = 0; y < job_.output.height; ++y) {
      reads.find(y);
      with_image(job_.output, n, [&](auto gradient) { load_row(gradient, y, row_.data()); });
      for (int i = 0; i < RowReads::kCount; ++i) {
        const auto [points, factors, span] = reads[i];
        for (int x = span.begin; x < span.end; ++x) points.scatter(x, row[x] * factors[x]);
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
