// The sigma map of Foveate, and its slopes.
#include "common/foveation.h"

#include "common/require.h"
#include "cpu/pixels.h"
#include "cpu/threads.h"

namespace fov::FOV_ISA {
namespace {

// Pixels that share a search of the profile.
constexpr int kRows = 16;

template <bool kSlopes>
void write_tile(const FoveationJob& job, int64_t n, Span rows, Span columns) {
  Image<float> output = job.output.image<float>(n);
  output.channels = kSlopes ? 3 : 1;
  const Floats x = to_floats(lane_indices()) + (columns.begin + 0.5f);
  const float strength = job.strength.at(n);
  Floats least[kRows], scales[kRows];
  Sloped<Floats> angles[kRows];
  for (int index = 0; index < job.fixations.height; ++index) {
    const Sight sight(job, n, index);
    // In a loop of their own, the roots and quotients of several rows overlap.
    for (int i = 0; i < rows.size(); ++i) {
      const float y = rows.begin + i + 0.5f;
      if (index == 0) scales[i] = sight.scale<Lanes>(x, y);
      const Sloped<Floats> angle = sight.eccentricity<Lanes>(x, y);
      angles[i].value = angle.value;
      if (kSlopes) angles[i].by_x = angle.by_x, angles[i].by_y = angle.by_y;
    }
    const Span gaps = sight.gaps_of(rows, columns);
    for (int i = 0; i < rows.size(); ++i) {
      const int y = rows.begin + i;
      const Sloped<Floats> sigma = sight.sigma<Lanes>(x, y + 0.5f, angles[i], scales[i], gaps);
      least[i] = index == 0 ? sigma.value : lesser(least[i], sigma.value);
      if (index + 1 < job.fixations.height) continue;
      const Floats merged = least[i] * strength;
      if (kSlopes) {
        store_pixels(output, y, columns.begin, columns.size(),
                     {merged, sigma.by_x * strength, sigma.by_y * strength});
      } else {
        store_pixels(output, y, columns.begin, columns.size(), {merged});
      }
    }
  }
}

template <bool kSlopes>
void write_maps(const FoveationJob& job) {
  const Shape shape = job.output;
  const int bands = divide_up(shape.height, kRows);
  run_tasks(job.count * bands, threads_for(job.count * shape.pixels(), 1 << 16), [&] {
    return [&](int64_t task) {
      const int top = task % bands * kRows;
      for (int x = 0; x < shape.width; x += kLanes) {
        write_tile<kSlopes>(job, task / bands, {top, lesser(top + kRows, shape.height)},
                            {x, lesser(x + kLanes, shape.width)});
      }
    };
  });
}

}  // namespace

void foveation_sigma(const FoveationJob& job) {
  for (int64_t n = 0; n < job.count; ++n) {
    const Image<float> points = job.fixations.image<float>(n);
    const Batch rows{1, {points.height}, {points.row_stride}};
    require_finite_fixations({points.data, rows, points.column_stride}, points.height);
    require(is_finite(job.strength.at(n)), "strength must be finite, got ", job.strength.at(n));
  }
  job.output.channels == 1 ? write_maps<false>(job) : write_maps<true>(job);
}

}  // namespace fov::FOV_ISA
