// Separable filters of any width, and their adjoints: glimpses, cortical crops and mipmaps.
#pragma once

#include <vector>

#include "common/resample.h"
#include "cpu/simd.h"

namespace fov::FOV_ISA {

// The fewest pixels, of the larger of the input and the output, that are worth a thread.
constexpr int kFilteredPerThread = 1 << 16;

// One axis of a filter, as a banded matrix.
class FilterMatrix {
 public:
  struct Row {
    Span inputs;
    int first_weight;
  };

  template <class Axis>
  void fill(const Axis axis, int size) {
    outputs_ = {0, size};
    rows_.resize(size);
    size_t count = 0;
    for (int output = 0; output < size; ++output) {
      const auto taps = axis.taps(output);
      rows_[output] = {taps.span, static_cast<int>(count)};
      if (weights_.size() < count + taps.span.size()) weights_.resize(2 * count + taps.span.size());
      for (int i = taps.span.begin; i < taps.span.end; ++i) weights_[count++] = taps.weight(i);
    }
  }

  // Its outputs are the inputs that `other` reads.
  void fill_transposed(const FilterMatrix& other);

  Span outputs() const { return outputs_; }
  Span inputs(Span outputs) const {
    return {row(outputs.begin)->inputs.begin, row(outputs.end - 1)->inputs.end};
  }
  const Row* row(int output) const { return &rows_[output - outputs_.begin]; }
  const float* weights() const { return weights_.data(); }

 private:
  Span outputs_;
  std::vector<Row> rows_;
  std::vector<float> weights_;
};

// Image n of a batch.
struct ImageOf {
  const Images& images;
  int64_t n;
};

// Scratch vectors that only ever grow.
class Workspace {
 public:
  Floats* reserve(int64_t count) {
    if (count > count_) vectors_ = allocate_vectors(count_ = count + count / 2);
    return vectors_.get();
  }

 private:
  std::unique_ptr<Floats[]> vectors_;
  int64_t count_ = 0;
};

// Keeps its memory from one image to the next.
class SeparableFilter {
 public:
  explicit SeparableFilter(int threads = 1) : workspaces_(threads) {}

  // The target is dense, or rows of quads. Quads get zeros in their unused lanes.
  template <class Axis>
  void apply(const Axis& rows, const Axis& columns, ImageOf source, ImageOf target) {
    rows_.fill(rows, target.images.height);
    columns_.fill(columns, target.images.width);
    multiply(rows_, columns_, source, target, /*adding=*/false);
  }

  // `sums` is float32.
  template <class Axis>
  void add_adjoint(const Axis& rows, const Axis& columns, ImageOf gradient, ImageOf sums) {
    rows_.fill(rows, gradient.images.height);
    columns_.fill(columns, gradient.images.width);
    transposed_rows_.fill_transposed(rows_);
    transposed_columns_.fill_transposed(columns_);
    multiply(transposed_rows_, transposed_columns_, gradient, sums, /*adding=*/true);
  }

 private:
  void multiply(const FilterMatrix& rows, const FilterMatrix& columns, ImageOf source,
                ImageOf target, bool adding);

  FilterMatrix rows_, columns_, transposed_rows_, transposed_columns_;
  std::vector<Workspace> workspaces_;  // one for each thread
};

}  // namespace fov::FOV_ISA
