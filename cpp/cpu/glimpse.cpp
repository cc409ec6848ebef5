#include "common/glimpse.h"

#include <vector>

#include "common/require.h"
#include "cpu/quads.h"
#include "cpu/scatter.h"
#include "cpu/threads.h"

namespace fov::FOV_ISA {
namespace {

constexpr int kPixelsPerThread = 1 << 14;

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

}  // namespace

void glimpse(const GlimpseJob& job) {
  require_valid_boxes(job);
  const Shape shape = job.output;
  const int threads = threads_for(job.count * shape.pixels(), kPixelsPerThread);
  for_each_band(job.count, shape.height, shape.width, threads, [&](int64_t n, Span rows) {
    const Glimpse glimpse = job.sampler(n);
    with_image(job.input, glimpse.image, [&](auto source) {
      const auto output = job.output.image<typename decltype(source)::Element>(n);
      resize_rows(glimpse, job.nearest, source, output, rows);
    });
  });
}

void glimpse_adjoint(const GlimpseJob& job) {
  require_valid_boxes(job);
  std::vector<std::vector<int64_t>> boxes_of(job.input_count);
  for (int64_t n = 0; n < job.count; ++n) boxes_of[job.indices.at(n)].push_back(n);
  run_tasks(job.input_count, threads_for(job.count * job.output.pixels(), kPixelsPerThread), [&] {
    return [&](int64_t source) {
      for (const int64_t n : boxes_of[source]) {
        const Glimpse glimpse = job.sampler(n);
        const std::vector<Coordinate> columns = column_coordinates(glimpse, job.output.width);
        scatter_image(job, n, source,
                      [&](int y, int x) { return Point{glimpse.rows.at(y), columns[x]}; });
      }
    };
  });
}

}  // namespace fov::FOV_ISA
