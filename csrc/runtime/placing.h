// Puts parts of a region on a pool's nodes.
#pragma once

#include "runtime/pool.h"

namespace kt {

// Takes the memory now, from that node's processors. So without a binding it lands there, while there is room.
inline void commit(Pool& pool, int node, const Region& region, size_t offset, size_t bytes) {
  const std::vector<int>& cpus = pool.nodes().at(node).cpus;
  const auto pages_of = [&](int other) { return other == node ? static_cast<int>(divide_up(bytes, kHugePage)) : 0; };
  pool.lead([&] {
    pool.for_shares(pages_of, Pool::kAnySize, [&](int, size_t begin, size_t end, int) {
      const ScopedAffinity affinity(cpus);  // the worker may be another node's
      region.commit(offset + begin * kHugePage, offset + std::min(bytes, end * kHugePage));
    });
  });
}

// Commits all of it, each node the share that its workers take of a phase over the whole.
inline void spread(Pool& pool, const Region& region) {
  const int nodes = static_cast<int>(pool.nodes().size()),
            pages = static_cast<int>(divide_up(region.size(), kHugePage));
  for (int node = 0; node < nodes; node++) {
    const Share share = Share::of(pages, node, nodes);
    commit(pool, node, region, share.first * kHugePage, share.count * kHugePage);
  }
}

}  // namespace kt
