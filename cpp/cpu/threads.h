// Shares work among torch's intra-op threads.
#pragma once

#include <torch/csrc/stable/c/shim.h>
#include <torch/headeronly/util/shim_utils.h>

#include <atomic>

#include "common/portable.h"

namespace fov::FOV_ISA {

// As many threads as torch allows, but none with less than `grain` units of the work.
inline int threads_for(int64_t work, int64_t grain) {
  uint32_t threads;
  TORCH_ERROR_CODE_CHECK(torch_get_num_threads(&threads));
  return clamped<int64_t>(work / grain, 1, threads);
}

// Runs the tasks 0 to count - 1. Each thread calls `make_worker` once, for a function of a task
// that may own scratch memory, and takes tasks as it becomes free, since their costs differ.
template <class MakeWorker>
void run_tasks(int64_t count, int threads, MakeWorker make_worker) {
  std::atomic<int64_t> next = 0;
  auto drain = [&] {
    auto work = make_worker();
    for (int64_t task = next++; task < count; task = next++) work(task);
  };
  if (threads == 1 || count == 1) return drain();
  const auto call = [](int64_t, int64_t, void* function) {
    (*static_cast<decltype(drain)*>(function))();
  };
  TORCH_ERROR_CODE_CHECK(torch_parallel_for(0, lesser<int64_t>(count, threads), 1, call, &drain));
}

// Runs a `Worker`, built from the job and its share of the threads, on each image. A small batch of
// large images gets its threads within each image instead. A thread takes `grain` pixels at least.
template <class Worker, class Job>
void share_images(const Job& job, int64_t pixels, int64_t grain) {
  const int threads = threads_for(job.count * pixels, grain);
  const bool within = job.count < 2 * threads && pixels >= threads * grain;
  run_tasks(job.count, within ? 1 : threads, [&] { return Worker(job, within ? threads : 1); });
}

// Calls work(n, rows) on bands of rows that cover `count` images. For kernels without scratch.
template <class Work>
void for_each_band(int64_t count, int height, int width, int threads, Work work) {
  constexpr int kPixelsPerBand = 1 << 14;
  const int rows = lesser(divide_up(kPixelsPerBand, width), height),
            bands = divide_up(height, rows);
  run_tasks(count * bands, threads, [&] {
    return [&](int64_t task) {
      const int first = task % bands * rows;
      work(task / bands, Span{first, lesser(first + rows, height)});
    };
  });
}

}  // namespace fov::FOV_ISA
