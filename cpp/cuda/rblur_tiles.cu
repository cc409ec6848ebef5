// R-Blur and its adjoint at a small radius: two passes over square tiles, tap by tap.
// The first pass leaves each wedge's half-blurred pixels in scratch memory; the second finishes
// both wedges and joins them.
#include "cuda/noise.h"
#include "cuda/tile_passes.h"

namespace fov::cuda {
namespace {

// Caps the registers of a thread. On an H100, both fewer and more blocks are slower.
constexpr int kBlocksPerMultiprocessor = 4;

// A thread for each row and each column.
__global__ void plan_kernel(const __grid_constant__ Part<Passes> part) {
  const Passes& job = part.job;
  const int index = blockIdx.x * kThreads + threadIdx.x;
  if (index >= job.input.height + job.input.width) return;
  const bool of_rows = index < job.input.height;
  const int line = of_rows ? index : index - job.input.height;
  const Gaze gaze = job.gaze(part.image());
  Blur blurs[kPathways];
  job.find_blurs(gaze.wedge(of_rows, job.input).lines.distance(line), gaze.viewing_distance, blurs);
  Line found;
  FOV_UNROLL
  for (int pathway = 0; pathway < kPathways; ++pathway) {
    const float falloff = blurs[pathway].falloff;
    float side = 0;
    for (int k = job.retina.radius; k > 0; --k) side += exp2f(-falloff * k * k);
    const float total = 1 + 2 * side;
    found.falloffs[pathway] = falloff;
    found.scales[pathway] = gaze.valid ? blurs[pathway].weight / (total * total) : NAN;
  }
  job.lines_of(of_rows)[line] = found;
  if (line == 0) job.halfway_of(of_rows)[-1] = {};
  if (index == 0) {
    const Wedge wedge = gaze.wedge(true, job.input);
    job.plans[blockIdx.y] = {wedge.lines, wedge.positions, job.source.batch.offset(part.image()),
                             job.output.batch.offset(part.image())};
  }
}

// In both passes, unrolling the loop over wedges makes the direction of each blur a constant.
template <bool kAdjoint, class T>
__global__ void __launch_bounds__(kThreads, kBlocksPerMultiprocessor)
    first_pass(const __grid_constant__ Part<Passes> part) {
  __shared__ TileMemory memory;
  const Passes& job = part.job;
  const Tile tile(job.input);
  const Plan plan = job.plans[blockIdx.y];
  const Image<T> source = as_three_colours<T>(job.source, plan.source_offset);
  FOV_UNROLL
  for (int of_rows = 0; of_rows < 2; ++of_rows) {
    Pixel sums[kRun];
    if (!Pass<true, kAdjoint, T>{job, plan.wedge(of_rows), source}.run(memory, tile, sums))
      continue;
    Pixel* column = job.halfway_of(of_rows) + tile.y(0) * job.input.width + tile.x();
    FOV_UNROLL
    for (int i = 0; i < kRun; ++i) {
      if (tile.holds(i)) column[i * job.input.width] = sums[i];
    }
  }
}

// Writes colour(i, c) at those of this thread's pixels for which wanted(i) holds.
template <class T, class Wanted, class Colour>
__device__ __forceinline__ void store(const Image<T>& output, const Tile& tile, Wanted wanted,
                                      Colour colour) {
  FOV_UNROLL
  for (int i = 0; i < kRun; ++i) {
    if (!(tile.holds(i) & wanted(i))) continue;
    FOV_UNROLL
    for (int c = 0; c < 3; ++c) output.at(c, tile.y(i), tile.x()) = from_float<T>(colour(i, c));
  }
}

template <bool kAdjoint, class T>
__global__ void __launch_bounds__(kThreads, kBlocksPerMultiprocessor)
    second_pass(const __grid_constant__ Part<Passes> part) {
  __shared__ TileMemory memory;
  const Passes& job = part.job;
  const Tile tile(job.input);
  const Plan plan = job.plans[blockIdx.y];
  const Image<T> output = as_three_colours<T>(job.output, plan.output_offset);

  // Forward, each wedge has its own pixels. In the adjoint they overlap, and add up.
  float totals[kRun][3] = {};
  FOV_UNROLL
  for (int of_rows = 0; of_rows < 2; ++of_rows) {
    const Wedge wedge = plan.wedge(of_rows);
    Pixel sums[kRun];
    if (!Pass<false, kAdjoint>{job, wedge, {}}.run(memory, tile, sums)) continue;
    const auto blend = [&](int i, int c) { return sums[i].colours[c] + sums[i].mean; };
    if constexpr (kAdjoint) {
      FOV_UNROLL
      for (int i = 0; i < kRun; ++i) {
        FOV_UNROLL
        for (int c = 0; c < 3; ++c) totals[i][c] += blend(i, c);
      }
    } else {
      store(output, tile, [&](int i) { return covers(wedge, tile.y(i), tile.x(), 0); }, blend);
    }
  }
  if constexpr (kAdjoint) {
    store(
        output, tile, [](int) { return true; },
        [&](int i, int c) {
          return totals[i][c] * (1 / border_factors(output, tile.y(i), tile.x()));
        });
  }
}

__global__ void alpha_kernel(const __grid_constant__ Part<Passes> part) {
  const Tile tile(part.job.input);
  with_element_type(part.job.input.dtype, [&](auto zero) {
    const auto input = part.job.input.image<decltype(zero)>(part.image());
    const auto output = part.job.output.image<decltype(zero)>(part.image());
    for (int i = 0, alpha = input.colours(); i < kRun && tile.holds(i); ++i) {
      output.at(alpha, tile.y(i), tile.x()) = input.at(alpha, tile.y(i), tile.x());
    }
  });
}

}  // namespace

template <bool kAdjoint>
void blur_by_taps(const RBlurJob& job) {
  const Shape shape = job.input;
  const bool noisy = job.noise.deviation != 0;
  const int64_t line_count = shape.height + shape.width, pixels = shape.pixels();
  const int64_t noisy_floats = noisy ? shape.colours() * pixels : 0;
  const int64_t halfway_pixels = 2 * (pixels + 1);
  const int64_t bytes = sizeof(Plan) + line_count * sizeof(Line) + halfway_pixels * sizeof(Pixel) +
                        noisy_floats * sizeof(float);
  const int64_t most = images_per_part(job, bytes);

  const Scratch scratch(most * bytes);
  Plan* plans = scratch.as<Plan>();
  Line* lines = reinterpret_cast<Line*>(plans + most);
  Pixel* halfway = reinterpret_cast<Pixel*>(lines + most * line_count);
  Passes passes{job, job.input, Mirror(shape.height), Mirror(shape.width), plans, lines, halfway};
  if (noisy) {
    // Each pixel is read by several tiles, so its noise is drawn once, beforehand.
    const Batch reused_by_each_part{2, {most, 1}, {noisy_floats, 0}};
    passes.source = {{{shape.colours(), shape.height, shape.width}, pixels, shape.width, 1},
                     halfway + most * halfway_pixels,
                     Dtype::kFloat32,
                     reused_by_each_part};
  }

  for_each_part(passes, most, [&](const Part<Passes>& part) {
    if (noisy) {
      add_noise_as_float(
          {{job.count, job.input, passes.source, job.noise}, part.first, part.count});
    }
    launch(plan_kernel, dim3(divide_up<int>(line_count, kThreads), part.count), kThreads, part);
    with_element_type(passes.source.dtype, [&](auto zero) {
      launch_on_tiles(first_pass<kAdjoint, decltype(zero)>, part);
    });
    with_element_type(job.output.dtype, [&](auto zero) {
      launch_on_tiles(second_pass<kAdjoint, decltype(zero)>, part);
    });
    if (shape.has_alpha()) launch_on_tiles(alpha_kernel, part);
  });
}

template void blur_by_taps<false>(const RBlurJob& job);
template void blur_by_taps<true>(const RBlurJob& job);

}  // namespace fov::cuda
