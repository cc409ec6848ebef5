// The variable blur and its gradients. A block mixes the levels that the sigmas of its tile need.
#include "cuda/blur_tiles.h"

namespace fov::cuda {
namespace {

// The source rows that a tile reads for its pixels, and for a plane of the pyramid.
constexpr int kPatch = kTile + 2 * kMaxFineRadius, kMostSourceRows = 80;

struct Launch {
  Part<BlurSlopeJob> part;
  Pyramid pyramid;
  Span levels;  // that this launch makes

  __device__ Image<float> sigma() const { return part.job.sigma.image<float>(part.image()); }

  template <class Function>
  __device__ __forceinline__ void with_image(const Images& images, Function function) const {
    with_element_type(images.dtype,
                      [&](auto zero) { function(images.image<decltype(zero)>(part.image())); });
  }
};

__global__ void write_tables(const __grid_constant__ Launch launch) {
  const int level = blockIdx.y, role = blockIdx.z, index = blockIdx.x * kThreads + threadIdx.x;
  launch.pyramid.band(level, role).write(filter_of(level, role, launch.part.job.input), index);
}

__global__ void clear_segments(const __grid_constant__ Launch launch) {
  const unsigned image = blockIdx.x * kThreads + threadIdx.x;
  if (image < launch.part.count) launch.pyramid.segments[image] = 0;
}

__global__ void find_segments(const __grid_constant__ Launch launch) {
  const Tile tile(launch.part.job.input);
  const uint32_t found = survey(launch.sigma(), launch.part.job.scale, {tile.rows, tile.columns});
  if (threadIdx.x == 0) atomicOr(&launch.pyramid.segments[blockIdx.y], found);
}

// Several levels share a launch only if each is one tile, so that one block makes them in turn.
__global__ void __launch_bounds__(kThreads) make_levels(const __grid_constant__ Launch launch) {
  __shared__ TileFilter<false, kMostSourceRows>::Halfway halfway;
  const Pyramid& pyramid = launch.pyramid;
  for (int level = launch.levels.begin; level < launch.levels.end; ++level) {
    if (!pyramid.needs(level)) continue;
    const Tile tile(pyramid.shape(level));
    const Area area{tile.rows, tile.columns};
    TileFilter<false, kMostSourceRows> filter{halfway, pyramid.band(level, kMakingDown), {}};
    const auto read = [&](const auto& source) {
      filter.across(pyramid.band(level, kMakingAcross), source, Area::of(source), area);
    };
    level == kFirstCoarse ? launch.with_image(launch.part.job.input, read)
                          : read(pyramid.plane(source_level(level)));
    filter.deliver(pyramid.plane(level), area, [](float& sample, float value) { sample = value; });
  }
}

// The adjoint of make_levels, for the levels after the first.
__global__ void __launch_bounds__(kThreads) collapse_levels(const __grid_constant__ Launch launch) {
  __shared__ TileFilter<true, kMostSourceRows>::Halfway halfway;
  const Pyramid& pyramid = launch.pyramid;
  for (int level = launch.levels.end - 1; level >= launch.levels.begin; --level) {
    if (!pyramid.needs(level)) continue;
    const Image<float> source = pyramid.plane(level), target = pyramid.plane(source_level(level));
    const Tile tile(target);
    const Area area{tile.rows, tile.columns};
    TileFilter<true, kMostSourceRows> filter{halfway, pyramid.band(level, kMakingDown), {}};
    filter.across(pyramid.band(level, kMakingAcross), source, Area::of(source), area);
    filter.deliver(target, area, [](float& sample, float value) { sample += value; });
  }
}

// A NaN sigma spoils its pixel.
__device__ __forceinline__ void store_pixels(const Launch& launch, const Tile& tile,
                                             const float (&sums)[kRun][kColours]) {
  launch.with_image(launch.part.job.output, [&](auto output) {
    using T = typename decltype(output)::Element;
    const Image<T> input = launch.part.job.input.image<T>(launch.part.image());
    FOV_UNROLL
    for (int i = 0; i < kRun; ++i) {
      if (!tile.holds(i)) continue;
      const int y = tile.y(i), x = tile.x(), alpha = output.colours();
      const float sigma = launch.sigma().at(0, y, x);
      FOV_UNROLL
      for (int c = 0; c < kColours; ++c) {
        if (c < alpha) output.at(c, y, x) = from_float<T>(sigma == sigma ? sums[i][c] : NAN);
      }
      if (output.has_alpha()) output.at(alpha, y, x) = input.at(alpha, y, x);
    }
  });
}

__device__ __forceinline__ void store_slopes(const Launch& launch, const Tile& tile,
                                             const float (&sums)[kRun][kColours]) {
  const BlurSlopeJob& job = launch.part.job;
  const Image<float> slopes = job.slopes.image<float>(launch.part.image());
  FOV_UNROLL
  for (int i = 0; i < kRun; ++i) {
    if (!tile.holds(i)) continue;
    const int y = tile.y(i), x = tile.x();
    const float rate = job.scale.rate(launch.sigma().at(0, y, x));
    FOV_UNROLL
    for (int c = 0; c < kColours; ++c) {
      if (c < slopes.channels) slopes.at(c, y, x) = sums[i][c] * rate;
    }
  }
}

// With kSlopes, the same levels under the weights' derivatives also give the derivative in sigma.
template <bool kSlopes>
__global__ void __launch_bounds__(kThreads, kSlopes ? 3 : 4)
    mix(const __grid_constant__ Launch launch) {
  __shared__ TileFilter<false, kPatch>::Halfway halfway;
  const BlurSlopeJob& job = launch.part.job;
  const Pyramid& pyramid = launch.pyramid;
  const Tile tile(job.input);
  const Area area{tile.rows, tile.columns};
  const Image<float> sigma = launch.sigma();
  const uint32_t segments = survey(sigma, job.scale, area);
  float positions[kRun], sums[kRun][kColours] = {}, slopes[kRun][kColours] = {};
  FOV_UNROLL
  for (int i = 0; i < kRun; ++i) {
    // No level has weight that far on.
    positions[i] = tile.holds(i) ? job.scale.position<OneLane>(sigma.at(0, tile.y(i), tile.x()))
                                 : 2 * kMostBlurLevels;
  }
  for (int level = 0; segments >> level / 2 && level <= job.scale.top; ++level) {
    if (!(segments & segments_of(level))) continue;
    const int role = level < kFirstCoarse ? kMakingDown : kExpandingDown;
    TileFilter<false, kPatch> filter{halfway, pyramid.band(level, role), {}};
    const auto read = [&](const auto& source) {
      filter.across(pyramid.band(level, role + 1), source, Area::of(source), area);
    };
    level < kFirstCoarse ? launch.with_image(job.input, read) : read(pyramid.plane(level));
    const LevelWeight weight(level);
    FOV_UNROLL
    for (int i = 0; i < kRun; ++i) {
      const float share = weight.at(positions[i]), slope = kSlopes ? weight.slope(positions[i]) : 0;
      if (share == 0 && slope == 0) continue;
      float values[kColours];
      filter.at(tile.y(i), values);
      FOV_UNROLL
      for (int c = 0; c < kColours; ++c) {
        if (share != 0) sums[i][c] += share * values[c];
        if (slope != 0) slopes[i][c] += slope * values[c];
      }
    }
  }
  store_pixels(launch, tile, sums);
  if (kSlopes) store_slopes(launch, tile, slopes);
}

// The gradients of `area` under a level's weights, in shared memory.
__device__ __forceinline__ Image<float> weigh(const Launch& launch, int level, Area area) {
  constexpr int kPitch = kPatch + 1;
  __shared__ float memory[kColours * kPatch * kPitch];
  const Image<float> weighted{
      {{launch.pyramid.colours, kPatch, kPatch}, kPatch * kPitch, kPitch, 1}, memory};
  const Image<float> sigma = launch.sigma();
  const LevelWeight weight(level);
  launch.with_image(launch.part.job.input, [&](auto gradients) {
    share_pixels(area, [&](int y, int x) {
      const float share = weight.at(launch.part.job.scale.position<OneLane>(sigma.at(0, y, x)));
      for (int c = 0; c < weighted.channels; ++c) {
        weighted.at(c, y - area.rows.begin, x - area.columns.begin) =
            share == 0 ? 0 : share * to_float(gradients.at(c, y, x));
      }
    });
  });
  return weighted;
}

__global__ void clear_planes(const __grid_constant__ Launch launch) {
  const Pyramid& pyramid = launch.pyramid;
  for (int level = kFirstCoarse; level <= launch.part.job.scale.top; ++level) {
    if (!pyramid.needs(level)) continue;
    const Image<float> plane = pyramid.plane(level);
    const int64_t size = plane.channels * plane.pixels();
    const int64_t step = int64_t{count_tiles(launch.part.job.input)} * kThreads;
    for (int64_t i = blockIdx.x * kThreads + threadIdx.x; i < size; i += step) plane.data[i] = 0;
  }
}

// The order of atomic sums varies, so torch's deterministic mode takes the twin instead.
__global__ void __launch_bounds__(kThreads) spread(const __grid_constant__ Launch launch) {
  __shared__ TileFilter<true, kTile>::Halfway halfway;
  const BlurSlopeJob& job = launch.part.job;
  const Tile tile(job.input);
  const Area area{tile.rows, tile.columns};
  const uint32_t segments = survey(launch.sigma(), job.scale, area);
  for (int level = kFirstCoarse; segments >> level / 2 && level <= job.scale.top; ++level) {
    if (!(segments & segments_of(level))) continue;
    const Band across = launch.pyramid.band(level, kExpandingAcross);
    TileFilter<true, kTile> filter{halfway, launch.pyramid.band(level, kExpandingDown), {}};
    const Area samples{filter.down.reads(area.rows), across.reads(area.columns)};
    filter.across(across, weigh(launch, level, area), area, samples);
    filter.deliver(launch.pyramid.plane(level), samples,
                   [](float& sample, float value) { atomicAdd(&sample, value); });
  }
}

// Ends the adjoint, with what comes through the fine levels and the first coarse one.
__global__ void __launch_bounds__(kThreads) gather(const __grid_constant__ Launch launch) {
  __shared__ TileFilter<true, kPatch>::Halfway halfway;
  const BlurSlopeJob& job = launch.part.job;
  const Pyramid& pyramid = launch.pyramid;
  const Tile tile(job.input);
  const Area area{tile.rows, tile.columns}, whole = Area::of(job.input);
  const Area around{tile.rows.widened(kMaxFineRadius) & whole.rows,
                    tile.columns.widened(kMaxFineRadius) & whole.columns};
  const uint32_t segments = survey(launch.sigma(), job.scale, around);
  float sums[kRun][kColours] = {};
  for (int level = 0; level <= kFirstCoarse; ++level) {
    const bool fine = level < kFirstCoarse;
    if (fine ? !(segments & segments_of(level)) : !pyramid.needs(level)) continue;
    const Image<float> source = fine ? weigh(launch, level, around) : pyramid.plane(level);
    TileFilter<true, kPatch> filter{halfway, pyramid.band(level, kMakingDown), {}};
    filter.across(pyramid.band(level, kMakingAcross), source, fine ? around : Area::of(source),
                  area);
    FOV_UNROLL
    for (int i = 0; i < kRun; ++i) {
      if (!tile.holds(i)) continue;
      float values[kColours];
      filter.at(tile.y(i), values);
      FOV_UNROLL
      for (int c = 0; c < kColours; ++c) sums[i][c] += values[c];
    }
  }
  store_pixels(launch, tile, sums);
}

// Sets the pyramid's places and offsets, and returns the words that its tables take.
int32_t lay_out(Pyramid& pyramid, const VariableBlurJob& job) {
  pyramid.colours = job.input.colours();
  int32_t words = 0;
  for (int level = 0; level <= job.scale.top; ++level) {
    for (int role = 0; role < kRoles; ++role) {
      const GridFilter filter = filter_of(level, role, job.input);
      const int outputs = filter.target.size;
      pyramid.places[level][role] = {words, uint16_t(filter.taps()), uint16_t(outputs)};
      words += outputs * (1 + filter.taps()) + 2 * filter.source.size;
    }
    pyramid.plane_offsets[level] = pyramid.floats_per_image;
    if (level >= kFirstCoarse) {
      pyramid.floats_per_image += pyramid.colours * pyramid.shape(level).pixels();
    }
  }
  return words;
}

void run(void (*kernel)(Launch), const Launch& arguments, Shape tiled) {
  launch(kernel, dim3(count_tiles(tiled), arguments.part.count), kThreads, arguments);
}

// Calls work(launch) on each part of the job, once the segments that its images need are known.
template <class Work>
void for_each_surveyed_part(const BlurSlopeJob& job, Work work) {
  Launch arguments{};
  Pyramid& pyramid = arguments.pyramid;
  const int32_t words = lay_out(pyramid, job);
  const int64_t bytes = pyramid.floats_per_image * sizeof(float);
  const int64_t most =
      lesser(clamped<int64_t>(kLeastBudget / bytes, 1, kMaxImagesPerLaunch), job.count);
  const Scratch scratch((words + most) * sizeof(int32_t) + most * bytes);
  pyramid.tables = scratch.as<int32_t>();
  pyramid.segments = scratch.as<uint32_t>() + words;
  pyramid.planes = scratch.as<float>() + words + most;

  arguments.part.job = job;
  const int entries = greater(greater(job.input.height, job.input.width), 4);
  launch(write_tables, dim3(divide_up(entries, kThreads), job.scale.top + 1, kRoles), kThreads,
         arguments);
  for_each_part(job, most, [&](const Part<BlurSlopeJob>& part) {
    arguments.part = part;
    launch(clear_segments, dim3(divide_up<int>(part.count, kThreads)), kThreads, arguments);
    run(find_segments, arguments, job.input);
    work(arguments);
  });
}

// The first level from which the planes, and those they are made from, are one tile each.
int first_small_level(const Launch& arguments) {
  int level = kFirstCoarse + 1;
  while (level <= arguments.part.job.scale.top &&
         count_tiles(arguments.pyramid.shape(source_level(level))) > 1) {
    ++level;
  }
  return level;
}

template <bool kSlopes>
void build_and_mix(const BlurSlopeJob& job) {
  for_each_surveyed_part(job, [&](Launch arguments) {
    const int small = first_small_level(arguments), end = job.scale.top + 1;
    for (int level = kFirstCoarse; level < end; level = arguments.levels.end) {
      arguments.levels = {level, level < small ? level + 1 : end};
      run(make_levels, arguments, arguments.pyramid.shape(level));
    }
    run(mix<kSlopes>, arguments, job.input);
  });
}

}  // namespace

void variable_blur(const VariableBlurJob& job) { build_and_mix<false>({job, {}}); }
void variable_blur_with_slopes(const BlurSlopeJob& job) { build_and_mix<true>(job); }

void variable_blur_adjoint(const VariableBlurJob& job) {
  for_each_surveyed_part({job, {}}, [&](Launch arguments) {
    run(clear_planes, arguments, job.input);
    run(spread, arguments, job.input);
    const int small = first_small_level(arguments);
    for (int end = job.scale.top + 1; end > kFirstCoarse + 1; end = arguments.levels.begin) {
      arguments.levels = {lesser(end - 1, small), end};
      run(collapse_levels, arguments,
          arguments.pyramid.shape(source_level(arguments.levels.begin)));
    }
    run(gather, arguments, job.input);
  });
}

}  // namespace fov::cuda
