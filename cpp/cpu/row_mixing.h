// A separable filter's pass down, which mixes an image's rows where they lie, in any layout.
#pragma once

#include "cpu/filter_matrix.h"
#include "cpu/pixels.h"

namespace fov::FOV_ISA {

// How some columns of an image lie in a row of its memory, and in scratch memory.
// Interleaved channels are one run of elements; planes are a run each.
struct Runs {
  int count, length;
  int64_t step;  // between a run's elements in memory
  int pitch;     // between runs in scratch memory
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

template <class T>
FOV_INLINE void prefetch(const T* element, int64_t ahead) {
  __builtin_prefetch(element + ahead, 0, 2);
}

// Mixes the elements 0 to `length` of kTaps rows into every kApart-th vector of `sums`.
template <int kApart, int kTaps, class T>
FOV_INLINE void mix_rows(const T* first, int64_t row_stride, const float* weights, int length,
                         int64_t ahead, Floats* sums) {
  Floats factors[kTaps];
  FOV_UNROLL
  for (int t = 0; t < kTaps; ++t) factors[t] = broadcast(weights[t] * to_float(T(1)));
  for (int x = 0; x < length; x += kLanes, sums += kApart) {
    Floats sum = factors[0] * load_unscaled(first + x);
    FOV_UNROLL
    for (int t = 1; t < kTaps; ++t) sum += factors[t] * load_unscaled(first + t * row_stride + x);
    *sums = sum;
    FOV_UNROLL
    for (int t = greater(kTaps - 2, 0); t < kTaps; ++t) prefetch(first + t * row_stride + x, ahead);
  }
  // A run that starts within a cache line ends in one more.
  FOV_UNROLL
  for (int t = greater(kTaps - 2, 0); t < kTaps; ++t)
    prefetch(first + t * row_stride + length - 1, ahead);
}

template <int kApart, int kVectors, class T>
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
  for (int i = 0; i < kVectors; ++i) sums[i * kApart] = totals[i] * to_float(T(1));
}

template <int kApart, class T>
FOV_INLINE void mix_rows(const T* first, int64_t row_stride, const float* weights, int taps,
                         int length, int64_t ahead, Floats* sums) {
  if (taps == 1) return mix_rows<kApart, 1>(first, row_stride, weights, length, ahead, sums);
  if (taps == 2) return mix_rows<kApart, 2>(first, row_stride, weights, length, ahead, sums);
  if (taps == 3) return mix_rows<kApart, 3>(first, row_stride, weights, length, ahead, sums);
  if (taps == 4) return mix_rows<kApart, 4>(first, row_stride, weights, length, ahead, sums);
  int x = 0;
  for (; x + 3 * kLanes < length; x += 4 * kLanes, sums += 4 * kApart) {
    mix_many_rows<kApart, 4>(first + x, row_stride, weights, taps, ahead, sums);
  }
  for (; x < length; x += kLanes, sums += kApart) {
    mix_many_rows<kApart, 1>(first + x, row_stride, weights, taps, ahead, sums);
  }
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

// The outputs of `matrix` on the columns of `source` from `left` on.
template <class T>
class RowMixer {
 public:
  FOV_INLINE RowMixer(const FilterMatrix& matrix, const Image<T>& source, int left,
                      const Runs& runs)
      : matrix_(matrix),
        source_(source),
        left_(left),
        runs_(runs),
        end_(&source.at(source.channels - 1, source.height - 1, source.width - 1) + 1) {}

  // Writes a run of output y to every kApart-th vector of `sums`. The hardware loses track of so
  // many short rows, so it also fetches what `later_run` of output `later_y` reads.
  template <int kApart>
  FOV_INLINE void mix(int run, int y, int later_run, int later_y, Floats* sums) const {
    const auto [inputs, first_weight] = *matrix_.row(y);
    if (inputs.empty() || runs_.length == 0) return clear<kApart>(sums);
    const float* const weights = matrix_.weights() + first_weight;
    const T* const first = &source_.at(run, inputs.begin, left_);
    // A vector may reach past its run, as those lanes are never used, but not past the image.
    const bool room = end_ - &source_.at(run, inputs.end - 1, left_) >= runs_.pitch;
    const int quick = runs_.step != 1 ? 0 : room ? runs_.pitch : runs_.pitch - kLanes;
    const int64_t ahead =
        (later_run - run) * source_.channel_stride +
        int64_t{matrix_.row(later_y)->inputs.end - inputs.end} * source_.row_stride;
    mix_rows<kApart>(first, source_.row_stride, weights, inputs.size(), quick, ahead, sums);
    for (int x = quick; x < runs_.length; x += kLanes) {
      sums[x / kLanes * kApart] =
          mix_each_element(first + x * runs_.step, runs_.step, lesser(runs_.length - x, kLanes),
                           source_.row_stride, weights, inputs.size());
    }
  }

  template <int kApart>
  FOV_INLINE void clear(Floats* sums) const {
    for (int x = 0; x < runs_.length; x += kLanes, sums += kApart) *sums = Floats{};
  }

 private:
  const FilterMatrix& matrix_;
  const Image<T> source_;
  const int left_;
  const Runs runs_;
  const T* const end_;
};

}  // namespace fov::FOV_ISA
