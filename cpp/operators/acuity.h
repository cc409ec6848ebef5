// Builds R-Blur's acuity tables.
#pragma once

#include "common/retina.h"

namespace fov {

// Throws unless 1 <= visual_field <= kMaxSide and 0 <= beta <= 1.
Retina make_retina(int64_t visual_field, double beta, bool quantize);

}  // namespace fov
