// Stands in for cpp/cuda/runtime.h, so that the CUDA kernels run on the host: one block at a time,
// with a thread for each CUDA thread and a barrier for __syncthreads.
#pragma once

#include <mutex>
#include <optional>
#include <stdexcept>
#include <thread>
#include <vector>

#include "barrier.h"
#include "common/kernels.h"

#define __global__
#define __device__
#define __grid_constant__
#define __forceinline__ inline
#define __launch_bounds__(...)
#define __shared__ static

struct dim3 {
  unsigned x, y, z;
  constexpr dim3(unsigned x = 1, unsigned y = 1, unsigned z = 1) : x(x), y(y), z(z) {}
};

inline thread_local dim3 threadIdx, blockIdx;
inline std::optional<Barrier> block_barrier;

inline void __syncthreads() { block_barrier->wait(); }

template <class T>
void atomicAdd(T* sum, std::common_type_t<T> term) {
  static std::mutex mutex;
  const std::lock_guard lock(mutex);
  *sum += term;
}

inline void atomicOr(uint32_t* bits, uint32_t more) {
  __atomic_fetch_or(bits, more, __ATOMIC_RELAXED);
}

namespace fov::cuda {

// A tenth of a GPU's, so that a batch which the host can manage is taken in parts.
constexpr int64_t kLeastBudget = 16 << 20;

template <class Arguments>
void launch(void (*kernel)(Arguments), dim3 blocks, int threads, const Arguments& arguments) {
  static_assert(sizeof(Arguments) <= 4096, "CUDA's limit on the arguments of a kernel");
  if (blocks.x - 1 >= (1u << 31) - 1 || blocks.y - 1 >= 65535 || blocks.z - 1 >= 65535) {
    throw std::runtime_error("invalid launch configuration");
  }
  block_barrier.emplace(threads);
  std::vector<std::thread> block;
  for (int thread = 0; thread < threads; ++thread) {
    block.emplace_back([&, thread] {
      threadIdx = dim3(thread, 0, 0);
      for (blockIdx.z = 0; blockIdx.z < blocks.z; ++blockIdx.z) {
        for (blockIdx.y = 0; blockIdx.y < blocks.y; ++blockIdx.y) {
          for (blockIdx.x = 0; blockIdx.x < blocks.x; ++blockIdx.x) {
            kernel(arguments);
            __syncthreads();  // the next block reuses the shared memory
          }
        }
      }
    });
  }
  for (std::thread& thread : block) thread.join();
}

// Filled with NaN, so that reading what was never written spoils the result.
class Scratch {
 public:
  explicit Scratch(int64_t bytes) : bytes_(bytes, 0xFF) {}

  template <class T>
  T* as() const {
    return reinterpret_cast<T*>(bytes_.data());
  }

 private:
  mutable std::vector<unsigned char> bytes_;
};

inline void install(const Kernels& kernels) { offer_cpu_kernels("cuda-on-host", kernels); }

}  // namespace fov::cuda
