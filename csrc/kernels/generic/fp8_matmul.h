// FP8 weights times float32 activations.
#pragma once

#include "kernels/generic/tiles.h"
#include "kernels/generic/vectors.h"

namespace kt {

template <class S, class Block>
class Fp8Matmul {
  using Floats = typename S::Floats;
  static constexpr int kColumns = Block::kColumns;
  // Every fourth column goes to the same sum. One token runs these sums side by side, to hide the adder's latency.
  // More tokens have no registers for that, and run them in turn, which gives the same bits.
  static constexpr int kChains = 4;
  // In a block of four groups, a sum takes one group instead, so that it is still scaled only once.
  static constexpr bool kByGroup = Block::kGroup < kColumns;
  static constexpr int kApart = kByGroup ? Block::kGroup : 1, kStride = kByGroup ? 1 : kChains;
  static_assert(!kByGroup || kChains * Block::kGroup == kColumns);

  template <int T>
  [[gnu::noinline]] static void tile(const Block* weights, int blocks, const std::byte* const* inputs, float* out,
                                     size_t out_stride, Prefetcher<S>* prefetcher) {
    constexpr int kAtOnce = T == 1 ? kChains : T == 2 ? 2 : 1;
    const float* x[T];
    KT_UNROLL(t, T, {
      x[t] = reinterpret_cast<const float*>(inputs[t]);
      S::store(out + t * out_stride, S::splat(0));
    });
    for (size_t b = 0; b < size_t(blocks); b++) {
      if (prefetcher) prefetcher->template advance<sizeof(Block::d)>();
#pragma GCC unroll 1
      for (size_t first = 0; first < kChains; first += kAtOnce) {
        Floats sums[kAtOnce][T];
        KT_UNROLL(I, kAtOnce * T, { sums[I / T][I % T] = S::splat(0); });
#pragma GCC unroll 1
        for (size_t column = first * kApart; column < (kByGroup ? (first + 1) * kApart : kColumns); column += kStride) {
          if (prefetcher && first == 0) prefetcher->template advance<kChains * kPanelRows>();
          KT_UNROLL(Chain, kAtOnce, {
            const Floats values = S::load(weights[b].values[column + Chain * kApart]);
            KT_UNROLL(t, T, {
              sums[Chain][t] = S::fma(values, S::splat(x[t][b * kColumns + column + Chain * kApart]), sums[Chain][t]);
            });
          });
        }
        KT_UNROLL(I, kAtOnce * T, {
          float* total = out + I % T * out_stride;
          S::store(total, S::fma(sums[I / T][I % T], weights[b].template factor<S>(first + I / T), S::load(total)));
        });
      }
    }
  }

 public:
  static size_t input_bytes(int columns) {
    return size_t(columns + kColumns - 1) / kColumns * kColumns * sizeof(float);
  }

  static void prepare(const float* row, int columns, std::byte* input) {
    std::memcpy(input, row, columns * sizeof(float));
    std::memset(input + columns * sizeof(float), 0, input_bytes(columns) - columns * sizeof(float));
  }

  static void multiply(const Matmul& matmul) {
    const int blocks = (matmul.columns + kColumns - 1) / kColumns;
    const Block* weights = reinterpret_cast<const Block*>(matmul.panels);
    Prefetcher<S> prefetcher(matmul, blocks * sizeof(Block), sizeof(Block) + S::kStreamAhead);
    const Tiles<S, S::kFloatTile> tiles(matmul.tokens);
    for (int panel = 0; panel < matmul.panel_count; panel++, weights += blocks) {
      tiles.for_each([&]<int T>(int token) KT_INLINED {
        float* out = matmul.out + token * matmul.out_stride + panel * kPanelRows;
        tile<T>(weights, blocks, matmul.inputs + token, out, matmul.out_stride, token ? nullptr : &prefetcher);
      });
    }
  }
};

}  // namespace kt
