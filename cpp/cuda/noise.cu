#include "cuda/noise.h"

#include <type_traits>

namespace fov::cuda {
namespace {

template <class In, class Out>
__device__ __forceinline__ void add_noise_to_tile(const Image<In>& input, const Image<Out>& output,
                                                  float deviation, uint64_t seed) {
  fill_tile(output, [&](int y, int x, Out(&results)[kMaxChannels]) {
    In elements[kMaxChannels];
    read_elements(input, y, x, elements);
    float noise[3] = {};
    add_noise_to<OneLane>(noise, deviation, seed, y, static_cast<uint32_t>(x));
    FOV_UNROLL
    for (int c = 0; c < kMaxChannels; ++c) {
      results[c] =
          from_float<Out>(to_float(elements[c]) + (c < input.colours() ? noise[c % 3] : 0));
    }
  });
}

template <bool kToFloat>
__global__ void noise_kernel(const __grid_constant__ Part<NoiseJob> part) {
  const NoiseJob& job = part.job;
  const int64_t n = part.image();
  with_element_type(job.input.dtype, [&](auto zero) {
    using Out = std::conditional_t<kToFloat, float, decltype(zero)>;
    add_noise_to_tile(job.input.image<decltype(zero)>(n), job.output.image<Out>(n),
                      job.noise.deviation, job.noise.seeds.at(n));
  });
}

}  // namespace

void add_noise_as_float(const Part<NoiseJob>& part) { launch_on_tiles(noise_kernel<true>, part); }

void add_noise(const NoiseJob& job) { launch_on_tiles(noise_kernel<false>, job); }

}  // namespace fov::cuda
