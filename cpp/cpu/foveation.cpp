// The sigma map of Foveate, and its slopes.
#include "common/foveation.h"

#include <vector>

#include "common/require.h"
#include "cpu/pixels.h"
#include "cpu/threads.h"

namespace fov::FOV_ISA {
namespace {

// Pixels that share a search of the profile.
constexpr int kRows = 16;

// One fixation's sigmas in a tile. It has all kRows, even past the image.
template <bool kSlopes>
FOV_INLINE void see_tile(const Sight& sight, int top, int left, Sloped<Floats> (&sigmas)[kRows]) {
  const Floats x = to_floats(lane_indices()) + (left + 0.5f);
  const auto keep = [&](int i, Sloped<Floats> found) FOV_ALWAYS {
    sigmas[i].value = found.value;
    if (kSlopes) sigmas[i].by_x = found.by_x, sigmas[i].by_y = found.by_y;
  };
  // In loops of their own, the roots and quotients of several rows overlap.
  Floats scales[kRows];
  for (int i = 0; i < kRows; ++i) scales[i] = sight.scale<Lanes>(x, top + i + 0.5f);
  for (int i = 0; i < kRows; ++i) keep(i, sight.eccentricity<Lanes>(x, top + i + 0.5f));
  const Span gaps = sight.gaps_of({top, top + kRows}, {left, left + kLanes});
  for (int i = 0; i < kRows; ++i) {
    keep(i, sight.sigma<Lanes>(x, top + i + 0.5f, sigmas[i], scales[i], gaps));
  }
}

template <bool kSlopes>
void write_band(const FoveationJob& job, int64_t n, Span rows) {
  Image<float> output = job.output.image<float>(n);
  output.channels = kSlopes ? 3 : 1;
  const float strength = job.strength.at(n);
  std::vector<Sight> sights;
  for (int index = 0; index < job.fixations.height; ++index) sights.emplace_back(job, n, index);
  for_each_run({0, output.width}, output.width, [&](int x, int count) FOV_ALWAYS {
    Floats least[kRows];
    Sloped<Floats> sigmas[kRows];
    for (const Sight& sight : sights) {
      see_tile<kSlopes>(sight, rows.begin, x, sigmas);
      const bool is_first = &sight == sights.data();
      for (int i = 0; i < kRows; ++i) {
        least[i] = is_first ? sigmas[i].value : lesser(least[i], sigmas[i].value);
      }
    }
    const int ahead = lesser(x + 64, output.width - 1);
    for (int i = 0; i < rows.size(); ++i) {
      const int y = rows.begin + i;
      __builtin_prefetch(&output.at(0, y, ahead), 1);
      if (kSlopes) {
        store_pixels(output, y, x, count,
                     {least[i] * strength, sigmas[i].by_x * strength, sigmas[i].by_y * strength});
      } else {
        store_pixels(output, y, x, count, {least[i] * strength});
      }
    }
  });
}

template <bool kSlopes>
void write_maps(const FoveationJob& job) {
  const Shape shape = job.output;
  const int bands = divide_up(shape.height, kRows);
  run_tasks(job.count * bands, threads_for(job.count * shape.pixels(), 1 << 16), [&] {
    return [&](int64_t task) {
      const int top = task % bands * kRows;
      write_band<kSlopes>(job, task / bands, {top, lesser(top + kRows, shape.height)});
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
