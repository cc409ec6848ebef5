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

// The source columns that a glimpse reads.
struct Columns {
  Span read, inside;  // all of them, and those on the image
  // For each output column, up to a whole vector: its left neighbour from read.begin, and the
  // weight of the right one.
  std::vector<int> offsets;
  std::vector<float> fractions;

  Columns(const Glimpse& glimpse, int width, int source_width)
      : read{glimpse.columns.at(0).index, glimpse.columns.at(width - 1).index + 2},
        inside(read & Span{0, source_width}),
        offsets(round_up(width, kLanes)),
        fractions(offsets.size()) {
    for (int x = 0; x < width; ++x) {
      const Coordinate column = glimpse.columns.at(x);
      offsets[x] = column.index - read.begin;
      fractions[x] = column.fraction;
    }
  }
};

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

// For each lane, the float at `offsets[lane]` and the next one. A pair takes one load.
FOV_INLINE void load_neighbours(const float* row, const int* offsets, Floats& left, Floats& right) {
  // In this order, sorting the pairs stays within 128-bit lanes.
  Floats pairs[2];
  FOV_UNROLL
  for (int half = 0; half < 2; ++half) {
    pairs[half] = load_pairs([&](int i) { return row + offsets[i / 2 * 4 + half * 2 + i % 2]; });
  }
  constexpr auto kLeft = [](int i) { return i / 2 % 2 * kLanes + i / 4 * 4 + i % 2 * 2; };
  left = shuffle(pairs[0], pairs[1], kLeft);
  right = shuffle(pairs[0], pairs[1], [=](int i) { return kLeft(i) + 1; });
}

// The channels that go through a row of planes: three for the colours, then any alpha.
template <class Function>
FOV_INLINE void for_each_channel(Shape shape, Function function) {
  FOV_UNROLL
  for (int c = 0; c < 3; ++c) function(c);
  if (shape.has_alpha()) function(3);
}

// For each output row, mixes two source rows, and then neighbours in that mixture.
template <class T>
FOV_INLINE void resize_rows(const Glimpse glimpse, bool nearest, const Image<T> source,
                            const Image<T> output, Span rows) {
  const Columns columns(glimpse, output.width, source.width);
  const int64_t pitch = columns.read.size() + kLanes, first = columns.read.begin;
  std::vector<float> storage(4 * pitch);  // stays black outside the image
  float* const mixed = storage.data();
  const int* const offsets = columns.offsets.data();
  const float* const fractions = columns.fractions.data();

  for (int y = rows.begin; y < rows.end; ++y) {
    const Coordinate row = glimpse.rows.at(y);
    const Span read = Span{row.index, row.index + 1 + (row.fraction != 0)} & Span{0, source.height};
    if (read.empty()) {
      std::fill(storage.begin(), storage.end(), 0.0f);
    } else if (read.size() == 1) {
      const float weight = read.begin == row.index ? 1 - row.fraction : row.fraction;
      for_each_run(columns.inside, source.width, [&](int x, int count) FOV_ALWAYS {
        Floats only[4];
        load_channels(source, read.begin, x, count, only);
        for_each_channel(source, [&](int c) FOV_ALWAYS {
          store(mixed + (c * pitch + x - first), only[c] * weight);
        });
      });
    } else {
      for_each_run(columns.inside, source.width, [&](int x, int count) FOV_ALWAYS {
        Floats top[4], bottom[4];
        load_channels(source, row.index, x, count, top);
        load_channels(source, row.index + 1, x, count, bottom);
        for_each_channel(source, [&](int c) FOV_ALWAYS {
          store(mixed + (c * pitch + x - first), mix(top[c], bottom[c], row.fraction));
        });
      });
    }
    for_each_run({0, output.width}, output.width, [&](int x, int count) FOV_ALWAYS {
      Floats results[4] = {};
      for_each_channel(output, [&](int c) FOV_ALWAYS {
        Floats left, right;
        load_neighbours(mixed + c * pitch, offsets + x, left, right);
        results[c] = nearest ? left : mix(left, right, load<Floats>(fractions + x));
      });
      store_channels(output, y, x, count, results);
    });
  }
}

// The adjoint of resize_rows, which it adds to `sums`.
template <class T>
void spread_rows(const Glimpse& glimpse, Image<T> gradient, Image<float> sums) {
  const Columns columns(glimpse, gradient.width, sums.width);
  const Span read = columns.read, inside = columns.inside;
  std::vector<Quad> given(columns.offsets.size()), mixed(read.size() + kLanes),
      buffer(mixed.size());
  for (int y = 0; y < gradient.height && !inside.empty(); ++y) {
    load_row(gradient, y, given.data());
    std::fill(mixed.begin(), mixed.end(), Quad{});
    for (int x = 0; x < gradient.width; ++x) {
      spread(given[x], columns.fractions[x], &mixed[columns.offsets[x]]);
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
        with_known_layout(source, output, [&](auto from, auto to) FOV_ALWAYS {
          resize_rows(glimpse, job.nearest, from, to, rows);
        });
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
