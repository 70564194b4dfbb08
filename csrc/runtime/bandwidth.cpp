#include "runtime/bandwidth.h"

#include <chrono>
#include <cstdint>

namespace kt {

double seconds_to_read(Pool& pool, const Region& region) {
  // One stream alone does not keep enough of a core's loads in flight.
  constexpr size_t kStreams = 4, kStreamBytes = kHugePage / kStreams;
  const auto start = std::chrono::steady_clock::now();
  pool.lead([&] {
    pool.for_each(static_cast<int>(region.size() / kHugePage), Pool::kAnySize, [&](int page, int) {
      const volatile auto* bytes = reinterpret_cast<const uint8_t*>(region.data()) + page * kHugePage;
      for (size_t at = 0; at < kStreamBytes; at += kCacheLine) {
        for (size_t stream = 0; stream < kStreams; stream++) static_cast<void>(bytes[stream * kStreamBytes + at]);
      }
    });
  });
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

}  // namespace kt
