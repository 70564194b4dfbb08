// Causal convolutions, and linear attention by the gated delta rule. ktransformers/graph/ops/recurrent.py defines them.
#pragma once

#include "cuda/kernels/common.cuh"

namespace kt::cuda {

struct Convolution {
  View queries, keys, values;  // whose columns are the channels. The last two may be empty
  Sequences sequences;
  const float* weights;   // [channels, taps]
  const float* residual;  // or null
  float* history;         // [states, channels, (taps - 1) * dilation]
  float* y;               // [tokens, channels]
  int taps, dilation, tokens_per_block;
};

// A thread for each channel, and blockIdx.y is a run of tokens that is longer than the history, so only the first reads
// it.
KT_KERNEL(convolution, Convolution, 128) {
  const int channel = blockIdx.x * blockDim.x + threadIdx.x, channels = a.queries.dim + a.keys.dim + a.values.dim;
  const int first = a.sequences.offsets[blockIdx.z], count = a.sequences.offsets[blockIdx.z + 1] - first;
  if (channel >= channels || count == 0) return;
  const int key_column = channel - a.queries.dim, value_column = key_column - a.keys.dim,
            kept = (a.taps - 1) * a.dilation;
  const View& x = key_column < 0 ? a.queries : value_column < 0 ? a.keys : a.values;
  const int column = key_column < 0 ? channel : value_column < 0 ? key_column : value_column;
  float* history = a.history + (size_t(a.sequences.states[blockIdx.z]) * channels + channel) * kept;
  // A state slot still holds what its last sequence left, which may be a NaN.
  const bool is_fresh = a.sequences.positions[first] == 0;
  const auto input = [&](int token) {
    return token >= 0 ? x.at(first + token, column) : is_fresh ? 0 : history[kept + token];
  };

  const int begin = blockIdx.y * a.tokens_per_block, end = min(count, begin + a.tokens_per_block);
#pragma unroll 1
  for (int token = begin; token < end; token++) {
    float sum = 0;
#pragma unroll 1
    for (int tap = 0; tap < a.taps; tap++)
      sum += a.weights[channel * a.taps + tap] * input(token - kept + tap * a.dilation);
    const size_t at = size_t(first + token) * channels + channel;
    a.y[at] = sum * sigmoid(sum) + (a.residual ? a.residual[at] : 0);
  }
#pragma unroll 1
  for (int i = 0; i < kept && blockIdx.y == 0; i++) history[i] = input(count - kept + i);
}

struct DeltaRule {
  View betas, dts;
  Sequences sequences;
  const float* mixed;  // the convolution's result
  const float *rates, *dt_bias;
  float* state;  // [states, heads, value_dim, key_dim]
  float* y;
  int key_heads, key_dim, value_dim, tiled;
  float lower_bound;  // zero for none
};

// A warp keeps one value column of a head's state in its registers, through all of a sequence's tokens.
template <int PerLane>
KT_DEVICE void run_delta_rule(const DeltaRule& a) {
  constexpr float kLengthEpsilon = 1e-6f;
  const int lane = threadIdx.x, column = blockIdx.x * blockDim.y + threadIdx.y, head = blockIdx.y, heads = gridDim.y;
  const int first = a.sequences.offsets[blockIdx.z], end = a.sequences.offsets[blockIdx.z + 1];
  if (column >= a.value_dim || first == end) return;
  const int key_head = a.tiled ? head % a.key_heads : head / (heads / a.key_heads), all_keys = a.key_heads * a.key_dim;
  const size_t own = size_t(head) * a.value_dim + column, dim = size_t(heads) * a.value_dim;
  float* stored = a.state + (a.sequences.states[blockIdx.z] * dim + own) * a.key_dim;
  const bool is_fresh = a.sequences.positions[first] == 0;
  float state[PerLane];
#pragma unroll
  for (int i = 0; i < PerLane; i++) state[i] = !is_fresh && i * kWarp + lane < a.key_dim ? stored[i * kWarp + lane] : 0;

#pragma unroll 1
  for (int token = first; token < end; token++) {
    const float* row = a.mixed + token * (2 * all_keys + dim);
    const auto decay_of = [&](int index) {
      const float dt = a.dts.at(token, index) + a.dt_bias[index], rate = a.rates[head];
      return __expf(a.lower_bound ? a.lower_bound * sigmoid(-rate * dt) : rate * softplus(dt)) + nan_unless_finite(dt);
    };
    const bool by_row = a.dts.dim > heads;
    const float beta = a.betas.at(token, head), decay = by_row ? 0 : decay_of(head);
    float query[PerLane], key[PerLane], query_squares = 0, key_squares = 0, known = 0, result = 0;
#pragma unroll
    for (int i = 0; i < PerLane; i++) {
      const int at = i * kWarp + lane;
      query[i] = at < a.key_dim ? row[key_head * a.key_dim + at] : 0;
      key[i] = at < a.key_dim ? row[all_keys + key_head * a.key_dim + at] : 0;
      state[i] *= by_row && at < a.key_dim ? decay_of(head * a.key_dim + at) : decay;
      query_squares += query[i] * query[i], key_squares += key[i] * key[i], known += key[i] * state[i];
    }
    const float key_factor = rsqrtf(warp_sum(key_squares) + kLengthEpsilon);
    const float write = key_factor * sigmoid(beta) * (row[2 * all_keys + own] - key_factor * warp_sum(known));
#pragma unroll
    for (int i = 0; i < PerLane; i++) result += query[i] * (state[i] += key[i] * write);
    result = warp_sum(result) * rsqrtf((warp_sum(query_squares) + kLengthEpsilon) * a.key_dim);
    if (lane == 0) a.y[token * dim + own] = result + nan_unless_finite(beta);
  }
#pragma unroll
  for (int i = 0; i < PerLane; i++) {
    if (i * kWarp + lane < a.key_dim) stored[i * kWarp + lane] = state[i];
  }
}

KT_KERNEL(delta_rule_128, DeltaRule, 128) { run_delta_rule<4>(a); }
KT_KERNEL(delta_rule_256, DeltaRule, 128) { run_delta_rule<8>(a); }

}  // namespace kt::cuda
