#pragma once

#include <cstddef>
#include <deque>
#include <utility>

namespace fov {

// The result of build() for `key`, from a small cache that each call site has to itself. One cache
// a thread needs no lock, which a forked DataLoader worker could inherit held.
template <class Key, class Build>
auto cached(const Key& key, Build build) {
  constexpr size_t kCapacity = 64;
  thread_local std::deque<std::pair<Key, decltype(build())>> cache;
  for (const auto& [known, value] : cache) {
    if (known == key) return value;
  }
  if (cache.size() == kCapacity) cache.pop_back();
  return cache.emplace_front(key, build()).second;
}

}  // namespace fov
