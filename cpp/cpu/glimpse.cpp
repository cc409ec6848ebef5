#include "common/glimpse.h"

#include <algorithm>
#include <vector>

#include "common/require.h"
#include "cpu/blocks.h"
#include "cpu/quads.h"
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

// Beyond `width`, the last coordinate repeats.
std::vector<Coordinate> column_coordinates(const Glimpse& glimpse, int width) {
  std::vector<Coordinate> columns(round_up(width, kLanes));
  for (size_t x = 0; x < columns.size(); ++x) {
    columns[x] = glimpse.columns.at(lesser<int>(x, width - 1));
  }
  return columns;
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

// For each output row, mixes two source rows into quads, and then mixes pairs of those.
template <class T>
void resize_rows(const Glimpse& glimpse, bool nearest, Image<T> source, Image<T> output,
                 Span rows) {
  const std::vector<Coordinate> coordinates = column_coordinates(glimpse, output.width);
  const Span read{coordinates.front().index, coordinates.back().index + 2};
  const Span inside = read & Span{0, source.width};
  std::vector<Quad> mixed(read.size() + kLanes);  // stays black outside the image
  const auto buffer = allocate_vectors<Quad>(coordinates.size());
  const Coordinate* const columns = coordinates.data();
  Quad* const quads = mixed.data();

  for (int y = rows.begin; y < rows.end; ++y) {
    const Coordinate row = glimpse.rows.at(y);
    const bool has_top = Span{0, source.height}.contains(row.index);
    const bool has_bottom = Span{0, source.height}.contains(row.index + 1) && row.fraction != 0;
    for (int x = inside.begin; x < inside.end; x += kLanes) {
      const int count = lesser(source.width - x, kLanes);
      Floats top[4] = {}, bottom[4] = {};
      if (has_top) load_channels(source, row.index, x, count, top);
      if (has_bottom) load_channels(source, row.index + 1, x, count, bottom);
      if (row.fraction != 0) {
        FOV_UNROLL
        for (int c = 0; c < 4; ++c) top[c] = mix(top[c], bottom[c], row.fraction);
      }
      store_quads(quads + (x - read.begin), top);
    }
    if (nearest) {
      store_row(output, y, buffer.get(),
                [&](int x) { return quads[columns[x].index - read.begin]; });
    } else {
      store_row(output, y, buffer.get(), [&](int x) {
        const Quad* left = quads + (columns[x].index - read.begin);
        return mix(left[0], left[1], columns[x].fraction);
      });
    }
  }
}

// The adjoint of resize_rows, which it adds to `sums`.
template <class T>
void spread_rows(const Glimpse& glimpse, Image<T> gradient, Image<float> sums) {
  const std::vector<Coordinate> columns = column_coordinates(glimpse, gradient.width);
  const Span read{columns.front().index, columns.back().index + 2};
  const Span inside = read & Span{0, sums.width};
  std::vector<Quad> given(columns.size()), mixed(read.size() + kLanes), buffer(mixed.size());
  for (int y = 0; y < gradient.height && !inside.empty(); ++y) {
    load_row(gradient, y, given.data());
    std::fill(mixed.begin(), mixed.end(), Quad{});
    for (int x = 0; x < gradient.width; ++x) {
      spread(given[x], columns[x].fraction, &mixed[columns[x].index - read.begin]);
    }
    const Coordinate row = glimpse.rows.at(y);
    const auto add = [&](int offset, int, const Floats(&channels)[4]) {
      const int x = inside.begin + offset, count = lesser(sums.width - x, kLanes);
      for (const int down : {0, 1}) {
        const float weight = down ? row.fraction : 1 - row.fraction;
        if (weight == 0 || !Span{0, sums.height}.contains(row.index + down)) continue;
        Floats totals[4];
        load_channels(sums, row.index + down, x, count, totals);
        FOV_UNROLL
        for (int c = 0; c < 4; ++c) totals[c] += weight * channels[c];
        store_channels(sums, row.index + down, x, count, totals);
      }
    };
    const Quad* const first = &mixed[inside.begin - read.begin];
    unpack_quads(inside.size(), buffer.data(), [first](int x) { return first[x]; }, add);
  }
}

}  // namespace

void glimpse(const GlimpseJob& job) {
  require_valid_boxes(job);
  const Shape shape = job.output;
  const int threads = threads_for(job.count * shape.pixels(), kResampledPerThread);
  for_each_band(job.count, shape.height, shape.width, threads, [&](int64_t n, Span rows) {
    const Glimpse glimpse = job.sampler(n);
    with_image(job.input, glimpse.image, [&](auto source) {
      const auto output = job.output.image<typename decltype(source)::Element>(n);
      if (glimpse.rows.only_shifts() && glimpse.columns.only_shifts()) {
        crop_rows(glimpse, source, output, rows);
      } else {
        resize_rows(glimpse, job.nearest, source, output, rows);
      }
    });
  });
}

void glimpse_adjoint(const GlimpseJob& job) {
  require_valid_boxes(job);
  std::vector<std::vector<int64_t>> boxes_of(job.input_count);
  for (int64_t n = 0; n < job.count; ++n) boxes_of[job.indices.at(n)].push_back(n);
  // With one thread for each source image, the order of the sums is fixed.
  run_tasks(job.input_count, threads_for(job.count * job.output.pixels(), kResampledPerThread),
            [&] {
              return [&](int64_t source) {
                for (const int64_t n : boxes_of[source]) {
                  with_image(job.output, n, [&](auto gradient) {
                    spread_rows(job.sampler(n), gradient, job.input.image<float>(source));
                  });
                }
              };
            });
}

}  // namespace fov::FOV_ISA
