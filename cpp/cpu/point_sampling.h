// Samples an image at any points, straight from its memory, with zeros outside it.
#pragma once

#include "common/resample.h"
#include "cpu/quads.h"
#include "cpu/threads.h"

namespace fov::FOV_ISA {

// The points that part of an output row reads, in pixel indices and within `in_frame`'s bounds.
struct RowPart {
  static constexpr int kLength = 256;

  int y, x, count;
  Floats rows[kLength / kLanes], columns[kLength / kLanes];
};

using SamplePart = void (*)(const Images& source, const Images& output, const RowPart& part);

// Without `interpolates`, points must be whole.
SamplePart choose_sampling(Dtype dtype, bool interpolates);

// sources_for(n)(y)(x, source_y, source_x) finds the points of kLanes pixels of output n. It comes
// in steps, so that each can prepare what the next ones share.
template <class SourcesFor>
void sample_images(const ResampleJob& job, bool interpolates, SourcesFor sources_for) {
  const Shape shape = job.output;
  const SamplePart sample = choose_sampling(job.input.dtype, interpolates);
  const int threads = threads_for(job.count * shape.pixels(), kResampledPerThread);
  for_each_band(job.count, shape.height, lesser(shape.width, RowPart::kLength), threads,
                [&](int64_t n, Span rows) {
                  const Images source = only_image(job.input, n),
                               output = only_image(job.output, n);
                  const auto sources_of = sources_for(n);
                  RowPart part;
                  // Going down before across keeps what a curved row reads in the cache for the
                  // next one.
                  for (part.x = 0; part.x < shape.width; part.x += RowPart::kLength) {
                    part.count = lesser(shape.width - part.x, RowPart::kLength);
                    for (part.y = rows.begin; part.y < rows.end; ++part.y) {
                      const auto sources = sources_of(part.y);
                      for (int i = 0, x = part.x, end = x + part.count; x < end; ++i, x += kLanes) {
                        sources(to_floats(lane_indices() + x), part.rows[i], part.columns[i]);
                      }
                      sample(source, output, part);
                    }
                  }
                });
}

}  // namespace fov::FOV_ISA
