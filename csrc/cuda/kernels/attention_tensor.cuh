// FlashAttention on tensor cores. Queries and weights are rounded to float16, and scores and sums are float32.
#pragma once

#include "cuda/kernels/attention.cuh"
#include "cuda/kernels/mma.cuh"

namespace kt::cuda {

// One page of a cache, on its way to shared memory. It waits in registers while the page before it is multiplied.
template <int Dim, int Threads>
struct PageLoad {
  static constexpr int kPerKey = Dim / 8, kLoads = kPageTokens * kPerKey / Threads;
  static_assert(kPageTokens * kPerKey % Threads == 0);
  uint4 loaded[kLoads ? kLoads : 1];

  // Beyond its `count` keys, a page still holds what another sequence left. That may be a NaN, which no weight hides.
  template <class Load>
  KT_DEVICE void start(int count, int dim, Load load) {
    if constexpr (kLoads > 0) {
#pragma unroll
      for (int i = 0; i < kLoads; i++) {
        const int key = (threadIdx.x + i * Threads) / kPerKey, column = (threadIdx.x + i * Threads) % kPerKey * 8;
        loaded[i] = key < count && column < dim ? load(key, column) : uint4{};
      }
    }
  }

  KT_DEVICE void finish(__half* tile, int stride) const {
    if constexpr (kLoads > 0) {
#pragma unroll
      for (int i = 0; i < kLoads; i++) {
        const int key = (threadIdx.x + i * Threads) / kPerKey, column = (threadIdx.x + i * Threads) % kPerKey * 8;
        *reinterpret_cast<uint4*>(tile + key * stride + column) = loaded[i];
      }
    }
  }
};

// Smaller dims are padded with zeros. With no ValueDim, the values are the keys, as in absorbed MLA.
// A block has `Tiles` of 16 rows. A wide head would not fit one warp's registers, so `Parts` warps share each tile:
// each has a part of the keys' columns and of the values', and they add up their scores in shared memory.
template <int KeyDim, int RopeDim, int ValueDim, int Tiles, int Parts, bool Sparse>
KT_DEVICE void attend(const Attention& a) {
  constexpr int kThreads = Tiles * Parts * kWarp, kRows = 16 * Tiles;
  constexpr int kKeyStride = KeyDim + RopeDim + kSkew, kValueStride = ValueDim ? ValueDim + kSkew : kKeyStride;
  constexpr int kKeyColumns = (KeyDim + RopeDim) / Parts, kValueColumns = (ValueDim ? ValueDim : KeyDim) / Parts;
  __half *keys = reinterpret_cast<__half*>(dynamic_shared), *values = keys + (ValueDim ? kPageTokens * kKeyStride : 0);
  [[maybe_unused]] auto* exchange = reinterpret_cast<float4(*)[4][kWarp]>(values + kPageTokens * kValueStride);

  const int warp = threadIdx.x / kWarp, lane = threadIdx.x % kWarp, part = warp % Parts, t = lane % 4;
  // The last rows see the most keys, so they start first.
  const int first_row = ((gridDim.x - 1) / a.splits - blockIdx.x / a.splits) * kRows;
  const int own_first = first_row + warp / Parts * 16;
  const bool has_rows = own_first < a.tokens * a.group;
  const Row rows[2] = {{a, own_first + lane / 4}, {a, own_first + lane / 4 + 8}};
  const KeyList list(a, rows[0]);
  const int end = Sparse ? list.count : Row(a, first_row + kRows - 1).end(a);
  const PageRange range = pages_of_split(a, Sparse ? 0 : Row(a, first_row).oldest(a), end);
  if (range.first == range.end && (a.first_key || blockIdx.x % a.splits)) {
#pragma unroll
    for (const Row& row : rows) {
      if (!a.first_key && row.is_real) a.log_sums[row.index(a)] = -INFINITY;
    }
    return;
  }

  const int* pages = a.pages + a.page_offsets[rows[0].token];
  PageLoad<KeyDim, kThreads> next_keys;
  PageLoad<RopeDim, kThreads> next_rope_keys;
  PageLoad<ValueDim, kThreads> next_values;
  const auto start_loading = [&](int page) {
    const auto start = [&](auto& next, const Cache& cache) {
      const size_t slot = Sparse ? 0 : cache.slot_of_page(pages, page);
      next.start(end - page * kPageTokens, cache.dim, [&](int key, int column) {
        return Sparse ? list.load(a, cache, pages, page * kPageTokens + key, column)
                      : cache.load(slot + key, blockIdx.y, column);
      });
    };
    start(next_keys, a.keys), start(next_rope_keys, a.rope_keys), start(next_values, a.values);
  };

  uint32_t queries[kKeyColumns / 16][4];
  float sums[kValueColumns / 8][4], largest[2], weights[2];
  const auto value_column = [&](int i) { return part * kValueColumns + i / 2 * 8 + 2 * t + i % 2; };
#pragma unroll
  for (int r = 0; r < 2; r++) {
    const float *own = a.queries.of(rows[r].token, rows[r].head),
                *rope = a.rope_queries.of(rows[r].token, rows[r].head);
    const auto query = [&](int column) {
      const bool is_rope = RopeDim && column >= KeyDim;
      const int at = is_rope ? column - KeyDim : column;
      return has_rows && at < (is_rope ? a.rope_queries.dim : a.queries.dim) ? a.scale * (is_rope ? rope : own)[at] : 0;
    };
#pragma unroll
    for (int i = 0; i < kKeyColumns / 8; i++) {
      const int column = part * kKeyColumns + 8 * i + 2 * t;
      queries[i / 2][i % 2 * 2 + r] = half_pair(query(column), query(column + 1));
    }
    const bool resumes = a.first_key && rows[r].is_real;
    largest[r] = rows[r].is_real ? rows[r].initial_score(a) : kNoScore;
    weights[r] = t == 0 && largest[r] != kNoScore;  // each of a row's four lanes adds up its own weights
    const float* y = a.y + rows[r].index(a) * a.value_dim;
#pragma unroll
    for (int i = 0; i < kValueColumns / 4; i++) {
      sums[i / 2][2 * r + i % 2] = resumes && value_column(i) < a.value_dim ? y[value_column(i)] : 0;
    }
  }

  // The first round only starts loading.
#pragma unroll 1
  for (int page = range.first - 1; page < range.end; page++) {
    if (page >= range.first) {
      __syncthreads();
      next_keys.finish(keys, kKeyStride);
      next_rope_keys.finish(keys + KeyDim, kKeyStride);
      next_values.finish(values, kValueStride);
      __syncthreads();
    }
    if (page + 1 < range.end) start_loading(page + 1);
    if (page < range.first) continue;

    float scores[kPageTokens / 8][4] = {};
    if (has_rows) {
#pragma unroll
      for (int k = 0; k < kKeyColumns; k += 16) {
#pragma unroll
        for (int key = 0; key < kPageTokens; key += 16) {
          uint32_t b[4];
          load_b_columns(b, keys + key * kKeyStride + part * kKeyColumns + k, kKeyStride, lane);
          mma(scores[key / 8], queries[k / 16], b[0], b[1]);
          mma(scores[key / 8 + 1], queries[k / 16], b[2], b[3]);
        }
      }
    }
    if constexpr (Parts > 1) {
#pragma unroll
      for (int i = 0; i < 4; i++) exchange[warp][i][lane] = {scores[i][0], scores[i][1], scores[i][2], scores[i][3]};
      __syncthreads();
#pragma unroll
      for (int i = 0; i < 4; i++) {
        float4 sum = {};
#pragma unroll
        for (int other = 0; other < Parts; other++) {
          const float4 own = exchange[warp - part + other][i][lane];
          sum = {sum.x + own.x, sum.y + own.y, sum.z + own.z, sum.w + own.w};
        }
        scores[i][0] = sum.x, scores[i][1] = sum.y, scores[i][2] = sum.z, scores[i][3] = sum.w;
      }
    }
    if (!has_rows) continue;

    uint32_t probabilities[kPageTokens / 16][4];
#pragma unroll
    for (int r = 0; r < 2; r++) {
      const int oldest = Sparse ? 0 : rows[r].oldest(a), own_end = Sparse ? end : rows[r].end(a);
      float own[8], new_largest = largest[r];
#pragma unroll
      for (int i = 0; i < 8; i++) {
        const int key = page * kPageTokens + i / 2 * 8 + 2 * t + i % 2;
        own[i] = key >= oldest && key < own_end ? scores[i / 2][2 * r + i % 2] : -INFINITY;
        new_largest = fmaxf(new_largest, own[i]);
      }
      new_largest = warp_max<4>(new_largest);
      const float shrink = __expf(largest[r] - new_largest);
      largest[r] = new_largest, weights[r] *= shrink;
#pragma unroll
      for (int i = 0; i < 4; i++) {
        const float low = __expf(own[2 * i] - new_largest), high = __expf(own[2 * i + 1] - new_largest);
        weights[r] += low + high;
        probabilities[i / 2][i % 2 * 2 + r] = half_pair(low, high);
      }
#pragma unroll
      for (int i = 0; i < kValueColumns / 4; i++) sums[i / 2][2 * r + i % 2] *= shrink;
    }
#pragma unroll
    for (int key = 0; key < kPageTokens; key += 16) {
#pragma unroll
      for (int column = 0; column < kValueColumns; column += 16) {
        uint32_t b[4];
        load_b_rows(b, values + key * kValueStride + part * kValueColumns + column, kValueStride, lane);
        mma(sums[column / 8], probabilities[key / 16], b[0], b[1]);
        mma(sums[column / 8 + 1], probabilities[key / 16], b[2], b[3]);
      }
    }
  }

#pragma unroll
  for (int r = 0; r < 2; r++) {
    const float total = warp_sum<4>(weights[r]) + (Sparse ? list.damage : 0), factor = total == 0 ? 0 : 1 / total;
    if (!rows[r].is_real) continue;
    float* y = a.y + rows[r].index(a) * a.value_dim;
#pragma unroll
    for (int i = 0; i < kValueColumns / 4; i++) {
      if (value_column(i) < a.value_dim) y[value_column(i)] = factor * sums[i / 2][2 * r + i % 2];
    }
    if (part == 0 && t == 0) a.log_sums[rows[r].index(a)] = log_sum_of(largest[r], total);
  }
}

#define KT_ATTENTION(name, KeyDim, RopeDim, ValueDim, Tiles, Parts, Sparse)               \
  KT_KERNEL(name##_##KeyDim##_##RopeDim##_##ValueDim, Attention, Tiles * Parts * kWarp) { \
    attend<KeyDim, RopeDim, ValueDim, Tiles, Parts, Sparse>(a);                           \
  }

// ktransformers/backends/cuda/attention.py lists the same shapes.
KT_ATTENTION(attention, 64, 0, 64, 4, 1, false)
KT_ATTENTION(attention, 128, 0, 128, 4, 1, false)
KT_ATTENTION(attention, 256, 0, 256, 4, 2, false)
KT_ATTENTION(attention, 128, 64, 128, 4, 1, false)
KT_ATTENTION(attention, 192, 64, 256, 4, 2, false)
KT_ATTENTION(attention, 512, 64, 0, 2, 4, false)
KT_ATTENTION(sparse_attention, 256, 0, 256, 1, 4, true)
KT_ATTENTION(sparse_attention, 512, 64, 0, 2, 4, true)

}  // namespace kt::cuda
