// The output goes a row at a time. After the pass down, the elements that a vector of outputs reads
// lie close together, so permutations of a few vectors collect them.
#include "cpu/bilinear.h"

#include "cpu/row_mixing.h"

namespace fov::FOV_ISA {
namespace {

// The most elements that are permuted. Those of a longer window are loaded one by one.
constexpr int kLongestWindow = 4 * kLanes;

// An Interval whose taps take less arithmetic, since they are never widened.
struct TwoTapAxis {
  struct Taps {
    Span span;
    Coordinate point;

    FOV_INLINE float weight(int input) const {
      return input == point.index ? 1 - point.fraction : point.fraction;
    }
  };

  Interval interval;

  FOV_INLINE Taps taps(int output) const {
    const Coordinate point = interval.at(output);
    return {interval.neighbours(point), point};
  }
};

// Returns the length of the longest window.
int find_reads(const FilterMatrix& matrix, const Runs from, const Runs to, WindowReads* reads) {
  const Span read = matrix.inputs(matrix.outputs());
  int longest = 0;
  for (int x = 0, element = 0; x < matrix.outputs().end; ++x) {
    const auto [inputs, first_weight] = *matrix.row(x);
    const float* const weights = matrix.weights() + first_weight;
    // A single tap counts twice, since a second one of no weight could bring in a NaN.
    const int taps = inputs.size();
    const float near = taps == 2 ? weights[0] : taps == 1 ? weights[0] / 2 : 0;
    const float far = taps == 2 ? weights[1] : near;
    const int pixel =
        greater(lesser(inputs.begin, read.end - 1) - read.begin, 0) * from.pixel_stride;
    for (int c = 0; c < to.pixel_stride; ++c, ++element) {
      WindowReads& vector = reads[element / kLanes];
      const int lane = element % kLanes;
      if (lane == 0) vector = {{}, {}, pixel};
      const int first = pixel + c * from.channel_stride - vector.window;
      const int second = first + (taps == 2 ? from.pixel_stride : 0);
      vector.indices[0][lane] = first, vector.indices[1][lane] = second;
      vector.weights[0][lane] = near, vector.weights[1][lane] = far;
      longest = greater(longest, second + 1);
    }
  }
  return longest;
}

template <int kWindow, class T>
FOV_INLINE void pass_across(const float* row, const WindowReads* reads, int length, T* target) {
  const auto mixed = [&]() FOV_ALWAYS {
    const float* const window = row + reads->window;
    const Floats sum = reads->weights[0] * look_up<kWindow>(window, reads->indices[0]) +
                       reads->weights[1] * look_up<kWindow>(window, reads->indices[1]);
    return reads->weights[1] != 0 ? sum : Floats{};  // black off the image, even beside a NaN
  };
  int x = 0;
  for (; x + kLanes <= length; x += kLanes, ++reads) {
    store_floats(target + x, mixed());
    __builtin_prefetch(target + x + 2048 / sizeof(T), 1);
  }
  if (x < length) store_some(target + x, mixed(), length - x);
}

struct Resizing {
  const FilterMatrix& down;
  int left;  // the first column that is read
  Runs from, to;
  const WindowReads* reads;
  int window;

  template <class T>
  __attribute__((noinline)) void compute(const Image<T> source, const Image<T> target, Span rows,
                                         Workspace& workspace) const {
    constexpr int kRowsAhead = 8;
    const RowMixer<T> mixer(down, source, left, from);
    const int vectors = (from.pitch + kLongestWindow) / kLanes, length = to.length;
    Floats *ready = workspace.reserve(2 * vectors), *next = ready + vectors;
    for (int run = 0; run < to.count; ++run) {
      // Each row is mixed a turn before it is read, since a load across fresh stores would stall.
      for (int y = rows.begin; y <= rows.end; ++y, std::swap(ready, next)) {
        if (y < rows.end) {
          const bool wraps = y + kRowsAhead >= rows.end;
          const int later = lesser(y + kRowsAhead - (wraps ? rows.size() : 0), rows.end - 1);
          mixer.template mix<1>(run, y, run + wraps, later, next);
        }
        if (y == rows.begin) continue;
        const float* const row = reinterpret_cast<const float*>(ready);
        T* const output = &target.at(run, y - 1, 0);
        if (kLanes < 8 || window > kLongestWindow) {
          pass_across<INT32_MAX>(row, reads, length, output);
        } else if (window > 2 * kLanes) {
          pass_across<kLongestWindow>(row, reads, length, output);
        } else if (window > kLanes) {
          pass_across<2 * kLanes>(row, reads, length, output);
        } else {
          pass_across<kLanes>(row, reads, length, output);
        }
      }
    }
  }
};

}  // namespace

bool BilinearFilter::takes(const Layout& source, const Layout& target) {
  return Runs(source, 1, true).count == Runs(target, 1, true).count;
}

void BilinearFilter::apply(const Interval& rows, const Interval& columns, ImageOf source,
                           ImageOf target) {
  const Shape shape = target.images;
  rows_.fill(TwoTapAxis{rows}, shape.height);
  columns_.fill(TwoTapAxis{columns}, shape.width);
  const Span inputs = columns_.inputs(columns_.outputs());
  const Runs from(source.images, inputs.size(), /*whole_pixels=*/false);
  const Runs to(target.images, shape.width, /*whole_pixels=*/true);
  reads_.resize(to.pitch / kLanes);
  const int window = find_reads(columns_, from, to, reads_.data());
  const Resizing resizing{rows_, inputs.begin, from, to, reads_.data(), window};
  const int height = divide_up(kFilteredPerThread, greater(inputs.size(), shape.width));
  const int bands = divide_up(shape.height, height);
  workspaces_.run(bands, bands, [&](int band, Workspace& workspace) {
    with_image(source.images, source.n, [&](auto image) {
      resizing.compute(image, target.images.image<typename decltype(image)::Element>(target.n),
                       {band * height, lesser((band + 1) * height, shape.height)}, workspace);
    });
  });
}

}  // namespace fov::FOV_ISA
