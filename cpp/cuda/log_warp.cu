// The log-polar and the cortical warp. A batch goes in parts, whose mipmaps lie in scratch memory.
#include "cuda/scatter.h"
#include "cuda/separable.h"

namespace fov::cuda {
namespace {

// The levels from 1 up, as float planes, of the images of a part.
struct Mipmaps {
  Shape shape;  // of level 0
  float* data = nullptr;
  int64_t floats = 0;  // in one image's levels
  int64_t offsets[kMaxLevels] = {};

  Mipmaps(Shape shape, int top) : shape(shape) {
    for (int level = 1; level <= top; ++level) {
      offsets[level] = floats;
      floats += shape.channels * level_shape(shape, level).pixels();
    }
  }

  FOV_INLINE Layout layout(int level) const {
    const Shape size = level_shape(shape, level);
    return {size, size.pixels(), size.width, 1};
  }

  Images images(int level) const {
    return {layout(level), data + offsets[level], Dtype::kFloat32, {1, {1}, {floats}}};
  }

  __device__ Image<float> image(int64_t slot, int level) const {
    return {layout(level), data + slot * floats + offsets[level]};
  }
};

// Output n halves the input first + n * spacing.
struct HalvingJob : ResampleJob {
  int64_t first, spacing;

  FOV_INLINE Separable<ReductionAxis> sampler(int64_t n) const {
    return {first + n * spacing, true, {{0, input.height}, 0, 2}, {{0, input.width}, 0, 2}};
  }
};

// The outputs from `first` on. Each `views` of them in a row share an image, and so a mipmap.
struct WarpPart : LogWarpJob {
  Mipmaps mipmaps;
  int64_t first, views;

  HalvingJob halving_to(int level) const {
    const int64_t slots = divide_up(count, views);
    if (level == 1) return {{slots, input, mipmaps.images(1)}, first, views};
    return {{slots, mipmaps.images(level - 1), mipmaps.images(level)}, 0, 1};
  }
};

// One output image, and what its pixels read.
class View {
 public:
  __device__ explicit View(const Part<WarpPart>& part)
      : n(part.job.first + part.image()),
        job_(part.job),
        slot_(part.image() / job_.views),
        x_(job_.fixations.at(n, 0)),
        y_(job_.fixations.at(n, 1)) {}

  __device__ bool valid() const { return is_finite(x_) && is_finite(y_); }

  // Calls visit(level's image, point, weight, scale) for the points that the pixel blends.
  template <class T, class Visit>
  __device__ __forceinline__ void for_each_point(const Image<T>& input, int y, int x,
                                                 Visit visit) const {
    const LogGeometry& geometry = job_.geometry;
    const auto reads = geometry.reads<OneLane>(geometry.row(y), static_cast<float>(x));
    const LevelBlend<float, int32_t> blend(reads.area);
    const auto point_on = [&](int level, LogGeometry::Reads<float> offset) {
      const auto place = [&](float coordinate, int size) {
        const float index = level_index(coordinate, level_scale<float>(level));
        return split(
            in_frame(job_.nearest ? round_to_whole(index) : index, level_size(size, level)));
      };
      return Point{place(y_ + offset.y, input.height), place(x_ + offset.x, input.width)};
    };
    if (blend.finer == 0) {
      const int corners = reads.spread > 0 ? 4 : 1;
      for (int corner = 0; corner < corners; ++corner) {
        visit(input, point_on(0, reads.corner(corner)), (1 - blend.share) / corners, 1.0f);
      }
    }
    FOV_UNROLL
    for (int up = 0; up < 2; ++up) {
      const int level = blend.finer + up;
      const float weight = up ? blend.share : 1 - blend.share;
      if (level == 0 || weight == 0) continue;
      visit(job_.mipmaps.image(slot_, level), point_on(level, reads), weight,
            level_scale<float>(level));
    }
  }

  const int64_t n;

 private:
  const WarpPart& job_;
  const int64_t slot_;
  const float x_, y_;
};

__global__ void gather_kernel(const __grid_constant__ Part<WarpPart> part) {
  const View view(part);
  const Tile tile(part.job.output);
  with_element_type(part.job.input.dtype, [&](auto zero) {
    using T = decltype(zero);
    const Image<T> input = part.job.input.image<T>(view.n),
                   output = part.job.output.image<T>(view.n);
    for (int i = 0; i < kRun && tile.holds(i); ++i) {
      float sums[kMaxChannels] = {};
      view.for_each_point(input, tile.y(i), tile.x(),
                          [&](const auto& image, Point point, float weight, float) {
                            add_sample(image, point, weight, sums);
                          });
      FOV_UNROLL
      for (int c = 0; c < kMaxChannels; ++c) {
        if (c >= output.channels) continue;
        output.at(c, tile.y(i), tile.x()) = from_float<T>(view.valid() ? sums[c] : NAN);
      }
    }
  });
}

__global__ void scatter_kernel(const __grid_constant__ Part<WarpPart> part) {
  const View view(part);
  const Tile tile(part.job.output);
  const Image<float> sums = part.job.input.image<float>(view.n);
  for (int i = 0; i < kRun && tile.holds(i) && view.valid(); ++i) {
    float values[kMaxChannels];
    with_element_type(part.job.output.dtype, [&](auto zero) {
      read_channels(part.job.output.image<decltype(zero)>(view.n), tile.y(i), tile.x(), true,
                    values);
    });
    view.for_each_point(sums, tile.y(i), tile.x(),
                        [&](const Image<float>& image, Point point, float weight, float) {
                          scatter(values, weight, point, image);
                        });
  }
}

__global__ void slope_kernel(const __grid_constant__ Part<WarpPart> part) {
  const View view(part);
  const Tile tile(part.job.output);
  const Image<float> terms = part.job.terms.image<float>(view.n);
  with_element_type(part.job.input.dtype, [&](auto zero) {
    using T = decltype(zero);
    const Image<T> input = part.job.input.image<T>(view.n),
                   gradient = part.job.output.image<T>(view.n);
    for (int i = 0; i < kRun && tile.holds(i); ++i) {
      float upstream[kMaxChannels];
      read_channels(gradient, tile.y(i), tile.x(), true, upstream);
      Slope total{};
      view.for_each_point(input, tile.y(i), tile.x(),
                          [&](const auto& image, Point point, float weight, float scale) {
                            const Slope slope = slope_at(image, point, upstream);
                            total.x += weight * scale * slope.x;
                            total.y += weight * scale * slope.y;
                          });
      terms.at(0, tile.y(i), tile.x()) = view.valid() ? total.x : NAN;
      terms.at(1, tile.y(i), tile.x()) = view.valid() ? total.y : NAN;
    }
  });
}

struct Zeros {
  static constexpr int kPerBlock = 32 * kThreads;

  float* data;
  int64_t count;
};

__global__ void clear_kernel(const Zeros zeros) {
  const int64_t first = int64_t{blockIdx.x} * Zeros::kPerBlock;
  const int64_t end = lesser(first + Zeros::kPerBlock, zeros.count);
  for (int64_t i = first + threadIdx.x; i < end; i += kThreads) zeros.data[i] = 0;
}

template <class Function>
void for_each_warp_part(const LogWarpJob& job, Function function) {
  const Batch& batch = job.input.batch;
  const int64_t views = batch.strides[0] == 0 ? batch.sizes[0] : 1, images = job.count / views;
  Mipmaps mipmaps(job.input, job.geometry.top);
  const int64_t bytes = greater<int64_t>(mipmaps.floats, 1) * sizeof(float);
  const int64_t slots = clamped<int64_t>(kLeastBudget / bytes, 1, images);
  const Scratch scratch(slots * bytes);
  mipmaps.data = scratch.as<float>();
  for (int64_t first = 0; first < job.count; first += slots * views) {
    WarpPart part{job, mipmaps, first, views};
    part.count = lesser(slots * views, job.count - first);
    function(part);
  }
}

void read_mipmaps(void (*kernel)(Part<WarpPart>), const LogWarpJob& job) {
  for_each_warp_part(job, [&](const WarpPart& part) {
    for (int level = 1; level <= job.geometry.top; ++level) filter_images(part.halving_to(level));
    launch_on_tiles(kernel, part);
  });
}

}  // namespace

void log_warp(const LogWarpJob& job) { read_mipmaps(gather_kernel, job); }
void log_warp_slopes(const LogWarpJob& job) { read_mipmaps(slope_kernel, job); }

void log_warp_adjoint(const LogWarpJob& job) {
  for_each_warp_part(job, [&](const WarpPart& part) {
    if (const Zeros zeros{part.mipmaps.data, part.count * part.mipmaps.floats}; zeros.count > 0) {
      launch(clear_kernel, divide_up<int64_t>(zeros.count, Zeros::kPerBlock), kThreads, zeros);
    }
    launch_on_tiles(scatter_kernel, part);
    for (int level = job.geometry.top; level >= 1; --level) {
      add_filter_adjoint(part.halving_to(level));
    }
  });
}

}  // namespace fov::cuda
