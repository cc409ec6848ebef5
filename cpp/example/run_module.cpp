// Runs a saved TorchScript transform on a binary PPM image, without Python.
//
//   run_module CORE_LIBRARY MODULE.pt INPUT.ppm OUTPUT.ppm
//
// docs/deployment.md shows how to build it.
#include <ATen/ops/empty.h>
#include <dlfcn.h>
#include <torch/csrc/jit/serialization/import.h>

#include <fstream>
#include <iostream>
#include <stdexcept>
#include <string>

namespace {

// As uint8 [3, H, W], channels last.
at::Tensor read_ppm(const std::string& path) {
  std::ifstream file(path, std::ios::binary);
  std::string magic;
  int64_t width = 0, height = 0, white = 0;
  (file >> magic >> width >> height >> white).get();
  if (!file || magic != "P6" || white != 255) throw std::runtime_error(path + ": not an 8-bit PPM");
  const at::Tensor pixels = at::empty({height, width, 3}, at::kByte);
  if (!file.read(static_cast<char*>(pixels.data_ptr()), pixels.numel())) {
    throw std::runtime_error(path + ": cut short");
  }
  return pixels.permute({2, 0, 1});
}

void write_ppm(const std::string& path, const at::Tensor& image) {
  const at::Tensor pixels = image.permute({1, 2, 0}).contiguous();
  std::ofstream file(path, std::ios::binary);
  file << "P6\n" << pixels.size(1) << ' ' << pixels.size(0) << "\n255\n";
  file.write(static_cast<const char*>(pixels.data_ptr()), pixels.numel());
  if (!file.flush()) throw std::runtime_error(path + ": cannot be written");
}

}  // namespace

int main(int count, char** arguments) try {
  if (count != 5) throw std::runtime_error("usage: run_module LIBRARY MODULE INPUT OUTPUT");
  // Loading the library registers the operators that the module calls.
  if (!dlopen(arguments[1], RTLD_NOW)) throw std::runtime_error(dlerror());
  torch::jit::Module transform = torch::jit::load(arguments[2]);
  write_ppm(arguments[4], transform.forward({read_ppm(arguments[3])}).toTensor());
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
