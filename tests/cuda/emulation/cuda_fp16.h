// Stands in for CUDA's header, with enough of the language for a kernel to run on the CPU: a thread for each lane.
// It shows nothing of PTX, of timing or of a real launch.
#pragma once

#include <barrier>
#include <cmath>
#include <cstdint>
#include <thread>
#include <vector>

#define __global__

struct __half {
  uint16_t bits;
};

inline float __half2float(__half half) {
  const int exponent = half.bits >> 10 & 31, fraction = half.bits & 1023;
  const float size = std::ldexp(static_cast<float>(exponent ? fraction + 1024 : 2 * fraction), exponent - 25);
  return half.bits >> 15 ? -size : size;
}

struct Index {
  unsigned x, y;
};
struct Warp {
  std::barrier<> barrier{32};
  float values[32];
};
inline thread_local Index blockIdx, threadIdx;
inline thread_local Warp* this_warp;

inline float __shfl_down_sync(unsigned, float value, unsigned distance) {
  this_warp->values[threadIdx.x] = value;
  this_warp->barrier.arrive_and_wait();
  const float other = threadIdx.x + distance < 32 ? this_warp->values[threadIdx.x + distance] : value;
  this_warp->barrier.arrive_and_wait();
  return other;
}

// For thread blocks of (32, warps), whose warps do not wait for one another.
template <class Kernel>
void launch(unsigned blocks, unsigned warps, Kernel kernel) {
  Warp warp;
  std::vector<std::thread> lanes;
  for (unsigned lane = 0; lane < 32; lane++) {
    lanes.emplace_back([&, lane] {
      this_warp = &warp;
      for (blockIdx.x = 0; blockIdx.x < blocks; blockIdx.x++) {
        for (threadIdx = {lane, 0}; threadIdx.y < warps; threadIdx.y++) kernel();
      }
    });
  }
  for (std::thread& lane : lanes) lane.join();
}
