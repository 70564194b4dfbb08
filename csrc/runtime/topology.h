// Placing threads and memory on NUMA nodes. Python reads the topology and passes in what to use.
#pragma once

#include <cstddef>
#include <vector>

namespace kt {

struct Node {
  int id;  // negative if memory may not be bound to it
  int threads;
  std::vector<int> cpus;  // empty: the threads may run anywhere
};

// Keeps the calling thread on some processors for as long as it lives. With none, or if denied, it does nothing.
class ScopedAffinity {
 public:
  explicit ScopedAffinity(const std::vector<int>& cpus);
  ~ScopedAffinity();
  ScopedAffinity(const ScopedAffinity&) = delete;
  ScopedAffinity& operator=(const ScopedAffinity&) = delete;

 private:
  std::vector<unsigned long> previous_;
};

// Takes pages that are not yet touched from one node. When that is full, a strict binding evicts its cached files and
// then fails, where a loose one goes to another node. False if the system denies it.
bool place_on(void* memory, size_t bytes, const Node& node, bool strict);

// Spreads pages that are not yet touched evenly over the nodes. False if the system denies it.
bool interleave(void* memory, size_t bytes, const std::vector<Node>& nodes);

}  // namespace kt
