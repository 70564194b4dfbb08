// Attention in float32 without tensor cores, for Volta, for heads of unusual dims, and behind the self-test.
#pragma once

#include "cuda/kernels/attention.cuh"

namespace kt::cuda {

inline constexpr int kPlainRows = 4;   // in a block: a warp each
inline constexpr int kValueLoads = 2;  // of eight columns in each lane, which allows a value_dim of 512

// In each page, a lane first scores one key, and then adds up some columns of all the values.
// It takes kPlainRows * (keys.dim + rope_keys.dim) floats of shared memory.
KT_KERNEL(attention_plain, Attention, kPlainRows* kWarp) {
  const int lane = threadIdx.x, kv_head = blockIdx.y;
  const Row row(a, blockIdx.x / a.splits * kPlainRows + threadIdx.y);
  if (!row.is_real) return;
  float* queries = reinterpret_cast<float*>(dynamic_shared) + threadIdx.y * (a.keys.dim + a.rope_keys.dim);
  const auto stage = [&](const Queries& from, int dim, float* to) {
    for (int i = lane; i < dim; i += kWarp) to[i] = i < from.dim ? a.scale * from.of(row.token, row.head)[i] : 0;
  };
  stage(a.queries, a.keys.dim, queries);
  stage(a.rope_queries, a.rope_keys.dim, queries + a.keys.dim);

  float* y = a.y + row.index(a) * a.value_dim;
  float largest = row.initial_score(a), weights = largest != kNoScore, sums[kValueLoads][8];
  const auto column_of = [&](int i) { return (i / 8 * kWarp + lane) * 8 + i % 8; };
#pragma unroll
  for (int i = 0; i < 8 * kValueLoads; i++)
    sums[i / 8][i % 8] = a.first_key && column_of(i) < a.value_dim ? y[column_of(i)] : 0;
  __syncwarp();

  const KeyList list(a, row);
  const int oldest = a.is_sparse ? 0 : row.oldest(a), end = a.is_sparse ? list.count : row.end(a);
  const int* pages = a.pages + a.page_offsets[row.token];
  const auto read = [&](const Cache& cache, int page, int key, int column, float (&floats)[8]) {
    to_floats(a.is_sparse ? list.load(a, cache, pages, page * kPageTokens + key, column)
                          : cache.load(cache.slot_of_page(pages, page) + key, kv_head, column),
              floats);
  };
  const auto dot = [&](const float* query, const Cache& keys, int page) {
    float sum = 0;
#pragma unroll 2
    for (int column = 0; column < keys.dim; column += 8) {
      float key[8];
      read(keys, page, lane, column, key);
#pragma unroll
      for (int i = 0; i < 8; i++) sum += query[column + i] * key[i];
    }
    return sum;
  };
  const PageRange range = pages_of_split(a, oldest, end);
#pragma unroll 1
  for (int page = range.first; page < range.end; page++) {
    const int first = max(0, oldest - page * kPageTokens), count = min(kPageTokens, end - page * kPageTokens);
    float score = -INFINITY;
    if (lane >= first && lane < count)
      score = dot(queries, a.keys, page) + dot(queries + a.keys.dim, a.rope_keys, page);
    const float new_largest = fmaxf(largest, warp_max(score)), shrink = __expf(largest - new_largest);
    const float weight = __expf(score - new_largest);
    largest = new_largest, weights = weights * shrink + warp_sum(weight);
#pragma unroll
    for (int i = 0; i < 8 * kValueLoads; i++) sums[i / 8][i % 8] *= shrink;
#pragma unroll 2
    for (int key = first; key < count; key++) {
      const float own = __shfl_sync(kAllLanes, weight, key);
#pragma unroll
      for (int load = 0; load < kValueLoads; load++) {
        if (column_of(8 * load) >= a.value_dim) continue;
        float values[8];
        read(a.values, page, key, column_of(8 * load), values);
#pragma unroll
        for (int i = 0; i < 8; i++) sums[load][i] += own * values[i];
      }
    }
  }

  weights += list.damage;
#pragma unroll
  for (int i = 0; i < 8 * kValueLoads; i++) {
    if (column_of(i) < a.value_dim) y[column_of(i)] = weights == 0 ? 0 : sums[i / 8][i % 8] / weights;
  }
  if (lane == 0) a.log_sums[row.index(a)] = log_sum_of(largest, weights);
}

}  // namespace kt::cuda
