#pragma once

#include "common/views.h"

namespace fov {

// Replaces each colour with the plain mean of them all.
struct GreyJob {
  int64_t count;
  Images input, output;
};

}  // namespace fov
