#pragma once

#include <sys/mman.h>

#include <cstdint>

namespace fov {

// Asks for huge pages under a large, fresh host allocation, as NumPy does. Faulting it in 4 KB at a
// time would outlast most kernels. It is only advice, so a refusal does not matter.
#ifdef MADV_HUGEPAGE
inline void prefer_huge_pages(void* data, int64_t bytes) {
  constexpr uintptr_t kHugePage = 2 << 20;
  if (bytes < static_cast<int64_t>(2 * kHugePage)) return;
  const uintptr_t first = reinterpret_cast<uintptr_t>(data);
  const uintptr_t begin = (first + kHugePage - 1) & -kHugePage, end = (first + bytes) & -kHugePage;
  madvise(reinterpret_cast<void*>(begin), end - begin, MADV_HUGEPAGE);
}
#else
inline void prefer_huge_pages(void*, int64_t) {}  // macOS takes no such advice
#endif

}  // namespace fov
