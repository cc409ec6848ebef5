// The output goes in blocks of kLanes rows. The pass down runs along the source's rows. A
// transposition then gives each of the block's rows a lane, so that the pass across also mixes
// whole vectors, whatever its taps. A second transposition undoes the first.
#include "cpu/separable.h"

#include <algorithm>

#include "cpu/pixels.h"
#include "cpu/threads.h"

namespace fov::FOV_ISA {
namespace {

// Pixels across a block: few enough to stay in the cache, and enough to read memory in long runs.
constexpr int kBlockWidth = 640;

// How some columns of an image lie in a row of its memory, and in a block, which has a vector for
// each element. Interleaved channels are one run of elements; planes are a run each.
struct Runs {
  int count, length;
  int64_t step;  // between a run's elements in memory
  int pitch;     // between runs in the block
  int pixel_stride, channel_stride;
  bool padded = false;  // whether a run has elements between its channels or its pixels

  Runs(const Layout& image, int columns, bool whole_pixels) {
    const int64_t last_channel = (image.channels - 1) * image.channel_stride;
    if (last_channel < image.column_stride && image.column_stride <= kMaxChannels) {
      count = step = 1;
      pixel_stride = image.column_stride;
      channel_stride = image.channels > 1 ? image.channel_stride : 0;
      padded = pixel_stride > image.channels;
      const int missing = whole_pixels ? 0 : pixel_stride - 1 - last_channel;
      length = greater(columns * pixel_stride - missing, 0);
      pitch = round_up(length, kLanes);
    } else {
      count = image.channels, length = columns, step = image.column_stride;
      pixel_stride = 1;
      pitch = channel_stride = round_up(length, kLanes);
    }
  }

  int vectors() const { return count * pitch; }
};

constexpr int kCacheLine = 64;

// The hardware loses track of so many short rows, so each output row fetches for a later one.
constexpr int kRowsAhead = 2;

template <class T>
FOV_INLINE void prefetch(const T* element, int64_t ahead) {
  __builtin_prefetch(element + ahead, 0, 2);
}

// Mixes `taps` rows, from the elements 0 to `length` of each, into every kLanes-th vector of
// `sums`.
template <int kTaps, class T>
FOV_INLINE void mix_rows(const T* first, int64_t row_stride, const float* weights, int length,
                         int64_t ahead, Floats* sums) {
  Floats factors[kTaps];
  FOV_UNROLL
  for (int t = 0; t < kTaps; ++t) factors[t] = broadcast(weights[t] * to_float(T(1)));
  for (int x = 0; x < length; x += kLanes) {
    Floats sum = factors[0] * load_unscaled(first + x);
    FOV_UNROLL
    for (int t = 1; t < kTaps; ++t) sum += factors[t] * load_unscaled(first + t * row_stride + x);
    sums[x] = sum;
    FOV_UNROLL
    for (int t = greater(kTaps - 2, 0); t < kTaps; ++t) prefetch(first + t * row_stride + x, ahead);
  }
}

template <int kVectors, class T>
FOV_INLINE void mix_many_rows(const T* first, int64_t row_stride, const float* weights, int taps,
                              int64_t ahead, Floats* sums) {
  Floats totals[kVectors] = {};
  for (int t = 0; t < taps; ++t, first += row_stride) {
    FOV_UNROLL
    for (int i = 0; i < kVectors; ++i) totals[i] += weights[t] * load_unscaled(first + i * kLanes);
    FOV_UNROLL
    for (int i = 0; i < kVectors * kLanes; i += kCacheLine / sizeof(T)) prefetch(first + i, ahead);
  }
  FOV_UNROLL
  for (int i = 0; i < kVectors; ++i) sums[i * kLanes] = totals[i] * to_float(T(1));
}

template <class T>
FOV_INLINE void mix_rows(const T* first, int64_t row_stride, const float* weights, int taps,
                         int length, int64_t ahead, Floats* sums) {
  if (taps == 1) return mix_rows<1>(first, row_stride, weights, length, ahead, sums);
  if (taps == 2) return mix_rows<2>(first, row_stride, weights, length, ahead, sums);
  if (taps == 3) return mix_rows<3>(first, row_stride, weights, length, ahead, sums);
  if (taps == 4) return mix_rows<4>(first, row_stride, weights, length, ahead, sums);
  int x = 0;
  for (; x + 3 * kLanes < length; x += 4 * kLanes) {
    mix_many_rows<4>(first + x, row_stride, weights, taps, ahead, sums + x);
  }
  for (; x < length; x += kLanes)
    mix_many_rows<1>(first + x, row_stride, weights, taps, ahead, sums + x);
}

// The slow path, for strided elements and for the last vector of an image.
template <class T>
__attribute__((noinline)) Floats mix_each_element(const T* first, int64_t step, int count,
                                                  int64_t row_stride, const float* weights,
                                                  int taps) {
  Floats sum = {};
  for (int t = 0; t < taps; ++t) {
    T elements[kLanes] = {};
    for (int i = 0; i < count; ++i) elements[i] = first[t * row_stride + i * step];
    sum += weights[t] * load_floats(elements);
  }
  return sum;
}

// Leaves squares of kLanes vectors in the block: the rows, at kLanes elements of a run.
template <class T>
__attribute__((noinline)) void pass_down(const FilterMatrix& matrix, Span rows,
                                         const Image<T> source, int left, const Runs runs,
                                         Floats* block) {
  // A vector may reach past its run, as those lanes are never used, but not past the image.
  const T* const end = &source.at(source.channels - 1, source.height - 1, source.width - 1) + 1;
  for (int run = 0; run < runs.count; ++run) {
    for (int lane = 0; lane < kLanes; ++lane) {
      Floats* const sums = block + run * runs.pitch + lane;
      const int y = rows.begin + lane;
      if (y >= rows.end || matrix.row(y)->inputs.empty()) {
        for (int x = 0; x < runs.length; x += kLanes) sums[x] = Floats{};
        continue;
      }
      const auto [inputs, first_weight] = *matrix.row(y);
      const float* const weights = matrix.weights() + first_weight;
      const T* const first = &source.at(run, inputs.begin, left);
      const bool room = end - &source.at(run, inputs.end - 1, left) >= runs.pitch;
      const int quick = runs.step != 1 ? 0 : room ? runs.pitch : runs.pitch - kLanes;
      const int next = matrix.row(lesser(y + kRowsAhead, matrix.outputs().end - 1))->inputs.end;
      const int64_t ahead = int64_t{next - inputs.end} * source.row_stride;
      mix_rows(first, source.row_stride, weights, inputs.size(), quick, ahead, sums);
      for (int x = quick; x < runs.length; x += kLanes) {
        sums[x] =
            mix_each_element(first + x * runs.step, runs.step, lesser(runs.length - x, kLanes),
                             source.row_stride, weights, inputs.size());
      }
    }
  }
}

FOV_INLINE void load_transposed(const Floats* square, Floats (&vectors)[kLanes]) {
  FOV_UNROLL
  for (int i = 0; i < kLanes; ++i) vectors[i] = square[i];
  transpose(vectors);
}

void transpose_squares(Floats* block, int count) {
  for (Floats* square = block; square != block + count; square += kLanes) {
    Floats vectors[kLanes];
    load_transposed(square, vectors);
    FOV_UNROLL
    for (int i = 0; i < kLanes; ++i) square[i] = vectors[i];
  }
}

template <int kChannels>
__attribute__((noinline)) void pass_across(const FilterMatrix& matrix, Span columns,
                                           const Floats* block, const Runs from, Floats* results,
                                           const Runs to) {
  const int left = matrix.inputs(columns).begin;
  const float* const all_weights = matrix.weights();
  const FilterMatrix::Row *row = matrix.row(columns.begin), *const end = row + columns.size();
  for (; row != end; ++row, results += to.pixel_stride) {
    const Floats* pixel = block + (row->inputs.begin - left) * from.pixel_stride;
    const float* const weights = all_weights + row->first_weight;
    Floats sums[kChannels] = {};
    const auto add = [&](int taps) FOV_ALWAYS {
      for (int t = 0; t < taps; ++t, pixel += from.pixel_stride) {
        FOV_UNROLL
        for (int c = 0; c < kChannels; ++c) sums[c] += weights[t] * pixel[c * from.channel_stride];
      }
    };
    // As constants, the usual counts unroll.
    const int taps = row->inputs.size();
    taps == 2 ? add(2) : taps == 4 ? add(4) : add(taps);
    FOV_UNROLL
    for (int c = 0; c < kChannels; ++c) results[c * to.channel_stride] = sums[c];
  }
}

template <bool kAdding, class T>
FOV_INLINE void put(T* target, Floats values) {
  store_floats(target, kAdding ? load_floats(target) + values : values);
}

// The slow path, for the last square of a run and the last block of an image.
template <bool kAdding, class T>
__attribute__((noinline)) void put_part(const Floats* square, T* first, int64_t row_stride,
                                        int rows, int count) {
  Floats vectors[kLanes];
  load_transposed(square, vectors);
  for (int y = 0; y < rows; ++y, first += row_stride) {
    if (count == kLanes) {
      put<kAdding>(first, vectors[y]);
    } else {
      store_some(first, kAdding ? load_some(first, count) + vectors[y] : vectors[y], count);
    }
  }
}

template <bool kAdding, class T>
__attribute__((noinline)) void put_block(const Floats* results, const Runs runs,
                                         const Image<T> target, Span rows, int left) {
  for (int run = 0; run < runs.count; ++run) {
    for (int x = 0; x < runs.length; x += kLanes) {
      const Floats* const square = results + run * runs.pitch + x;
      T* first = &target.at(run, rows.begin, left) + x;
      const int count = lesser(runs.length - x, kLanes);
      if (count < kLanes || rows.size() < kLanes) {
        put_part<kAdding>(square, first, target.row_stride, rows.size(), count);
        continue;
      }
      Floats vectors[kLanes];
      load_transposed(square, vectors);
      FOV_UNROLL
      for (int y = 0; y < kLanes; ++y, first += target.row_stride) put<kAdding>(first, vectors[y]);
    }
  }
}

struct Product {
  const FilterMatrix &down, &across;
  ImageOf source, target;
  bool adding;

  void compute(Span rows, Span columns, Workspace& workspace) const {
    const Span inputs = across.inputs(columns);
    const Runs from(source.images, inputs.size(), /*whole_pixels=*/false);
    const Runs to(target.images, columns.size(), /*whole_pixels=*/true);
    Floats* const block = workspace.reserve(from.vectors() + to.vectors());
    Floats* const results = block + from.vectors();
    if (!inputs.empty()) {
      with_image(source.images, source.n,
                 [&](auto image) { pass_down(down, rows, image, inputs.begin, from, block); });
      transpose_squares(block, from.vectors());
    }
    if (to.padded) std::fill_n(results, to.vectors(), Floats{});
    constexpr decltype(&pass_across<1>) kPasses[] = {pass_across<1>, pass_across<2>, pass_across<3>,
                                                     pass_across<4>};
    kPasses[source.images.channels - 1](across, columns, block, from, results, to);
    if (adding) {
      put_block<true>(results, to, target.images.image<float>(target.n), rows, columns.begin);
    } else {
      with_image(target.images, target.n,
                 [&](auto image) { put_block<false>(results, to, image, rows, columns.begin); });
    }
  }
};

}  // namespace

void FilterMatrix::fill_transposed(const FilterMatrix& other) {
  const int size = other.outputs_.size();
  outputs_ = other.inputs(other.outputs_);
  rows_.resize(outputs_.size());
  weights_.resize(greater(weights_.size(), other.weights_.size()));
  Span readers{0, 0};
  for (int input = outputs_.begin, count = 0; input < outputs_.end; ++input) {
    while (readers.end < size && other.rows_[readers.end].inputs.begin <= input) ++readers.end;
    while (other.rows_[readers.begin].inputs.end <= input) ++readers.begin;
    rows_[input - outputs_.begin] = {readers, count};
    for (int reader = readers.begin; reader < readers.end; ++reader) {
      const Row& row = other.rows_[reader];
      weights_[count++] = other.weights_[row.first_weight + input - row.inputs.begin];
    }
  }
}

void SeparableFilter::multiply(const FilterMatrix& down, const FilterMatrix& across, ImageOf source,
                               ImageOf target, bool adding) {
  const Span rows = down.outputs(), columns = across.outputs();
  if (rows.empty() || columns.empty()) return;
  const Product product{down, across, source, target, adding};
  const int widest = greater(columns.size(), across.inputs(columns).size());
  const int width = round_up(divide_up(columns.size(), divide_up(widest, kBlockWidth)), kLanes);
  const int64_t work = int64_t{widest} * greater(rows.size(), down.inputs(rows).size());
  const int threads = clamped<int64_t>(work / kFilteredPerThread, 1, workspaces_.size());
  std::atomic<int> workers = 0;
  run_tasks(divide_up(rows.size(), kLanes), threads, [&] {
    return [&, &workspace = workspaces_[workers++]](int64_t task) {
      const int top = rows.begin + task * kLanes;
      for (int left = columns.begin; left < columns.end; left += width) {
        product.compute(Span{top, top + kLanes} & rows, Span{left, left + width} & columns,
                        workspace);
      }
    };
  });
}

}  // namespace fov::FOV_ISA
