#pragma once

#include <vector>

#include "common/portable.h"

namespace fov::FOV_ISA {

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
  void fill_transposed(const FilterMatrix& other) {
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

}  // namespace fov::FOV_ISA
