// Separable filters of any width, and their adjoints: for glimpses, cortical crops and mipmaps.
#pragma once

#include <atomic>
#include <vector>

#include "common/resample.h"
#include "cpu/filter_matrix.h"
#include "cpu/simd.h"
#include "cpu/threads.h"

namespace fov::FOV_ISA {

// The fewest pixels, of the larger of the input and the output, that are worth a thread.
constexpr int kFilteredPerThread = 1 << 16;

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

// One for each thread that a filter may use.
class Workspaces {
 public:
  explicit Workspaces(int threads) : workspaces_(threads) {}

  // Calls work(task, workspace) for the tasks 0 to count - 1, on at most `threads` threads.
  template <class Work>
  void run(int count, int64_t threads, Work work) {
    std::atomic<int> workers = 0;
    run_tasks(count, clamped<int64_t>(threads, 1, workspaces_.size()), [&] {
      return [&, &workspace = workspaces_[workers++]](int task) { work(task, workspace); };
    });
  }

 private:
  std::vector<Workspace> workspaces_;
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
  Workspaces workspaces_;
};

}  // namespace fov::FOV_ISA
