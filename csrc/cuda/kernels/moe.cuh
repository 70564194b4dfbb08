// Around the experts' matmuls: routing, sorting, the weighted sum, and the GPU's side of the hand-off to the CPU.
//
// An expert's place says where it is. The first `resident` places are the slots in VRAM, and the rest are in RAM.
// In a CUDA graph the hand-off goes by flags in pinned memory: `route` sets a row's `ready` to the layer's ticket, and
// `sum_experts` waits until the CPU has set `done` to it, or to -1 if it has given the step up.
// A row whose position is negative only pads the graph.
#pragma once

#include "cuda/kernels/common.cuh"

namespace kt::cuda {

enum Scoring { kSoftmax, kSigmoid, kSqrtSoftplus };

struct Route {
  View logits, x, chosen;      // the last may be empty
  const float *bias, *scales;  // or null
  float* routing;              // [rows, 2 * top_k]: the experts, best first, and then their weights
  const int* place_of;
  int* places;                   // of each choice
  unsigned* counts;              // how often each expert has been chosen, or null
  const int* positions;          // or null
  float *host_x, *host_routing;  // or null. There, an expert that the GPU has is -1
  volatile int* ready;           // or null
  int top_k, scoring, normalize, groups, top_k_groups, group_top_k, resident, ticket;
};

// How many of the values come before the one at `index`, if ties go to the lower index.
KT_DEVICE int rank_of(const float* values, int count, int index) {
  const float own = values[index];
  int rank = 0;
#pragma unroll 8
  for (int i = 0; i < count; i++) rank += values[i] > own || (values[i] == own && i < index);
  return rank;
}

// A block for each row. It takes 2 * experts + groups + top_k words of shared memory.
KT_KERNEL(route, Route, 512) {
  const int row = blockIdx.x, experts = a.logits.dim, thread = threadIdx.x, threads = blockDim.x;
  if (a.positions && a.positions[row] < 0) {
    for (int k = thread; k < a.top_k; k += threads) a.places[row * a.top_k + k] = -1;
    return;
  }
  if (a.host_x) {  // first, so that it crosses the bus meanwhile
    for (int i = thread; i < a.x.dim; i += threads) a.host_x[size_t(row) * a.x.dim + i] = a.x.at(row, i);
  }
  float *scores = reinterpret_cast<float*>(dynamic_shared), *ranks = scores + experts, *votes = ranks + experts;
  int* chosen = reinterpret_cast<int*>(votes + a.groups);

  // A damaged logit or bias must show, although its expert would not be chosen.
  float largest = -INFINITY, damage = 0, total = 0;
  for (int e = thread; e < experts; e += threads) {
    largest = fmaxf(largest, scores[e] = a.logits.at(row, e));
    damage += nan_unless_finite(scores[e]) + (a.bias ? nan_unless_finite(a.bias[e]) : 0);
  }
  damage = block_reduce<false>(damage);
  if (a.scoring == kSoftmax) {
    largest = block_reduce<true>(largest);
    for (int e = thread; e < experts; e += threads) total += __expf(scores[e] - largest);
    total = block_reduce<false>(total);
  }
  for (int e = thread; e < experts; e += threads) {
    const float logit = scores[e];
    scores[e] = a.scoring == kSoftmax   ? __expf(logit - largest) / total
                : a.scoring == kSigmoid ? sigmoid(logit)
                                        : square_root(softplus(logit));
    // The logits have the same order, without the ties of scores that round to zero.
    ranks[e] = damage != 0 ? 0 : a.bias ? scores[e] + a.bias[e] : a.group_top_k > 1 ? scores[e] : logit;
  }
  __syncthreads();

  if (const int size = experts / a.groups; a.top_k_groups < a.groups) {
    for (int group = thread; group < a.groups; group += threads) {
      float best = -INFINITY, second = -INFINITY;
      for (int e = group * size; e < (group + 1) * size; e++) {
        second = fmaxf(second, fminf(best, ranks[e]));
        best = fmaxf(best, ranks[e]);
      }
      votes[group] = best + (a.group_top_k > 1 && size > 1 ? second : 0);
    }
    __syncthreads();
    for (int e = thread; e < experts; e += threads) {
      if (rank_of(votes, a.groups, e / size) >= a.top_k_groups) ranks[e] = -INFINITY;
    }
    __syncthreads();
  }
  for (int k = thread; k < a.chosen.dim; k += threads) {
    const float given = a.chosen.at(row, k);
    const bool exists = given >= 0 && given < experts;
    chosen[k] = exists ? static_cast<int>(given) : 0;
    if (!exists) damage = NAN;
  }
  for (int e = thread; e < experts && !a.chosen.dim; e += threads) {
    if (const int rank = rank_of(ranks, experts, e); rank < a.top_k) chosen[rank] = e;
  }
  __syncthreads();

  for (int k = thread; k < a.top_k; k += threads) {
    float sum = 0;
    for (int i = 0; i < a.top_k; i++) sum += scores[chosen[i]];
    const int expert = chosen[k], place = a.place_of[expert], at = 2 * row * a.top_k + k;
    const float weight = scores[expert] / (a.normalize ? sum + 1e-20f : 1) * (a.scales ? a.scales[expert] : 1) + damage;
    a.routing[at] = expert, a.routing[at + a.top_k] = weight;
    a.places[row * a.top_k + k] = place;
    if (a.counts) atomicAdd(a.counts + expert, 1);
    if (a.host_routing) a.host_routing[at] = place < a.resident ? -1 : expert, a.host_routing[at + a.top_k] = weight;
  }
  if (!a.ready) return;
  __threadfence_system();
  __syncthreads();
  if (thread == 0) a.ready[row] = a.ticket;
}

struct SortChoices {
  const int* places;
  int *order, *offsets;  // the choices of place p are order[offsets[p]] to order[offsets[p + 1] - 1]
  int choices;
};

// A block for each place.
KT_KERNEL(sort_choices, SortChoices, 256) {
  __shared__ int next;
  const int place = blockIdx.x;
  float earlier = 0;  // exact, since a step has fewer than 2^24 choices
  for (int i = threadIdx.x; i < a.choices; i += blockDim.x) earlier += a.places[i] >= 0 && a.places[i] < place;
  earlier = block_reduce<false>(earlier);
  if (threadIdx.x == 0) a.offsets[place] = next = static_cast<int>(earlier);
  __syncthreads();
  for (int i = threadIdx.x; i < a.choices; i += blockDim.x) {
    if (a.places[i] == place) a.order[atomicAdd(&next, 1)] = i;
  }
  __syncthreads();
  if (threadIdx.x == 0 && place + 1 == gridDim.x) a.offsets[place + 1] = next;
}

struct SumExperts {
  const float* terms;  // [rows, count, dim]
  const int* places;   // if given, there is a term for each choice, and only those of resident experts are written
  const float* residual;
  const int* positions;
  const volatile float* host_y;  // or null
  const volatile int* done;      // or null
  float* y;
  int count, dim, resident, ticket;
  float scale;
};

// blockIdx.x is the row, and blockIdx.y a run of its columns.
KT_KERNEL(sum_experts, SumExperts, 1024) {
  const int row = blockIdx.x, column = blockIdx.y * blockDim.x + threadIdx.x;
  const bool pads = a.positions && a.positions[row] < 0;
  float sum = 0;
  for (int i = row * a.count; i < (row + 1) * a.count && column < a.dim && !pads; i++) {
    if (!a.places || a.places[i] < a.resident) sum += a.terms[size_t(i) * a.dim + column];
  }
  if (a.done && !pads) {
    while (threadIdx.x == 0 && static_cast<unsigned>(*a.done) < static_cast<unsigned>(a.ticket)) __nanosleep(100);
    __threadfence_system();
    __syncthreads();
  }
  if (column >= a.dim) return;
  const size_t at = size_t(row) * a.dim + column;
  if (a.host_y && !pads) sum += a.host_y[at];
  a.y[at] = a.scale * sum + (a.residual ? a.residual[at] : 0);
}

}  // namespace kt::cuda
