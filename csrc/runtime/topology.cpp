// Raw system calls, so that the extension needs neither libnuma nor hwloc.
#include "runtime/topology.h"

#ifdef __linux__
#include <sys/syscall.h>
#include <unistd.h>
#endif

namespace kt {

#ifdef __linux__
namespace {

using Mask = std::vector<unsigned long>;
constexpr size_t kWordBits = 8 * sizeof(unsigned long);
constexpr size_t kMostCpus = 8192, kMostNodes = 1024;  // the kernel's own limits

Mask mask_of(const std::vector<int>& members, size_t bits) {
  Mask mask(bits / kWordBits);
  for (const size_t member : members) {
    if (member < bits) mask[member / kWordBits] |= 1ul << member % kWordBits;
  }
  return mask;
}

void set_affinity(const Mask& mask) { syscall(SYS_sched_setaffinity, 0, kMostCpus / 8, mask.data()); }

enum Policy { kPreferred = 1, kBind = 2, kInterleave = 3 };  // MPOL_*

bool set_policy(void* memory, size_t bytes, Policy policy, const std::vector<int>& nodes) {
  if (nodes[0] < 0) return false;  // a sandbox may answer by killing
  return syscall(SYS_mbind, memory, bytes, policy, mask_of(nodes, kMostNodes).data(), kMostNodes + 1, 0) == 0;
}

}  // namespace

ScopedAffinity::ScopedAffinity(const std::vector<int>& cpus) {
  if (cpus.empty()) return;
  Mask previous(kMostCpus / kWordBits);
  if (syscall(SYS_sched_getaffinity, 0, kMostCpus / 8, previous.data()) < 0) return;
  previous_ = std::move(previous);
  set_affinity(mask_of(cpus, kMostCpus));
}

ScopedAffinity::~ScopedAffinity() {
  if (!previous_.empty()) set_affinity(previous_);
}

bool place_on(void* memory, size_t bytes, const Node& node, bool strict) {
  return set_policy(memory, bytes, strict ? kBind : kPreferred, {node.id});
}

bool interleave(void* memory, size_t bytes, const std::vector<Node>& nodes) {
  std::vector<int> ids;
  for (const Node& node : nodes) ids.push_back(node.id);
  return set_policy(memory, bytes, kInterleave, ids);
}
#else
ScopedAffinity::ScopedAffinity(const std::vector<int>&) {}
ScopedAffinity::~ScopedAffinity() = default;
bool place_on(void*, size_t, const Node&, bool) { return false; }
bool interleave(void*, size_t, const std::vector<Node>&) { return false; }
#endif

}  // namespace kt
