// The output goes in blocks of kLanes rows. The pass down runs along the source's rows. A
// transposition then gives each of the block's rows a lane, so that the pass across also mixes
// whole vectors, whatever its taps. A second transposition undoes the first.
#include "cpu/separable.h"

#include <algorithm>

#include "cpu/row_mixing.h"

namespace fov::FOV_ISA {
namespace {

// Pixels across a block: few enough to stay in the cache, and enough to read memory in long runs.
constexpr int kBlockWidth = 640;

// Leaves squares of kLanes vectors in the block: the rows, at kLanes elements of a run.
template <class T>
__attribute__((noinline)) void pass_down(const FilterMatrix& matrix, Span rows,
                                         const Image<T> source, int left, const Runs runs,
                                         Floats* block) {
  constexpr int kRowsAhead = 4;
  const RowMixer<T> mixer(matrix, source, left, runs);
  for (int run = 0; run < runs.count; ++run) {
    for (int y = rows.begin; y < rows.begin + kLanes; ++y) {
      Floats* const sums = block + run * runs.pitch + (y - rows.begin);
      if (y < rows.end) {
        mixer.template mix<kLanes>(run, y, run, lesser(y + kRowsAhead, matrix.outputs().end - 1),
                                   sums);
      } else {
        mixer.template clear<kLanes>(sums);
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

void SeparableFilter::multiply(const FilterMatrix& down, const FilterMatrix& across, ImageOf source,
                               ImageOf target, bool adding) {
  const Span rows = down.outputs(), columns = across.outputs();
  if (rows.empty() || columns.empty()) return;
  const Product product{down, across, source, target, adding};
  const int widest = greater(columns.size(), across.inputs(columns).size());
  const int width = round_up(divide_up(columns.size(), divide_up(widest, kBlockWidth)), kLanes);
  const int64_t work = int64_t{widest} * greater(rows.size(), down.inputs(rows).size());
  const int blocks = divide_up(rows.size(), kLanes);
  workspaces_.run(blocks, work / kFilteredPerThread, [&](int block, Workspace& workspace) {
    const int top = rows.begin + block * kLanes;
    for (int left = columns.begin; left < columns.end; left += width) {
      product.compute(Span{top, top + kLanes} & rows, Span{left, left + width} & columns,
                      workspace);
    }
  });
}

}  // namespace fov::FOV_ISA
