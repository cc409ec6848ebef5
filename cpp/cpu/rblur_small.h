// R-Blur of images of about 32×32, where strips would cost more than their blur. A lane is a column
// throughout, and a pass along a row shifts vectors. The radius and the pitch are constants.
#pragma once

#include <array>

#include "cpu/line_blurs.h"
#include "cpu/noise.h"
#include "cpu/prefetcher.h"

namespace fov::FOV_ISA {

class SmallImageBlur {
 public:
  static bool suits(const RBlurJob& job) {
    const int height = job.input.height, width = job.input.width;
    return job.retina.radius == kRadius && lesser(height, width) > kRadius &&
           greater(height, width) <= kMostSide;
  }

  explicit SmallImageBlur(const RBlurJob& job)
      : job_(job),
        shape_{job.input.colours(), job.input.height, job.input.width},
        // Zeros, since blocks read past what was written, and stale bits could be slow denormals.
        scratch_(std::make_unique<Floats[]>((kPlanes + 2) * kPlaneSize / kLanes)),
        blurs_(job) {}

  void operator()(int64_t n) {
    const Span all{0, shape_.height};
    with_image(job_.input, n, [&](auto input) { read(input, n); });
    const Gaze gaze = job_.gaze(n);
    const Wedge rows = gaze.wedge(true, shape_), columns = gaze.wedge(false, shape_);
    tabulate(rows.lines, gaze.viewing_distance, row_taps_);
    tabulate(columns.lines, gaze.viewing_distance, column_taps_);
    for (int index = 0; index < kPlanes; ++index) {
      if (index == 0) prefetcher_.aim_at_rows(job_.output, n, all);
      if (index == 2 && n + 1 < job_.count) prefetcher_.aim_at_rows(job_.input, n + 1, all);
      if (uses_plane(job_, index)) blur(plane(index), pathway_of(index), rows, columns);
    }
    with_image(job_.output, n, [&](auto output) { write(output); });
    copy_alpha(job_.input, job_.output, n, all);
  }

 private:
  static constexpr int kRadius = 4, kMostSide = 40;
  static constexpr int kRows = 4;  // that a pass sums at once
  static constexpr int kPitch = kMostSide + 2 * kRadius;
  static constexpr int kPlaneSize = kPitch * (kMostSide + 2 * kRadius + 2);

  // The taps and the shares of one pathway, by line.
  struct alignas(Floats) Taps {
    float at[kRadius + 1][kPitch], shares[kPitch];
  };

  // Its first pixel. It has margins on every side.
  float* plane(int index) const {
    return reinterpret_cast<float*>(scratch_.get()) + index * kPlaneSize + (kRadius + 1) * kPitch;
  }

  Image<float> colours() const { return {{shape_, kPlaneSize, kPitch, 1}, plane(0)}; }

  template <class T>
  void read(Image<T> input, int64_t n) const {
    const Span all{0, shape_.height};
    if (job_.noise.deviation != 0) {
      write_noisy(input, job_.noise, n, all, colours());
    } else {
      map_colours(input, colours(), all, [](int, int, Floats(&)[3]) {});
    }
    if (!job_.desaturate) return;
    const float *red = plane(0), *green = red + kPlaneSize, *blue = green + kPlaneSize;
    const float share = 1.0f / shape_.channels;
    float* const mean = plane(kMeanPlane);
    for (int i = 0, end = shape_.height * kPitch; i < end; i += kLanes) {
      const Floats sum = load_floats(red + i) + load_floats(green + i) + load_floats(blue + i);
      store(mean + i, sum * share);
    }
  }

  template <class T>
  void write(Image<T> output) const {
    const auto add_grey = [grey = plane(kMeanPlane)](int y, int x, Floats(&pixels)[3]) {
      for (Floats& colour : pixels) colour += load_floats(grey + y * kPitch + x);
    };
    map_colours(colours(), output, {0, shape_.height}, add_grey);
  }

  void tabulate(const Axis& lines, int viewing_distance, Taps (&taps)[kPathways]) {
    blurs_.find(lines, viewing_distance);
    for (const int pathway : {kColour, kGrey}) {
      for (int first = 0; first < lines.size; first += kLanes) {
        const LaneBlurs blurs(&blurs_[pathway][first]);
        Floats lanes[kRadius + 1];
        blurs.tabulate(kRadius, lanes);
        for (int k = 0; k <= kRadius; ++k) store(&taps[pathway].at[k][first], lanes[k]);
        store(&taps[pathway].shares[first], blurs.shares);
      }
    }
  }

  // Replaces a plane with its share of the result.
  __attribute__((noinline)) void blur(float* const values, int pathway, const Wedge rows,
                                      const Wedge columns) {
    float *const across_rows = plane(kPlanes), *const across_columns = plane(kPlanes + 1);
    const Taps &by_row = row_taps_[pathway], &by_column = column_taps_[pathway];
    const auto of_row = [&](int64_t y, int k) { return by_row.at[k][y]; };
    const auto into = [](float* target) {
      return [target](int64_t y, Floats sums) { store(target + y * kPitch, sums); };
    };
    reflect_top_and_bottom(values);
    reflect_sides(values);
    for (int x = 0; x < shape_.width; x += kLanes) {
      const auto of_columns = [&](int64_t, int k) { return load_floats(&by_column.at[k][x]); };
      for (const Span span : lines_near(rows, x, kRadius)) {
        pass<true>(values + x, span, of_row, into(across_rows + x));
      }
      pass<false>(values + x, columns.span(strip_at(x), kRadius), of_columns,
                  into(across_columns + x));
    }
    reflect_sides(across_rows);
    reflect_top_and_bottom(across_columns);
    for (int x = 0; x < shape_.width; x += kLanes) {
      const auto of_columns = [&](int64_t, int k) { return load_floats(&by_column.at[k][x]); };
      const Floats shares = load_floats(&by_column.shares[x]);
      // This spills over the diagonals, where the rows overwrite it.
      pass<true>(across_columns + x, columns.span(strip_at(x)), of_columns,
                 [&](int64_t y, Floats sums) { store(values + y * kPitch + x, sums * shares); });
      const Ints xs = lane_indices() + x;
      const Ints distances = greater(xs - rows.positions.high, rows.positions.low - xs);
      for (const Span span : lines_near(rows, x, 0)) {
        pass<false>(across_rows + x, span, of_row, [&](int64_t y, Floats sums) {
          float* const target = values + y * kPitch + x;
          const Floats others = load_floats(target);
          store(target, distances <= rows.extent(y) ? sums * by_row.shares[y] : others);
        });
      }
    }
  }

  Span strip_at(int x) const { return {x, lesser(x + kLanes, shape_.width)}; }

  // The rows, above the fixation and below it, whose wedge comes within `margin` of a strip.
  FOV_INLINE std::array<Span, 2> lines_near(const Wedge& rows, int x, int margin) const {
    const Span gap = rows.lines_short_of(strip_at(x), margin) & rows.lines.all();
    if (gap.size() < kRows) return {rows.lines.all(), Span{0, 0}};
    return {Span{0, gap.begin}, Span{gap.end, shape_.height}};
  }

  // The vector that lies kOffset rows or columns from `centre`.
  template <bool kDown, int kOffset>
  static FOV_INLINE Floats neighbour(const float* centre) {
    if constexpr (kDown) return load_floats(centre + kOffset * kPitch);
    if constexpr (kLanes == 4) return load_floats(centre + kOffset);
    // A wider load, once shifted, would often straddle two cache lines.
    const float* first = kOffset < 0 ? centre - kLanes : centre;
    return shuffle(load_floats(first), load_floats(first + kLanes),
                   [](int i) { return i + (kOffset + kLanes) % kLanes; });
  }

  template <bool kDown, int kLast = kRadius, class Tap>
  static FOV_INLINE Floats convolve(const float* centre, Tap tap) {
    if constexpr (kLast == 0) {
      return tap(0) * load_floats(centre);
    } else {
      const Floats pair = neighbour<kDown, -kLast>(centre) + neighbour<kDown, kLast>(centre);
      return convolve<kDown, kLast - 1>(centre, tap) + tap(kLast) * pair;
    }
  }

  // Calls use(y, sums) on whole blocks that cover `rows` of a strip. Row y has the taps tap(y, k).
  template <bool kDown, class Tap, class Use>
  FOV_INLINE void pass(const float* source, Span rows, Tap tap, Use use) {
    if (rows.empty()) return;
    for (int64_t top = rows.begin / kRows * kRows; top < rows.end; top += kRows) {
      if (kDown) prefetcher_.step();
      Floats sums[kRows];
      FOV_UNROLL
      for (int i = 0; i < kRows; ++i) {
        const int64_t y = top + i;
        sums[i] = convolve<kDown>(source + y * kPitch, [&](int k) { return tap(y, k); });
      }
      FOV_UNROLL
      for (int i = 0; i < kRows; ++i) use(top + i, sums[i]);
    }
  }

  FOV_INLINE void reflect_top_and_bottom(float* top) const {
    float* const bottom = top + (shape_.height - 1) * kPitch;
    for (int x = 0, width = shape_.width; x < width; x += kLanes) {
      for (int k = 1; k <= kRadius; ++k) {
        store(top + x - k * kPitch, load_floats(top + x + k * kPitch));
        store(bottom + x + k * kPitch, load_floats(bottom + x - k * kPitch));
      }
    }
  }

  FOV_INLINE void reflect_sides(float* row) const {
    typedef float Margin __attribute__((vector_size(kRadius * sizeof(float))));
    const auto reversed = [](const float* source) {
      const Margin values = load<Margin>(source);
      return Margin{values[3], values[2], values[1], values[0]};
    };
    const int width = shape_.width;
    for (float* const end = row + shape_.height * kPitch; row < end; row += kPitch) {
      store(row - kRadius, reversed(row + 1));
      store(row + width, reversed(row + width - 1 - kRadius));
    }
  }

  const RBlurJob& job_;
  const Shape shape_;  // without alpha
  std::unique_ptr<Floats[]> scratch_;
  LineBlurs blurs_;
  Taps row_taps_[kPathways] = {}, column_taps_[kPathways] = {};
  Prefetcher prefetcher_;
};

}  // namespace fov::FOV_ISA
