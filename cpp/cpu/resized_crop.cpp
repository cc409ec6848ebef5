// A lane is a column of the crop. It reads whole pixels of four bytes, and writes planes.
#include "common/resized_crop.h"

#include <algorithm>
#include <vector>

#include "cpu/simd.h"

namespace fov::FOV_ISA {
namespace {

// kLanes columns of the crop. Tap k of a lane is source pixel `first + offsets[lane] + k`.
struct ColumnGroup {
  Ints offsets;
  int first, taps;
  bool close;  // whether the offsets lie within two vectors
};

struct Columns {
  std::vector<ColumnGroup> groups;
  std::vector<Ints> weights;  // for each group, for each of its taps
  Span sources{INT32_MAX, 0};
  int reach = 0;  // The groups load no pixel from here on.

  explicit Columns(const CropAxis& axis) {
    for (int begin = 0; begin < axis.count; begin += kLanes) {
      ResizeTaps lanes[kLanes] = {};
      ColumnGroup group{{}, axis.source, 0, true};
      for (int lane = 0; lane < lesser(kLanes, axis.count - begin); ++lane) {
        const Span span = (lanes[lane] = axis.taps_of_kept(begin + lane)).span;
        if (span.empty()) continue;
        group.first = lesser(group.first, span.begin);
        group.taps = greater(group.taps, span.size());
        sources = {lesser(sources.begin, span.begin), greater(sources.end, span.end)};
      }
      weights.resize(weights.size() + group.taps);
      for (int lane = 0; lane < kLanes; ++lane) {
        const Span span = lanes[lane].span;
        if (span.empty()) continue;
        group.offsets[lane] = span.begin - group.first;
        group.close &= group.offsets[lane] < 2 * kLanes;
        reach = greater(reach, span.begin + group.taps + 2 * kLanes);
        for (int k = 0; k < span.size(); ++k) {
          weights.end()[k - group.taps][lane] = lanes[lane].weight(span.begin + k, axis.bits);
        }
      }
      groups.push_back(group);
    }
  }
};

FOV_INLINE Ints pick(const int32_t* pixels, const ColumnGroup& group) {
#ifndef __clang__
  if (kLanes > 4 && group.close) {
    return __builtin_shuffle(load<Ints>(pixels), load<Ints>(pixels + kLanes), group.offsets);
  }
#endif
  Ints picked;
  FOV_UNROLL
  for (int lane = 0; lane < kLanes; ++lane) picked[lane] = pixels[group.offsets[lane]];
  return picked;
}

// One row as red + 256 green + 65536 blue, whatever its layout. The top byte means nothing.
void read_row(const CropJob& job, int y, Span columns, int32_t* row) {
  const uint8_t* pixels = job.pixels + y * job.row_stride;
  const int64_t next = job.channel_stride;
  if (job.channels == 4 && job.pixel_stride == 4 && next == 1) {
    memcpy(row + columns.begin, pixels + 4 * int64_t{columns.begin}, 4 * int64_t{columns.size()});
    return;
  }
  for (int x = columns.begin; x < columns.end; ++x) {
    const uint8_t* pixel = pixels + x * job.pixel_stride;
    row[x] = pixel[0] | pixel[next] << 8 | pixel[2 * next] << 16;
  }
}

struct Sums {
  Ints colours[3] = {};

  FOV_INLINE void add(Ints pixels, Ints weights) {
    FOV_UNROLL
    for (int c = 0; c < 3; ++c) colours[c] += (pixels >> 8 * c & 255) * weights;
  }
};

void resize_row(const int32_t* row, const Columns& columns, int bits, Ints* resized) {
  const Ints* weights = columns.weights.data();
  for (const ColumnGroup& group : columns.groups) {
    Sums sums;
    for (int k = 0; k < group.taps; ++k) sums.add(pick(row + group.first + k, group), *weights++);
    *resized++ = round_to_level(sums.colours[0], bits) |
                 round_to_level(sums.colours[1], bits) << 8 |
                 round_to_level(sums.colours[2], bits) << 16;
  }
}

}  // namespace

void resized_crop(const CropJob& job) {
  const Columns columns(job.columns);
  const int width = job.columns.count, groups = columns.groups.size();
  const int64_t plane = int64_t{job.rows.count} * width;

  std::vector<ResizeTaps> rows(job.rows.count);
  int most_taps = 1;
  for (int y = 0; y < job.rows.count; ++y) {
    rows[y] = job.rows.taps_of_kept(y);
    most_taps = greater(most_taps, rows[y].span.size());
  }

  // A ring of the latest resized rows stays in the cache. `held` says which they are.
  const auto ring = allocate_vectors<Ints>(int64_t{most_taps} * groups);
  std::vector<int> held(most_taps, -1);
  std::vector<int32_t> row(columns.reach), weights(most_taps), levels(3 * groups * kLanes);
  std::vector<const Ints*> lines(most_taps);

  for (int y = 0; y < job.rows.count; ++y) {
    const Span span = rows[y].span;
    for (int source = span.begin; source < span.end; ++source) {
      Ints* line = &ring[int64_t{source % most_taps} * groups];
      if (std::exchange(held[source % most_taps], source) != source) {
        if (!columns.sources.empty()) read_row(job, source, columns.sources, row.data());
        resize_row(row.data(), columns, job.columns.bits, line);
      }
      lines[source - span.begin] = line;
      weights[source - span.begin] = rows[y].weight(source, job.rows.bits);
    }
    for (int group = 0; group < groups; ++group) {
      Sums sums;
      for (int k = 0; k < span.size(); ++k) sums.add(lines[k][group], Ints{} + weights[k]);
      FOV_UNROLL
      for (int c = 0; c < 3; ++c) {
        store(&levels[(c * groups + group) * kLanes],
              round_to_level(sums.colours[c], job.rows.bits));
      }
    }
    for (int c = 0; c < 3; ++c) {
      std::copy_n(&levels[c * groups * kLanes], width, job.output + c * plane + int64_t{y} * width);
    }
  }
}

}  // namespace fov::FOV_ISA
