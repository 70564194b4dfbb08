// One part of a KV cache: its keys, values, latents or RoPE keys.
#pragma once

#include "cuda/kernels/common.cuh"

namespace kt::cuda {

inline constexpr int kPageTokens = 32;
inline constexpr int kScaleColumns = 32;  // that share a scale in int8

// [slots, heads, dim]. A token's slot is in its page, or else in an unpaged cache its position less `first_position`.
struct Cache {
  void* data;          // float16, or int8
  float* scales;       // for int8, or null
  int heads;           // if 1, all heads share it
  int dim;             // padded with zeros to a multiple of 8, or in int8 of kScaleColumns
  int first_position;  // negative if it is paged
  int ratio;           // tokens for each entry, which lies in the page of the last of them

  KT_DEVICE size_t index_of(size_t slot, int head, int column) const {
    return (slot * heads + (heads > 1 ? head : 0)) * dim + column;
  }

  // The slot of the first token in a sequence's page with this number.
  KT_DEVICE size_t slot_of_page(const int* pages, int number) const {
    return first_position < 0 ? size_t(pages[number]) * kPageTokens : number * kPageTokens - first_position;
  }

  // Of the entry that ends with a token.
  KT_DEVICE size_t slot_of(int page, int position) const {
    return size_t(page) * divide_up(kPageTokens, ratio) + position % kPageTokens / ratio;
  }

  KT_DEVICE size_t slot_of_entry(const int* pages, int entry) const {
    const int last = (entry + 1) * ratio - 1;
    return slot_of(pages[last / kPageTokens], last);
  }

  // Eight columns in float16.
  KT_DEVICE uint4 load(size_t slot, int head, int column) const {
    const size_t at = index_of(slot, head, column);
    if (!scales) return __ldg(static_cast<const uint4*>(data) + at / 8);
    const uint2 codes = __ldg(static_cast<const uint2*>(data) + at / 8);
    const float scale = __ldg(scales + at / kScaleColumns);
    const auto pair = [&](uint32_t bytes) { return half_pair(scale * int8_t(bytes), scale * int8_t(bytes >> 8)); };
    return {pair(codes.x), pair(codes.x >> 16), pair(codes.y), pair(codes.y >> 16)};
  }

  // A whole warp stores 32 neighbouring columns, of which some may lie beyond the row.
  KT_DEVICE void store(size_t slot, int head, int column, float value) const {
    const size_t at = index_of(slot, head, column);
    if (!scales) {
      // An infinite key could score minus infinity, which would silently hide its token. A NaN is reported.
      const float rounded = __half2float(__float2half_rn(value));
      if (column < dim) static_cast<__half*>(data)[at] = __float2half_rn(rounded + nan_unless_finite(rounded));
      return;
    }
    const float largest = warp_max(fabsf(value)), damage = warp_sum(nan_unless_finite(value));
    const bool is_usable = largest > 1e-36f && damage == 0;
    static_cast<int8_t*>(data)[at] = static_cast<int8_t>(is_usable ? __float2int_rn(value * (127 / largest)) : 0);
    if (column % kScaleColumns == 0) scales[at / kScaleColumns] = largest / 127 + damage;
  }
};

KT_DEVICE void to_floats(const uint4& halves, float (&floats)[8]) {
  const uint32_t pairs[] = {halves.x, halves.y, halves.z, halves.w};
#pragma unroll
  for (int i = 0; i < 8; i++) floats[i] = from_half(pairs[i / 2] >> i % 2 * 16);
}

struct ReadCache {
  Cache cache;  // of one head
  const int* pages;
  float* y;
  int first_position, dim;
};

// A block for each token. Expanded MLA multiplies these rows.
KT_KERNEL(read_cache, ReadCache, 64) {
  const int position = a.first_position + blockIdx.x;
  const size_t slot = a.cache.slot_of_page(a.pages, position / kPageTokens) + position % kPageTokens;
  for (int column = 8 * threadIdx.x; column < a.dim; column += 8 * blockDim.x) {
    float values[8];
    to_floats(a.cache.load(slot, 0, column), values);
#pragma unroll
    for (int i = 0; i < 8; i++) {
      if (column + i < a.dim) a.y[size_t(blockIdx.x) * a.dim + column + i] = values[i];
    }
  }
}

}  // namespace kt::cuda
