// All that comes between a layer's projections and its attention: the heads' norms, RoPE, and the KV cache's write.
#pragma once

#include "cuda/kernels/kv_cache.cuh"

namespace kt::cuda {

struct Heads {
  View x;
  const float* norm;  // RMSNorm's weight, or null
  float* y;           // or null, to write the cache
  Cache cache;
  int dim, rotates, first_column;  // the last is where RoPE starts
  float epsilon;
};

struct RopeAndCache {
  Heads parts[3];
  const float* cos_sin;          // [tokens, 2, pairs]
  const int *pages, *positions;  // of each token. A negative position pads a CUDA graph
  int pairs, interleaved;
};

// blockIdx.x is the token. Each warp has one head, counted through the three parts.
KT_KERNEL(rope_and_cache, RopeAndCache, 128) {
  const int token = blockIdx.x, lane = threadIdx.x, position = a.positions[token];
  int part = 0, head = blockIdx.y * blockDim.y + threadIdx.y;
#pragma unroll 1
  for (; part < 3 && head * a.parts[part].dim >= a.parts[part].x.dim; part++)
    head -= a.parts[part].x.dim / max(1, a.parts[part].dim);
  if (part == 3 || position < 0) return;
  const Heads& own = a.parts[part];
  if (!own.y && (position + 1) % own.cache.ratio) return;
  const auto raw = [&](int column) { return own.x.at(token, head * own.dim + column); };
  const auto squares = [&](float factor) {
    float sum = 0;
    for (int column = lane; column < own.dim; column += kWarp) sum += factor * raw(column) * (factor * raw(column));
    return sum;
  };
  const float factor =
      own.norm ? rms_factor(own.dim, own.epsilon, squares, [](float sum) { return warp_sum(sum); }) : 1;
  const auto normed = [&](int column) { return own.norm ? raw(column) * factor * own.norm[column] : raw(column); };

#pragma unroll 1
  for (int first = 0; first < own.dim; first += kWarp) {
    const int column = first + lane;
    float value = column < own.dim ? normed(column) : 0;
    if (const int at = column - own.first_column; own.rotates && at >= 0 && at < 2 * a.pairs) {
      const bool is_second = a.interleaved ? at % 2 : at >= a.pairs;
      const int distance = a.interleaved ? 1 : a.pairs, pair = a.interleaved ? at / 2 : at - is_second * a.pairs;
      const float* cosine = a.cos_sin + size_t(token) * 2 * a.pairs + pair;
      const float partner = normed(is_second ? column - distance : column + distance);
      value = value * cosine[0] + (is_second ? partner : -partner) * cosine[a.pairs];
    }
    if (!own.y) {
      own.cache.store(own.cache.slot_of(a.pages[token], position), head, column, value);
    } else if (column < own.dim) {
      own.y[size_t(token) * own.x.dim + head * own.dim + column] = value;
    }
  }
}

}  // namespace kt::cuda
