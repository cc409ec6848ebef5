// R-Blur and its adjoint, as two passes over square tiles. See common/rblur.h for the method.
// The first pass leaves each wedge's half-blurred pixels in scratch memory; the second finishes
// both wedges and joins them. A batch goes through in parts, to keep that memory small.
#include "cuda/noise.h"
#include "cuda/tile_blur.h"

namespace fov::cuda {
namespace {

// The scale holds the blend weight and both passes' normalisation, and goes with the pass along.
struct alignas(16) Line {
  float falloffs[kPathways], scales[kPathways];
};

struct Passes : RBlurJob {
  Images source;   // the input, or its noisy copy
  Line* lines;     // [image of the part][rows, then columns]
  Pixel* halfway;  // [image of the part][wedge][y][x]

  __device__ Line* lines_of(bool of_rows) const {
    return lines + int64_t{blockIdx.y} * (input.height + input.width) +
           (of_rows ? 0 : input.height);
  }

  __device__ Pixel* halfway_of(bool of_rows) const {
    return halfway + (2 * blockIdx.y + of_rows) * input.pixels();
  }
};

__global__ void find_lines(const __grid_constant__ Part<Passes> part) {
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
}

__device__ __forceinline__ bool covers(const Wedge& wedge, int y, int x, int margin) {
  return wedge.of_rows ? wedge.covers(y, x, margin) : wedge.covers(x, y, margin);
}

__device__ __forceinline__ bool touches(const Wedge& wedge, const Tile& tile, int margin) {
  return !(wedge.of_rows ? wedge.span(tile.rows, margin) & tile.columns
                         : wedge.span(tile.columns, margin) & tile.rows)
              .empty();
}

__device__ __forceinline__ float border_factors(Shape shape, int y, int x) {
  return border_factor(y, shape.height) * border_factor(x, shape.width);
}

template <bool kAcross, bool kAdjoint, class Read>
__device__ __forceinline__ void run_pass(TileMemory& memory, const Passes& job, const Tile& tile,
                                         const Wedge& wedge, Read read, Pixel (&sums)[kRun]) {
  const Line* lines = job.lines_of(wedge.of_rows);
  const auto taps_at = [&](int index, int offset) {
    const Line line =
        lines[kAcross && kAdjoint ? reflect(index + offset, wedge.lines.size) : index];
    const float square = static_cast<float>(offset) * offset;
    const Taps taps{exp2f(-line.falloffs[kColour] * square), exp2f(-line.falloffs[kGrey] * square)};
    return kAcross ? taps
                   : Taps{taps.colour * line.scales[kColour], taps.grey * line.scales[kGrey]};
  };
  blur_tile<kAcross>(memory, tile, job.input, wedge.of_rows == kAcross, job.retina.radius, read,
                     taps_at, sums);
}

// blockIdx.z is the wedge.
template <bool kAdjoint>
__global__ void __launch_bounds__(kThreads, 4)
    first_pass(const __grid_constant__ Part<Passes> part) {
  __shared__ TileMemory memory;
  const Passes& job = part.job;
  const Tile tile(job.input);
  const Wedge wedge = job.gaze(part.image()).wedge(blockIdx.z, job.input);
  if (!touches(wedge, tile, job.retina.radius)) return;

  const int64_t offset = job.source.batch.offset(part.image());
  const auto read = [&](const SlabShare& share, Pixel(&pixels)[kSlabShare]) {
    const int colours = job.source.colours();
    with_element_type(job.source.dtype, [&](auto zero) {
      const auto image = job.source.image_at<decltype(zero)>(offset);
      FOV_UNROLL
      for (int i = 0; i < kSlabShare; ++i) {
        const int y = share.y[i], x = share.x[i];
        const bool wanted = share.wanted[i] && (!kAdjoint || covers(wedge, y, x, 0));
        FOV_UNROLL
        for (int c = 0; c < 3; ++c) {
          if (wanted && c < colours) pixels[i].colours[c] = to_float(image.at(c, y, x));
        }
      }
    });
    FOV_UNROLL
    for (int i = 0; i < kSlabShare; ++i) {
      float (&values)[3] = pixels[i].colours;
      if (kAdjoint) {
        FOV_UNROLL
        for (int c = 0; c < 3; ++c) values[c] *= border_factors(job.input, share.y[i], share.x[i]);
      }
      pixels[i].mean = (values[0] + values[1] + values[2]) * (colours == 3 ? 1.0f / 3 : 1);
    }
  };
  Pixel sums[kRun];
  run_pass<!kAdjoint, kAdjoint>(memory, job, tile, wedge, read, sums);

  Pixel* halfway = job.halfway_of(wedge.of_rows);
  FOV_UNROLL
  for (int i = 0; i < kRun; ++i) {
    if (tile.holds(i)) halfway[tile.y(i) * job.input.width + tile.x()] = sums[i];
  }
}

template <bool kAdjoint>
__global__ void __launch_bounds__(kThreads, 3)
    second_pass(const __grid_constant__ Part<Passes> part) {
  __shared__ TileMemory memory;
  const Passes& job = part.job;
  const Tile tile(job.input);
  const Gaze gaze = job.gaze(part.image());
  const int radius = job.retina.radius;

  float results[kRun][3] = {};
#pragma unroll 1
  for (int of_rows = 0; of_rows < 2; ++of_rows) {
    const Wedge wedge = gaze.wedge(of_rows, job.input);
    // Each of the adjoint's passes spreads the wedge by a radius.
    if (!touches(wedge, tile, kAdjoint ? 2 * radius : 0)) continue;
    const Pixel* halfway = job.halfway_of(of_rows);
    const auto read = [&](const SlabShare& share, Pixel(&pixels)[kSlabShare]) {
      FOV_UNROLL
      for (int i = 0; i < kSlabShare; ++i) {
        const int y = share.y[i], x = share.x[i];
        // The first pass may have written no further out.
        if (share.wanted[i] && covers(wedge, y, x, radius)) {
          pixels[i] = halfway[y * job.input.width + x];
        }
      }
    };
    Pixel sums[kRun];
    run_pass<kAdjoint, kAdjoint>(memory, job, tile, wedge, read, sums);
    FOV_UNROLL
    for (int i = 0; i < kRun; ++i) {
      if (!kAdjoint && !covers(wedge, tile.y(i), tile.x(), 0)) continue;
      FOV_UNROLL
      for (int c = 0; c < 3; ++c) results[i][c] += sums[i].colours[c] + sums[i].mean;
    }
  }

  with_element_type(job.output.dtype, [&](auto zero) {
    using T = decltype(zero);
    const Image<T> input = job.input.image<T>(part.image());
    const Image<T> output = job.output.image<T>(part.image());
    const int colours = output.colours(), x = tile.x();
    FOV_UNROLL
    for (int i = 0; i < kRun; ++i) {
      if (!tile.holds(i)) continue;
      const int y = tile.y(i);
      const float factor = kAdjoint ? 1 / border_factors(output, y, x) : 1;
      FOV_UNROLL
      for (int c = 0; c < 3; ++c) {
        if (c < colours) output.at(c, y, x) = from_float<T>(results[i][c] * factor);
      }
      if (output.has_alpha()) output.at(colours, y, x) = input.at(colours, y, x);
    }
  });
}

// As many images as keep the scratch memory within the output's size, but enough to fill a GPU.
int64_t images_per_part(const RBlurJob& job, int64_t scratch_per_image) {
  constexpr int64_t kLeastBudget = 16 << 20;
  int64_t output_bytes = job.count * job.output.channels * job.output.pixels();
  with_element_type(job.output.dtype, [&](auto zero) { output_bytes *= sizeof zero; });
  const int64_t most = clamped<int64_t>(greater(output_bytes, kLeastBudget) / scratch_per_image, 1,
                                        kMaxImagesPerLaunch);
  return divide_up(job.count, divide_up(job.count, most));
}

template <bool kAdjoint>
void run_passes(const RBlurJob& job) {
  const Shape shape = job.input;
  const bool noisy = job.noise.deviation != 0;
  const int64_t line_count = shape.height + shape.width, pixels = shape.pixels();
  const int64_t noisy_floats = noisy ? shape.colours() * pixels : 0;
  const int64_t bytes =
      line_count * sizeof(Line) + 2 * pixels * sizeof(Pixel) + noisy_floats * sizeof(float);
  const int64_t most = images_per_part(job, bytes);

  const Scratch scratch(most * bytes);
  Passes passes{job, job.input, scratch.as<Line>(), nullptr};
  passes.halfway = reinterpret_cast<Pixel*>(passes.lines + most * line_count);
  if (noisy) {
    // Each pixel is read by several tiles, so its noise is drawn once, beforehand.
    const Batch reused_by_each_part{2, {most, 1}, {noisy_floats, 0}};
    passes.source = {{{shape.colours(), shape.height, shape.width}, pixels, shape.width, 1},
                     passes.halfway + most * 2 * pixels,
                     Dtype::kFloat32,
                     reused_by_each_part};
  }

  const int tiles = divide_up(shape.height, kTile) * divide_up(shape.width, kTile);
  for_each_part(passes, most, [&](const Part<Passes>& part) {
    if (noisy) {
      launch_noise({{job.count, job.input, passes.source, job.noise}, part.first, part.count});
    }
    launch(find_lines, dim3(divide_up<int>(line_count, kThreads), part.count), kThreads, part);
    launch(first_pass<kAdjoint>, dim3(tiles, part.count, 2), kThreads, part);
    launch(second_pass<kAdjoint>, dim3(tiles, part.count), kThreads, part);
  });
}

}  // namespace

void rblur(const RBlurJob& job) { run_passes<false>(job); }
void rblur_adjoint(const RBlurJob& job) { run_passes<true>(job); }

}  // namespace fov::cuda
