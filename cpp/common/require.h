// Errors on the host. Python sees them as ValueError.
#pragma once

#include <sstream>
#include <stdexcept>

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

inline void require_finite_fixations(const PerImage<float>& fixations, int64_t count) {
  for (int64_t n = 0; n < count; ++n) {
    const float x = fixations.at(n, 0), y = fixations.at(n, 1);
    require(is_finite(x) && is_finite(y), "fixations must be finite, got (", x, ", ", y, ")");
  }
}

}  // namespace fov
