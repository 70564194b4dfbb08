// What comes before sparse attention: compressing tokens into entries, and the indexer's scoring and selecting.
// ktransformers/graph/ops/sparse.py defines the ops. An optional View is empty if it is missing.
#pragma once

#include "cuda/kernels/kv_cache.cuh"

namespace kt::cuda {

// An online softmax.
struct WeightedMean {
  float largest, weights, sum;  // empty while the weights are zero

  KT_DEVICE void add(float logit, float value) {
    const float new_largest = weights == 0 ? logit : fmaxf(largest, logit);
    const float shrink = weights == 0 ? 0 : __expf(largest - new_largest);
    const float weight = __expf(logit - new_largest) + nan_unless_finite(logit);
    largest = new_largest, weights = weights * shrink + weight, sum = sum * shrink + weight * value;
  }
};

struct Compress {
  View x, logits;
  Sequences sequences;
  const float* bias;    // or null
  WeightedMean* state;  // [states, dim, 2]: of the current entry and the next
  float* y;
  int dim, ratio;
};

// A thread for each column.
KT_KERNEL(compress, Compress, 32) {
  const int column = blockIdx.x * blockDim.x + threadIdx.x;
  const int first = a.sequences.offsets[blockIdx.z], end = a.sequences.offsets[blockIdx.z + 1];
  if (column >= a.dim || first == end) return;
  WeightedMean* stored = a.state + (size_t(a.sequences.states[blockIdx.z]) * a.dim + column) * 2;
  WeightedMean current{}, next{};
  if (a.sequences.positions[first] > 0) current = stored[0], next = stored[1];
#pragma unroll 1
  for (int token = first; token < end; token++) {
    const int place = a.sequences.positions[token] % a.ratio;
    const auto add = [&](WeightedMean& mean, int at) {
      mean.add((a.logits.dim ? a.logits.at(token, at) : 0) + (a.bias ? a.bias[place * a.x.dim + at] : 0),
               a.x.at(token, at));
    };
    if (a.x.dim > a.dim) add(next, column);
    add(current, a.x.dim - a.dim + column);
    a.y[size_t(token) * a.dim + column] = current.sum / current.weights;
    if (place + 1 == a.ratio) current = next, next = {};
  }
  stored[0] = current, stored[1] = next;
}

enum Selects { kEntries, kTokens, kBlocks };

// In both of its kernels, blockIdx.y is a token.
struct Indexer {
  View queries, weights, candidates, y;
  Cache keys;
  const int *positions, *page_offsets, *pages;
  float* scores;  // [tokens, stride]
  int stride, heads, top_k, selects, block_size;

  KT_DEVICE int entries() const { return (positions[blockIdx.y] + 1) / keys.ratio; }
  KT_DEVICE int blocks() const { return divide_up(entries(), block_size); }
  KT_DEVICE int choices() const { return selects == kBlocks ? blocks() : entries(); }
  // Not while everything is selected anyway.
  KT_DEVICE bool must_score() const {
    return choices() > top_k || (candidates.dim && candidates.at(blockIdx.y, 0) != blocks());
  }
  KT_DEVICE float damage() const { return candidates.dim ? nan_unless_finite(candidates.at(blockIdx.y, 0)) : 0; }

  KT_DEVICE bool is_candidate(int entry) const {
    if (!candidates.dim) return true;
    const float block = entry / block_size;
    int low = 1, high = static_cast<int>(candidates.at(blockIdx.y, 0));
    while (low < high) {
      const int middle = (low + high) / 2;
      candidates.at(blockIdx.y, middle) < block ? low = middle + 1 : high = middle;
    }
    return low == high && candidates.at(blockIdx.y, low) == block;
  }
};

inline constexpr int kIndexHeads = 4;  // that a thread scores at once

// The threads take the keys in turn. It takes keys.dim floats of shared memory for each head, padded to kIndexHeads.
KT_KERNEL(index_scores, Indexer, 128) {
  const int token = blockIdx.y, entries = a.entries(), dim = a.keys.dim, head_dim = a.queries.dim / a.heads;
  if (!a.must_score() || a.damage() != 0 || blockIdx.x * blockDim.x >= entries) return;
  float* queries = reinterpret_cast<float*>(dynamic_shared);
  for (int i = threadIdx.x; i < divide_up(a.heads, kIndexHeads) * kIndexHeads * dim; i += blockDim.x) {
    queries[i] = i / dim < a.heads && i % dim < head_dim ? a.queries.at(token, i / dim * head_dim + i % dim) : 0;
  }
  __syncthreads();
  for (int entry = blockIdx.x * blockDim.x + threadIdx.x; entry < entries; entry += gridDim.x * blockDim.x) {
    const size_t slot = a.keys.slot_of_entry(a.pages + a.page_offsets[token], entry);
    const bool is_candidate = a.is_candidate(entry);
    float score = 0;
#pragma unroll 1
    for (int first = 0; first < a.heads && is_candidate; first += kIndexHeads) {
      float sums[kIndexHeads] = {};
#pragma unroll 2
      for (int column = 0; column < dim; column += 8) {
        float key[8];
        to_floats(a.keys.load(slot, 0, column), key);
#pragma unroll
        for (int i = 0; i < 2 * kIndexHeads; i++) {
          const float4 query = reinterpret_cast<const float4*>(queries + (first + i / 2) * dim + column)[i % 2];
          const float* own = key + i % 2 * 4;
          sums[i / 2] += query.x * own[0] + query.y * own[1] + query.z * own[2] + query.w * own[3];
        }
      }
#pragma unroll
      for (int i = 0; i < kIndexHeads; i++) {
        const float weight = first + i >= a.heads ? 0 : a.weights.dim ? a.weights.at(token, first + i) : 1;
        score += weight * fmaxf(sums[i], 0) + nan_unless_finite(sums[i]);
      }
    }
    a.scores[size_t(token) * a.stride + entry] = is_candidate ? score + nan_unless_finite(score) : -INFINITY;
  }
}

// The sum of the values of the threads before this one.
KT_DEVICE int sum_of_earlier(int value) {
  __shared__ int values[1024], by_warp[kWarp];
  const int thread = threadIdx.x, warp = thread / kWarp;
  __syncthreads();  // the last sums may still be read
  values[thread] = value;
  __syncthreads();
  int sum = 0;
  for (int i = warp * kWarp; i < thread; i++) sum += values[i];
  if (thread % kWarp == kWarp - 1) by_warp[warp] = sum + value;
  __syncthreads();
  for (int i = 0; i < warp; i++) sum += by_warp[i];
  return sum;
}

// Unsigned integers in the same order as the scores.
KT_DEVICE uint32_t rank_bits(float score) {
  const uint32_t bits = __float_as_uint(score == 0 ? 0 : score);
  return bits ^ (static_cast<uint32_t>(static_cast<int>(bits) >> 31) | 1u << 31);
}

struct Threshold {
  uint32_t bits;
  int ties;  // how many of the scores that equal it are selected
};

// A radix select, a byte at a time.
template <class BitsOf>
KT_DEVICE Threshold find_threshold(int count, int top_k, BitsOf bits_of) {
  __shared__ int sizes[256];
  __shared__ Threshold found;
  Threshold threshold{0, top_k};
#pragma unroll 1
  for (int shift = 24; shift >= 0; shift -= 8) {
    for (int i = threadIdx.x; i < 256; i += blockDim.x) sizes[i] = 0;
    __syncthreads();
    for (int i = threadIdx.x; i < count; i += blockDim.x) {
      const uint32_t bits = bits_of(i);
      if ((bits ^ threshold.bits) >> shift >> 8 == 0) atomicAdd(sizes + (bits >> shift & 255), 1);
    }
    __syncthreads();
    if (threadIdx.x == 0) {
      uint32_t digit = 255;
      for (; sizes[digit] < threshold.ties; digit--) threshold.ties -= sizes[digit];
      found = {threshold.bits | digit << shift, threshold.ties};
    }
    __syncthreads();
    threshold = found;
  }
  return threshold;
}

// A block for each token. Ties go to the lower number.
KT_KERNEL(index_select, Indexer, 1024) {
  const int token = blockIdx.y, thread = threadIdx.x, entries = a.entries(), choices = a.choices();
  const int each = a.selects == kTokens ? a.keys.ratio : 1,
            tail = a.selects == kTokens ? a.positions[token] + 1 - entries * each : 0;
  float* y = a.y.data + size_t(token) * a.y.stride;
  int count = choices;  // only the last thread knows that of a real selection
  if (entries == 0 || !a.must_score()) {
    for (int i = thread; i < a.y.dim - 1; i += blockDim.x) y[1 + i] = i < choices * each + tail ? i : 0;
  } else {
    const float* scores = a.scores + size_t(token) * a.stride;
    float damage = a.damage();
    for (int i = thread; i < entries && damage == 0; i += blockDim.x)
      damage = scores[i] == -INFINITY ? 0 : nan_unless_finite(scores[i]);
    damage = block_reduce<false>(damage);
    for (int i = thread; i < a.y.dim; i += blockDim.x) y[i] = damage;
    if (damage != 0) return;

    const auto bits_of = [&](int choice) {
      if (a.selects != kBlocks) return rank_bits(scores[choice]);
      float best = choice + 1 == choices ? INFINITY : -INFINITY;
      for (int i = 0; i < a.block_size && choice + 1 < choices; i++)
        best = fmaxf(best, scores[choice * a.block_size + i]);
      return rank_bits(best);
    };
    Threshold threshold = find_threshold(choices, min(choices, a.top_k), bits_of);
    if (threshold.bits == rank_bits(-INFINITY)) threshold.ties = 0;

    // Each thread lists a run of the choices, so the list is in ascending order.
    const int run = divide_up(choices, blockDim.x), first = min(choices, thread * run), end = min(choices, first + run);
    int above = 0, equal = 0;
    for (int i = first; i < end; i++) above += bits_of(i) > threshold.bits, equal += bits_of(i) == threshold.bits;
    equal = sum_of_earlier(equal);
    count = sum_of_earlier(above) + min(equal, threshold.ties);
    for (int i = first; i < end; i++) {
      const uint32_t bits = bits_of(i);
      if (bits < threshold.bits || (bits == threshold.bits && equal++ >= threshold.ties)) continue;
      for (int j = 0; j < each; j++) y[1 + count * each + j] = i * each + j;
      count++;
    }
    for (int j = 0; j < tail && thread + 1 == blockDim.x; j++) y[1 + count * each + j] = entries * each + j;
  }
  if (thread + 1 == blockDim.x) y[0] = count * each + tail;
}

}  // namespace kt::cuda
