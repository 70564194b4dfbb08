// F32, F16 and BF16 weights times activations, summed in float32.
#pragma once

#include <type_traits>

#include "kernels/generic/tiles.h"
#include "kernels/generic/vectors.h"

namespace kt {

template <class S, class Block>
class FloatProduct {
  using Floats = typename S::Floats;
  static constexpr int kColumns = Block::kColumns;
  static constexpr bool kPairs = kColumns == 2;
  // With BF16 instructions the activations are rounded to BF16 too.
  static constexpr bool kPairInstruction = kPairs && S::kHasBFloatDot;
  using Activation = std::conditional_t<kPairInstruction, BFloat, float>;

  template <int Column>
  static KT_INLINE Floats column_of(const Block& block) {
    if constexpr (kPairs) {
      return S::template bfloat_half<Column>(S::load_words(&block));
    } else {
      return S::load(&block.values[0][0]);
    }
  }

  template <int T>
  static KT_INLINE void add_block(Floats (&total)[T], const Block& block, const Activation* const* x, size_t b) {
    if constexpr (kPairInstruction) {
      const auto pairs = S::load_words(&block);
      KT_UNROLL(t, T, { total[t] = S::add_bfloat_products(total[t], pairs, S::splat_word(x[t] + 2 * b)); });
    } else {
      KT_UNROLL(Column, kColumns, {
        const Floats column = column_of<Column>(block);
        KT_UNROLL(t, T, { total[t] = S::fma(column, S::splat(x[t][kColumns * b + Column]), total[t]); });
      });
    }
  }

  static size_t blocks_of(const Product& product) { return (product.columns + kColumns - 1) / kColumns; }

  static void one_token(const Product& product) {
    const size_t blocks = blocks_of(product), panels = product.panel_count / 2;
    const Block* weights = reinterpret_cast<const Block*>(product.panels);
    const Activation* x = reinterpret_cast<const Activation*>(product.inputs[0]);
    Prefetcher<S> prefetchers[2];
    KT_UNROLL(p, 2, { prefetchers[p] = Prefetcher<S>(product, blocks * sizeof(Block), S::kStreamAhead, p, 2); });
    for (size_t panel = 0; panel < panels; panel++, weights += blocks) {
      Floats totals[2][1] = {{S::splat(0)}, {S::splat(0)}};
      for (size_t b = 0; b < blocks; b++) {
        KT_UNROLL(p, 2, {
          prefetchers[p].template advance<sizeof(Block)>();
          add_block(totals[p], weights[p * panels * blocks + b], &x, b);
        });
      }
      KT_UNROLL(p, 2, { S::store(product.out + (p * panels + panel) * kPanelRows, totals[p][0]); });
    }
  }

  // The first tile of a panel brings it from memory, and prefetches as it goes.
  template <int T, bool Prefetch>
  [[gnu::noinline]] static void tile(const Block* weights, int blocks, const std::byte* const* inputs, float* out,
                                     size_t out_stride, Prefetcher<S>& shared_prefetcher) {
    Prefetcher<S> prefetcher = shared_prefetcher;  // a copy can stay in registers
    const Activation* x[T];
    Floats total[T];
    KT_UNROLL(t, T, {
      x[t] = reinterpret_cast<const Activation*>(inputs[t]);
      total[t] = S::splat(0);
    });
    for (size_t b = 0; b < size_t(blocks); b++) {
      if constexpr (Prefetch) prefetcher.template advance<sizeof(Block)>();
      add_block(total, weights[b], x, b);
    }
    KT_UNROLL(t, T, { S::store(out + t * out_stride, total[t]); });
    if constexpr (Prefetch) shared_prefetcher = prefetcher;
  }

  static void in_tiles(const Product& product) {
    const int blocks = static_cast<int>(blocks_of(product));
    const Block* weights = reinterpret_cast<const Block*>(product.panels);
    Prefetcher<S> prefetcher(product, blocks * sizeof(Block), S::kStreamAhead);
    const Tiles<S, S::kFloatTile> tiles(product.tokens);
    for (int panel = 0; panel < product.panel_count; panel++, weights += blocks) {
      tiles.for_each([&]<int T>(int token) KT_INLINED {
        float* out = product.out + token * product.out_stride + panel * kPanelRows;
        (token ? tile<T, false> : tile<T, true>)(weights, blocks, product.inputs + token, out, product.out_stride,
                                                 prefetcher);
      });
    }
  }

 public:
  static size_t input_bytes(int columns) { return size_t(columns + 15) / 16 * 16 * sizeof(Activation); }

  static void prepare(const float* row, int columns, std::byte* input) {
    for_vectors<S>(columns, [&](int i, auto part)
                                KT_INLINED { S::store(reinterpret_cast<Activation*>(input) + i, part.load(row + i)); });
  }

  static void read_row(const std::byte* panel, int row, int columns, float* out) {
    const auto* blocks = reinterpret_cast<const Block*>(panel);
    float lanes[kPanelRows];
    for (int i = 0; i < columns; i++) {
      const Block& block = blocks[i / kColumns];
      S::store(lanes, i % kColumns ? column_of<1>(block) : column_of<0>(block));
      out[i] = lanes[row];
    }
  }

  static void multiply(const Product& product) {
    if (product.tokens > 1) return in_tiles(product);
    in_two_streams<S>(product, blocks_of(product) * sizeof(Block), in_tiles, one_token);
  }
};

}  // namespace kt
