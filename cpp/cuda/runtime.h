// All that the kernels need of the CUDA runtime and of torch. The tests replace this one file to
// run the same kernels on the host. The operator has already made the images' device current.
#pragma once

#include <cuda_runtime.h>
#include <torch/csrc/inductor/aoti_torch/c/shim.h>
#include <torch/headeronly/util/shim_utils.h>

#include <stdexcept>
#include <string>

#include "common/kernels.h"
#include "common/require.h"

namespace fov::cuda {

// The scratch that a call may take however small its output. Each further part costs about 25 us.
constexpr int64_t kLeastBudget = 160 << 20;

inline void check(cudaError_t status) {
  if (status != cudaSuccess) {
    throw std::runtime_error(std::string("fovtransforms: ") + cudaGetErrorString(status));
  }
}

inline int current_device() {
  int32_t device;
  TORCH_ERROR_CODE_CHECK(aoti_torch_get_current_device_index(&device));
  return device;
}

template <class Arguments>
void launch(void (*kernel)(Arguments), dim3 blocks, int threads, const Arguments& arguments) {
  void* stream;
  TORCH_ERROR_CODE_CHECK(aoti_torch_get_current_cuda_stream(current_device(), &stream));
  kernel<<<blocks, threads, 0, static_cast<cudaStream_t>(stream)>>>(arguments);
  check(cudaGetLastError());
}

// Memory from torch's allocator, which orders its reuse by stream and knows about graph capture.
class Scratch {
 public:
  explicit Scratch(int64_t bytes) {
    const int64_t stride = 1;
    require_allocation(
        aoti_torch_empty_strided(1, &bytes, &stride, aoti_torch_dtype_uint8(),
                                 aoti_torch_device_type_cuda(), current_device(), &tensor_),
        true, bytes);
    aoti_torch_get_data_ptr(tensor_, &data_);
  }
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;
  ~Scratch() { aoti_torch_delete_tensor_object(tensor_); }

  template <class T>
  T* as() const {
    return static_cast<T*>(data_);
  }

 private:
  AtenTensorHandle tensor_;
  void* data_;
};

inline void install(const Kernels& kernels) { install_cuda_kernels(kernels); }

}  // namespace fov::cuda
