// Errors on the host. Python sees a refusal as a ValueError.
#pragma once

#include <sstream>
#include <stdexcept>
#include <string>

#include "common/views.h"

namespace fov {

template <class... Parts>
[[noreturn]] __attribute__((noinline)) void refuse(const Parts&... parts) {
  std::ostringstream message;
  (message << ... << parts);
  throw std::invalid_argument(message.str());
}

template <class... Parts>
inline void require(bool condition, const Parts&... parts) {
  if (!condition) refuse(parts...);
}

// The stable ABI drops the allocator's message, which tools that search for a batch size look for.
inline void require_allocation(int status, bool on_cuda, int64_t bytes) {
  if (status == 0) return;
  throw std::runtime_error((on_cuda ? "CUDA" : "CPU") +
                           std::string(" out of memory. Tried to allocate ") +
                           std::to_string(bytes >> 20) + " MiB");
}

inline void require_finite_fixations(const PerImage<float>& fixations, int64_t count) {
  for (int64_t n = 0; n < count; ++n) {
    const float x = fixations.at(n, 0), y = fixations.at(n, 1);
    require(is_finite(x) && is_finite(y), "fixations must be finite, got (", x, ", ", y, ")");
  }
}

}  // namespace fov
