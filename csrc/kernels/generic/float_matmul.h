// F32, F16 and BF16 weights times activations, summed in float32.
#pragma once

#include <type_traits>

#include "kernels/generic/tiles.h"
#include "kernels/generic/vectors.h"

namespace kt {

template <class S, class Block>
class FloatMatmul {
  using Floats = typename S::Floats;
  static constexpr int kColumns = Block::kColumns;
  static constexpr bool kPairs = kColumns == 2;
  // With BF16 instructions the activations are rounded to BF16 too.
  static constexpr bool kPairInstruction = kPairs && S::kHasBFloatDot;
  using Input = std::conditional_t<kPairInstruction, BFloat, float>;

  template <int Column>
  static KT_INLINE Floats column_of(const Block& block) {
    if constexpr (kPairs) {
      return S::template bfloat_half<Column>(S::load_words(&block));
    } else {
      return S::load(&block.values[0][0]);
    }
  }

  // Adds block b of P panels, which are `apart` blocks apart.
  template <int P, int T>
  static KT_INLINE void add_block(Floats (&total)[P][T], const Block* weights, size_t apart, const Input* const* x,
                                  size_t b) {
    if constexpr (kPairInstruction) {
      typename S::Ints pairs[P];
      KT_UNROLL(p, P, { pairs[p] = S::load_words(weights + p * apart + b); });
      KT_UNROLL(t, T, {
        auto factors = S::splat_word(x[t] + 2 * b);
        KT_UNROLL(p, P, { total[p][t] = S::add_bfloat_products(total[p][t], pairs[p], factors); });
      });
    } else {
      KT_UNROLL(Column, kColumns, {
        Floats columns[P];
        KT_UNROLL(p, P, { columns[p] = column_of<Column>(weights[p * apart + b]); });
        KT_UNROLL(t, T, {
          auto factor = S::splat(x[t][kColumns * b + Column]);
          KT_UNROLL(p, P, { total[p][t] = S::fma(columns[p], factor, total[p][t]); });
        });
      });
    }
  }

  static size_t blocks_of(const Matmul& matmul) { return (matmul.columns + kColumns - 1) / kColumns; }

  // It prefetches `pace` bytes for each block that it reads.
  template <int T, int P>
  [[gnu::noinline]] static void tile(const Matmul& matmul, int panel, int token, size_t pace,
                                     Prefetcher<S> (&shared_prefetchers)[P]) {
    const size_t blocks = blocks_of(matmul), panels = matmul.panel_count / P;
    const Block* weights = reinterpret_cast<const Block*>(matmul.panels) + panel * blocks;
    Prefetcher<S> prefetchers[P];  // copies can stay in registers
    const Input* x[T];
    Floats total[P][T];
    KT_UNROLL(p, P, { prefetchers[p] = shared_prefetchers[p]; });
    KT_UNROLL(t, T, { x[t] = reinterpret_cast<const Input*>(matmul.inputs[token + t]); });
    KT_UNROLL(I, P * T, { total[I / T][I % T] = S::splat(0); });
    for (size_t b = 0; b < blocks; b++) {
      KT_UNROLL(p, P, { prefetchers[p].creep(pace); });
      add_block(total, weights, panels * blocks, x, b);
    }
    float* const out = matmul.out + token * matmul.out_stride + panel * kPanelRows;
    const size_t stride = matmul.out_stride;
    KT_UNROLL(I, P * T, { S::store(out + I % T * stride + I / T * panels * kPanelRows, total[I / T][I % T]); });
    KT_UNROLL(p, P, { shared_prefetchers[p] = prefetchers[p]; });
  }

  // The first tile reads a whole panel at once, so several tiles share the fetching of the next.
  template <int Largest, int P>
  static void in_tiles(const Matmul& matmul) {
    static_assert(sizeof(Block) <= 64);
    const size_t panel_bytes = blocks_of(matmul) * sizeof(Block);
    const Tiles<S, Largest> tiles(matmul.tokens);
    const size_t distance = tiles.count > 1 ? P * panel_bytes : S::kStreamAhead;
    Prefetcher<S> prefetchers[P];
    KT_UNROLL(p, P, { prefetchers[p] = Prefetcher<S>(matmul, panel_bytes, distance, p, P); });
    for (int panel = 0; panel < matmul.panel_count / P; panel++) {
      size_t number = 0;
      tiles.for_each([&]<int T>(int token) KT_INLINED {
        tile<T>(matmul, panel, token, (sizeof(Block) + number++) / tiles.count, prefetchers);
      });
    }
  }

 public:
  static size_t input_bytes(int columns) { return size_t(columns + 15) / 16 * 16 * sizeof(Input); }

  static void prepare(const float* row, int columns, std::byte* input) {
    for_vectors<S>(columns, [&](int i, auto part)
                                KT_INLINED { S::store(reinterpret_cast<Input*>(input) + i, part.load(row + i)); });
  }

  static void multiply(const Matmul& matmul) {
    const size_t bytes = blocks_of(matmul) * sizeof(Block);
    // One token's single sum would wait for its own adds.
    if (matmul.tokens == 1) return in_runs<S, 2>(matmul, bytes, in_tiles<1, 1>, in_tiles<1, 2>);
    in_runs<S, S::kPanelTile>(matmul, bytes, in_tiles<S::kFloatTile, 1>, in_tiles<S::kFloatTile, S::kPanelTile>);
  }
};

}  // namespace kt
