// Paged attention for decoding, with grouped heads or a shared latent. The cache is float16, and all else float32.
// The launch does not depend on the sequences' lengths, so one captured graph serves every length.
#include <cuda_fp16.h>

#include "cuda/launch.cuh"

namespace kt::cuda {

constexpr int kWarp = 32, kHeadsPerBlock = 4;  // neighbouring heads find each other's keys in L1
constexpr int kStep = Attention::kColumnStep;  // the columns in one 16-byte load
constexpr int kTeam = 8;                       // lanes that share a key
constexpr int kTurnColumns = kTeam * kStep;
constexpr int kFewestKeys = 32;  // in a split, or its partial result would cost more than its keys
constexpr unsigned kAllLanes = 0xffffffffu;
// Finite, so that two of them can be subtracted.
constexpr float kNoScore = -3e38f;

// No load waits behind a branch: one beyond the width repeats the last step, and its result is never used.
template <int Turns>
__device__ __forceinline__ void load_steps(const Half* row, int first_column, int width, uint4 (&steps)[Turns]) {
#pragma unroll
  for (int turn = 0; turn < Turns; turn++) {
    steps[turn] = __ldg(reinterpret_cast<const uint4*>(row + min(turn * kTurnColumns + first_column, width - kStep)));
  }
}

__device__ __forceinline__ float column_of(const uint4& step, int i) {
  const uint32_t pairs[] = {step.x, step.y, step.z, step.w};
  return __half2float(__ushort_as_half(uint16_t(pairs[i / 2] >> i % 2 * 16)));
}

// A warp takes one head and one split of a sequence's keys, four keys at a time, and leaves a partial result: the
// weighted values, their largest score and the sum of their weights. A lane holds `Turns` steps of the head.
template <int Turns>
__global__ void __launch_bounds__(kWarp* kHeadsPerBlock) attention_kernel(Attention a) {
  constexpr bool kOnlyLatents = Turns * kTurnColumns > Attention::kWidestHead;
  const int head = blockIdx.x * kHeadsPerBlock + threadIdx.y, split = blockIdx.y, sequence = blockIdx.z;
  if (head >= a.heads) return;  // the whole warp, so no shuffle waits for it
  const int team = threadIdx.x / kTeam, first_column = threadIdx.x % kTeam * kStep;
  const int length = a.positions[sequence] + 1, oldest = a.window > 0 ? max(0, length - a.window) : 0;
  const int share = max(kFewestKeys, (length - oldest + a.splits - 1) / a.splits);
  const int begin = oldest + split * share, end = min(length, begin + share);
  const int32_t* pages = a.pages + a.page_offsets[sequence];
  const int kv_head = head / (a.heads / a.kv_heads);
  [[maybe_unused]] const int value_offset = a.row_width == a.key_width ? 0 : a.key_width;
  const size_t own = size_t(sequence) * a.heads + head;
  float* partial = a.partials + (own * a.splits + split) * (a.value_width + a.kPartialTail);
  if (begin >= end) {
    if (threadIdx.x == 0) partial[a.value_width] = kNoScore, partial[a.value_width + 1] = 0;
    return;
  }

  float query[Turns][kStep], total[Turns][kStep] = {}, largest = kNoScore, weights = 0;
#pragma unroll
  for (int i = 0; i < Turns * kStep; i++) {
    const int column = i / kStep * kTurnColumns + first_column + i % kStep;
    query[i / kStep][i % kStep] = column < a.key_width ? a.queries[own * a.key_width + column] : 0;
  }

#pragma unroll 1
  for (int first = begin; first < end; first += kWarp / kTeam) {
    const int position = min(first + team, end - 1);  // a team with no key of its own still joins the shuffles
    const size_t slot = size_t(pages[position / a.kPageTokens]) * a.kPageTokens + position % a.kPageTokens;
    const Half* row = a.cache + (slot * a.kv_heads + kv_head) * a.row_width;
    uint4 key[Turns], value[Turns];
    load_steps(row, first_column, a.key_width, key);
    if constexpr (!kOnlyLatents) load_steps(row + value_offset, first_column, a.value_width, value);
    float score = 0;
#pragma unroll
    for (int i = 0; i < Turns * kStep; i++) score += query[i / kStep][i % kStep] * column_of(key[i / kStep], i % kStep);
#pragma unroll
    for (int distance = 1; distance < kTeam; distance *= 2) score += __shfl_xor_sync(kAllLanes, score, distance);
    if (first + team >= end) continue;

    if (score > largest) {
      const float shrink = expf(largest - score);
      largest = score, weights *= shrink;
#pragma unroll
      for (int i = 0; i < Turns * kStep; i++) total[i / kStep][i % kStep] *= shrink;
    }
    const float weight = expf(score - largest);
    weights += weight;
#pragma unroll
    for (int i = 0; i < Turns * kStep; i++) {
      total[i / kStep][i % kStep] += weight * column_of((kOnlyLatents ? key : value)[i / kStep], i % kStep);
    }
  }

  float overall = fmaxf(largest, __shfl_xor_sync(kAllLanes, largest, kTeam));
  overall = fmaxf(overall, __shfl_xor_sync(kAllLanes, overall, 2 * kTeam));
  const float shrink = expf(largest - overall);
  const auto over_teams = [&](float value) {
    value *= shrink;
    value += __shfl_xor_sync(kAllLanes, value, kTeam);
    return value + __shfl_xor_sync(kAllLanes, value, 2 * kTeam);
  };
#pragma unroll
  for (int i = 0; i < Turns * kStep; i++) {
    if (i / kStep * kTurnColumns >= a.value_width) continue;
    const int column = i / kStep * kTurnColumns + first_column + i % kStep;
    const float value = over_teams(total[i / kStep][i % kStep]);
    if (team == 0 && column < a.value_width) partial[column] = value;
  }
  weights = over_teams(weights);
  if (threadIdx.x == 0) partial[a.value_width] = overall, partial[a.value_width + 1] = weights;
}

// A thread block for each head of each sequence, and a thread for each column.
__global__ void join_kernel(Attention a) {
  const int stride = a.value_width + a.kPartialTail, column = threadIdx.x;
  const float* partials = a.partials + size_t(blockIdx.x) * a.splits * stride;
  const float sink = a.sinks ? a.sinks[blockIdx.x % a.heads] : kNoScore;
  float largest = sink;
  for (int split = 0; split < a.splits; split++) largest = fmaxf(largest, partials[split * stride + a.value_width]);
  float total = 0, weights = a.sinks ? expf(sink - largest) : 0;
  for (int split = 0; split < a.splits; split++, partials += stride) {
    if (partials[a.value_width + 1] == 0) continue;  // it had no keys, and has written no values
    const float shrink = expf(partials[a.value_width] - largest);
    total += shrink * partials[column];
    weights += shrink * partials[a.value_width + 1];
  }
  a.out[size_t(blockIdx.x) * a.value_width + column] = total / weights;
}

void attend(Queue queue, const Attention& a) {
  const bool latent = a.row_width == a.key_width;
  expect(a.kv_heads > 0 && a.heads % a.kv_heads == 0, "the heads must be a multiple of the key-value heads");
  expect(a.value_width > 0 && a.value_width <= a.key_width && (latent || a.row_width == a.key_width + a.value_width),
         "a cached row is a latent, or a key and its value");
  expect(a.key_width % kStep == 0 && a.value_width % kStep == 0 &&
             a.key_width <= (latent ? a.kWidestLatent : a.kWidestHead),
         "no kernel takes heads of this width");
  expect(a.splits > 0 && a.window >= 0, "a sequence needs a split, and a window cannot be negative");
  const int turns = (a.key_width + kTurnColumns - 1) / kTurnColumns;
  const auto kernel = turns <= 2   ? attention_kernel<2>
                      : turns <= 4 ? attention_kernel<4>
                                   : attention_kernel<Attention::kWidestLatent / kTurnColumns>;
  const dim3 blocks((a.heads + kHeadsPerBlock - 1) / kHeadsPerBlock, a.splits, a.sequences);
  launch(queue, kernel, blocks, dim3(kWarp, kHeadsPerBlock), a);
  launch(queue, join_kernel, dim3(a.sequences * a.heads), dim3(a.value_width), a);
}

}  // namespace kt::cuda
