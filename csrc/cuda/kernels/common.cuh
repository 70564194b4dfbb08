// What all kernels share. Values between ops, and all sums, are float32.
#pragma once

#include <cuda_fp16.h>

#include <cmath>
#include <cstddef>
#include <cstdint>

#define KT_DEVICE __device__ __forceinline__
#define KT_KERNEL(name, Arguments, ...) \
  extern "C" __global__ void __launch_bounds__(__VA_ARGS__) name(const __grid_constant__ Arguments a)

namespace kt::cuda {

inline constexpr int kWarp = 32;
inline constexpr unsigned kAllLanes = 0xffffffffu;

extern __shared__ uint4 dynamic_shared[];

// A [rows, dim] value. Its columns lie in runs that are `period` apart, so splitting a value copies nothing.
struct View {
  float* data;
  int stride, dim, run, period;

  KT_DEVICE float at(int row, int column) const {
    return data[size_t(row) * stride + (run == dim ? column : column / run * period + column % run)];
  }
};

KT_DEVICE int divide_up(int count, int size) { return (count + size - 1) / size; }

// Over aligned groups of `Lanes`. Every lane gets the result.
template <int Lanes = kWarp>
KT_DEVICE float warp_sum(float value) {
#pragma unroll
  for (int distance = 1; distance < Lanes; distance *= 2) value += __shfl_xor_sync(kAllLanes, value, distance);
  return value;
}

template <int Lanes = kWarp>
KT_DEVICE float warp_max(float value) {
#pragma unroll
  for (int distance = 1; distance < Lanes; distance *= 2) {
    value = fmaxf(value, __shfl_xor_sync(kAllLanes, value, distance));
  }
  return value;
}

// Over a one-dimensional block of whole warps. The values of a maximum may be negative.
template <bool Max>
KT_DEVICE float block_reduce(float value) {
  __shared__ float by_warp[kWarp];
  const unsigned lane = threadIdx.x % kWarp;
  value = Max ? warp_max(value) : warp_sum(value);
  __syncthreads();  // the last reduction may still be read
  if (lane == 0) by_warp[threadIdx.x / kWarp] = value;
  __syncthreads();
  value = lane < blockDim.x / kWarp ? by_warp[lane] : Max ? -INFINITY : 0;
  return Max ? warp_max(value) : warp_sum(value);
}

// Added wherever a clamp or a sigmoid would make a plausible number of an infinity.
KT_DEVICE float nan_unless_finite(float value) { return __fmul_rn(value, 0); }

// From exp(-|x|), which cannot overflow.
KT_DEVICE float sigmoid(float x) {
  const float decay = __expf(-fabsf(x));
  return (x < 0 ? decay : 1) / (1 + decay);
}

KT_DEVICE float softplus(float x) { return fmaxf(x, 0) + log1pf(__expf(-fabsf(x))); }

// Of a number that is not negative.
KT_DEVICE float square_root(float x) { return x * rsqrtf(fmaxf(x, 1e-37f)); }

// ktransformers/graph/ops/rowwise.py has the formula.
struct Activation {
  float alpha, cubic, limit, offset;

  KT_DEVICE float operator()(float gate, float up) const {
    const float low = fminf(gate, limit), clipped = fminf(fmaxf(up, -limit), limit);
    return low * sigmoid(low * (alpha + cubic * low * low)) * (clipped + offset) + nan_unless_finite(gate + up);
  }
};

// For the kernels with recurrent state, in which blockIdx.z is a sequence. One that pads a CUDA graph has no tokens.
struct Sequences {
  const int *offsets, *states, *positions;
};

// RMSNorm's factor, where `sum` adds over the threads that share the row and `squares(factor)` is this thread's part.
template <class Squares, class Sum>
KT_DEVICE float rms_factor(int dim, float epsilon, Squares squares, Sum sum) {
  const float factor = rsqrtf(sum(squares(1.0f)) / dim + epsilon);
  // Squares that overflow would silently give a row of zeros.
  return factor != 0 ? factor : 0x1p-80f * rsqrtf(sum(squares(0x1p-80f)) / dim);
}

KT_DEVICE uint32_t half_pair(float low, float high) {
  const __half2 pair = __floats2half2_rn(low, high);
  return *reinterpret_cast<const uint32_t*>(&pair);
}

KT_DEVICE float from_half(uint32_t low_bits) { return __half2float(__ushort_as_half(static_cast<uint16_t>(low_bits))); }

}  // namespace kt::cuda
