// R-Blur and its adjoint at a large radius. A thread sweeps one plane of one row or column with
// running cosine sums, for a stretch as long as the window.
#include "common/cosine_sums.h"
#include "cuda/rblur.h"

namespace fov::cuda {
namespace {

constexpr int kPlanes = sizeof(Pixel) / sizeof(float);
// The rows or columns of a warp. They sweep the same span, to read neighbouring pixels together.
constexpr int kLanesPerWarp = 32 / kPlanes;

struct Sweeps : RBlurJob {
  Mirror row_mirror, column_mirror;
  CosineBasis* bases;  // [level]
  CosineLine* lines;   // [image of the part][pathway][rows, then columns]
  Pixel* pixels;       // [image of the part][the source and later the result, then each wedge's]

  __device__ CosineLine* lines_of(bool of_rows, int pathway) const {
    return lines + (int64_t{blockIdx.y} * kPathways + pathway) * (input.height + input.width) +
           (of_rows ? 0 : input.height);
  }

  __device__ Pixel* whole() const { return pixels + int64_t{blockIdx.y} * 3 * input.pixels(); }
  __device__ Pixel* halfway(bool of_rows) const { return whole() + (1 + of_rows) * input.pixels(); }

  FOV_INLINE int longer_side() const { return greater(input.height, input.width); }
  FOV_INLINE int stretch() const { return 2 * retina.radius; }
  FOV_INLINE int stretches() const { return divide_up(longer_side(), stretch()); }
};

__global__ void bases_kernel(const __grid_constant__ Sweeps job) {
  job.bases[threadIdx.x] = CosineBasis(job.retina, threadIdx.x);
}

// A thread for each row and each column.
__global__ void lines_kernel(const __grid_constant__ Part<Sweeps> part) {
  const Sweeps& job = part.job;
  const int line = blockIdx.x * kThreads + threadIdx.x;
  const bool of_rows = blockIdx.z;
  const Gaze gaze = job.gaze(part.image());
  const Axis axis = gaze.wedge(of_rows, job.input).lines;
  if (line >= axis.size) return;
  Blur blurs[kPathways];
  job.find_blurs(axis.distance(line), gaze.viewing_distance, blurs);
  for (int pathway = 0; pathway < kPathways; ++pathway) {
    job.lines_of(of_rows, pathway)[line] = CosineLine(job.bases, blurs[pathway]);
  }
}

template <bool kAdjoint>
__global__ void load_kernel(const __grid_constant__ Part<Sweeps> part) {
  const Sweeps& job = part.job;
  const Tile tile(job.input);
  with_element_type(job.input.dtype, [&](auto zero) {
    const auto input = job.input.image<decltype(zero)>(part.image());
    const bool grey = input.colours() == 1;
    for (int i = 0; i < kRun && tile.holds(i); ++i) {
      const int y = tile.y(i), x = tile.x();
      Pixel pixel{};
      float (&colours)[3] = pixel.colours;
      FOV_UNROLL
      for (int c = 0; c < 3; ++c) {
        colours[c] = to_float(input.at(grey ? 0 : c, y, x));
        if (kAdjoint) colours[c] *= border_factors(input, y, x);
      }
      if (job.noise.deviation != 0) {
        add_noise_to<OneLane>(colours, job.noise.deviation, job.noise.seeds.at(part.image()), y,
                              static_cast<uint32_t>(x));
      }
      pixel.mean = grey ? colours[0] : (colours[0] + colours[1] + colours[2]) * (1.0f / 3);
      job.whole()[y * input.width + x] = pixel;
    }
  });
}

// One plane of one row or column, as slide_window takes it. Forward goes across and then along; the
// adjoint, along and then across.
template <bool kFirst, bool kAdjoint>
struct Samples {
  using Value = float;
  static constexpr int kCosinesAtOnce = kCosines, kReadsAtOnce = 8;
  static constexpr bool kAcross = kFirst != kAdjoint;
  // Only here do several blurs reach one result: those of each level, and of both wedges.
  static constexpr bool kAccumulates = kAcross && kAdjoint;

  Wedge wedge;
  int lane, radius;
  Mirror mirror;
  const float* source;
  float* target;
  int64_t stride;
  mutable float lowest = 0;  // of the samples read so far

  __device__ bool covers(int depth, int margin) const {
    return kAcross ? wedge.covers(depth, lane, margin) : wedge.covers(lane, depth, margin);
  }

  __device__ int margin() const { return result_margin(kFirst, kAdjoint, radius); }

  __device__ __forceinline__ float read(int index) const {
    const int depth = mirror(index);
    const bool present = kFirst ? !kAdjoint || covers(depth, 0) : covers(depth, radius);
    const float sample = present ? source[depth * stride] : 0;
    lowest = fminf(lowest, sample);
    return sample;
  }

  __device__ __forceinline__ void add(int depth, float value) const {
    if (kAccumulates) {
      atomicAdd(&target[depth * stride], value);  // no other thread adds here, but this never waits
    } else if (covers(depth, margin())) {
      target[depth * stride] = keep_sign(value, lowest);
    }
  }
};

struct SweepLaunch {
  Part<Sweeps> part;
  int first_wedge;
};

template <bool kFirst, bool kAdjoint>
__global__ void __launch_bounds__(kThreads) sweep_kernel(const __grid_constant__ SweepLaunch task) {
  using Line = Samples<kFirst, kAdjoint>;
  const Sweeps& job = task.part.job;
  const bool of_rows = task.first_wedge + blockIdx.z, vertical = of_rows == Line::kAcross;
  const Wedge wedge = job.gaze(task.part.image()).wedge(of_rows, job.input);
  const int thread = blockIdx.x / job.stretches() * kThreads + threadIdx.x;
  const int lane = thread / kPlanes, plane = thread % kPlanes;
  const int first = blockIdx.x % job.stretches() * job.stretch();
  const Span stretch =
      Span{first, first + job.stretch()} & (Line::kAcross ? wedge.lines : wedge.positions).all();
  if (lane >= (Line::kAcross ? wedge.positions : wedge.lines).size || stretch.empty()) return;

  const int64_t row_stride = int64_t{job.input.width} * kPlanes;
  const int64_t offset = lane * (vertical ? kPlanes : row_stride) + plane;
  const Line samples{wedge,
                     lane,
                     job.retina.radius,
                     vertical ? job.row_mirror : job.column_mirror,
                     reinterpret_cast<float*>(kFirst ? job.whole() : job.halfway(of_rows)) + offset,
                     reinterpret_cast<float*>(kFirst ? job.halfway(of_rows) : job.whole()) + offset,
                     vertical ? row_stride : kPlanes};
  if (Line::kAccumulates && !of_rows) {
    for (int i = stretch.begin; i < stretch.end; ++i) samples.target[i * samples.stride] = 0;
  }

  const CosineLine* lines = job.lines_of(of_rows, plane == kPlanes - 1 ? kGrey : kColour);
  const Span warp{lane - lane % kLanesPerWarp, lane - lane % kLanesPerWarp + kLanesPerWarp};
  if constexpr (Line::kAcross) {
    const Span gap = wedge.lines_short_of(warp, samples.margin()) & stretch;
    const auto line = [&](int index) -> const CosineLine& { return lines[samples.mirror(index)]; };
    for (int side = 0; side < (gap.empty() ? 1 : 2); ++side) {
      const Span span = gap.empty() ? stretch
                        : side == 0 ? Span{stretch.begin, gap.begin}
                                    : Span{gap.end, stretch.end};
      if (!span.empty()) add_blur_across<kAdjoint>(job.bases, samples.radius, span, samples, line);
    }
  } else {
    const Span span = wedge.span(warp, samples.margin()) & stretch;
    if (span.empty()) return;
    CosineLine line = lines[lane];
    FOV_UNROLL
    for (int k = 0; k < kCosines; ++k) line.weights[k] *= line.share;
    add_blur<false>(job.bases[line.level], span.widened(samples.radius), span, samples,
                    [&](int, int k) { return line.weights[k]; });
  }
}

template <bool kAdjoint>
__global__ void store_kernel(const __grid_constant__ Part<Sweeps> part) {
  const Sweeps& job = part.job;
  const bool valid = job.gaze(part.image()).valid;
  with_element_type(job.output.dtype, [&](auto zero) {
    using T = decltype(zero);
    const Image<T> input = job.input.image<T>(part.image());
    fill_tile(job.output.image<T>(part.image()), [&](int y, int x, T(&results)[kMaxChannels]) {
      const Pixel pixel = job.whole()[y * input.width + x];
      const float scale = !valid ? NAN : kAdjoint ? 1 / border_factors(input, y, x) : 1;
      FOV_UNROLL
      for (int c = 0; c < kMaxChannels; ++c) {
        const T colour = from_float<T>((pixel.colours[c % 3] + pixel.mean) * scale);
        results[c] = c == input.colours() && input.has_alpha() ? input.at(c, y, x) : colour;
      }
    });
  });
}

}  // namespace

template <bool kAdjoint>
void blur_by_cosine_sums(const RBlurJob& job) {
  const Shape shape = job.input;
  const int64_t lines = kPathways * (shape.height + shape.width), pixels = 3 * shape.pixels();
  const int64_t bytes = pixels * sizeof(Pixel) + lines * sizeof(CosineLine);
  const int64_t most = images_per_part(job, bytes);
  const Scratch scratch(most * bytes + kLevels * sizeof(CosineBasis));
  Sweeps sweeps{job, Mirror(shape.height), Mirror(shape.width), {}, {}, scratch.as<Pixel>()};
  sweeps.lines = reinterpret_cast<CosineLine*>(sweeps.pixels + most * pixels);
  sweeps.bases = reinterpret_cast<CosineBasis*>(sweeps.lines + most * lines);

  launch(bases_kernel, 1, kLevels, sweeps);
  const int side = sweeps.longer_side();
  const int blocks = divide_up(side * kPlanes, kThreads) * sweeps.stretches();
  for_each_part(sweeps, most, [&](const Part<Sweeps>& part) {
    launch(lines_kernel, dim3(divide_up(side, kThreads), part.count, 2), kThreads, part);
    launch_on_tiles(load_kernel<kAdjoint>, part);
    launch(sweep_kernel<true, kAdjoint>, dim3(blocks, part.count, 2), kThreads,
           SweepLaunch{part, 0});
    // The adjoint's wedges overlap, and take turns so that their sums have a fixed order.
    constexpr int kWedgesAtOnce = kAdjoint ? 1 : 2;
    for (int wedge = 0; wedge < 2; wedge += kWedgesAtOnce) {
      launch(sweep_kernel<false, kAdjoint>, dim3(blocks, part.count, kWedgesAtOnce), kThreads,
             SweepLaunch{part, wedge});
    }
    launch_on_tiles(store_kernel<kAdjoint>, part);
  });
}

template void blur_by_cosine_sums<false>(const RBlurJob& job);
template void blur_by_cosine_sums<true>(const RBlurJob& job);

}  // namespace fov::cuda
