// Brings the blocks of one quantized format to the tiles of their shape.
#pragma once

#include "kernels/generic/integer_tile.h"

namespace kt {

template <class S, class Block>
class IntegerProduct : public IntegerTile<S, typename Block::Shape> {
  using Tile = IntegerTile<S, typename Block::Shape>;
  using UnpackedBlock = typename Tile::UnpackedBlock;

  static constexpr int kColumns = Block::kColumns, kSlices = Block::kSlices;
  static constexpr int kChunkBlocks = 512 / kColumns;  // unpacked, a third of a 32 KB L1 cache
  static constexpr size_t kSliceBytes = sizeof(Block) / kSlices / sizeof(Line) * sizeof(Line);
  // Beside a slow unpacking, a trip through L1 costs nothing, and each streamed tile takes long to compile.
  static constexpr bool kSlowToUnpack = requires { Block::kSlowToUnpack; };
  static constexpr int kStreamTile = kSlowToUnpack ? 1 : S::kStreamTile;

  // Few tokens: the weights go from memory straight into the multiplier.
  struct Streamed {
    const Block* block;
    Prefetcher<S> prefetcher;
    typename Tile::Factors unpacked;

    KT_INLINE const auto& factors() {
      prefetcher.template advance<sizeof(Block) - kSlices * kSliceBytes>();
      unpacked.unpack(block->template factors<S>());
      return unpacked;
    }
    KT_INLINE auto slice(int index) {
      prefetcher.template advance<kSliceBytes>();
      return block->template slice<S>(index);
    }
  };

  static size_t panel_bytes(const Product& product) { return product.columns / kColumns * sizeof(Block); }

  template <int T, int P>
  [[gnu::noinline]] static void stream(const Product& product) {
    const int blocks = product.columns / kColumns, panels = product.panel_count / P;
    Streamed sources[P];
    KT_UNROLL(p, P, {
      sources[p].block = reinterpret_cast<const Block*>(product.panels) + p * panels * blocks;
      sources[p].prefetcher = Prefetcher<S>(product, panel_bytes(product), S::kStreamAhead, p, P);
    });
    for (int panel = 0; panel < panels; panel++) {
      Tile::template tile<T>(sources, 0, blocks, product.inputs, product.out + panel * kPanelRows, product.out_stride,
                             panels * kPanelRows);
    }
  }

  template <int P>
  static void reuse(const Product& product) {
    const int blocks = product.columns / kColumns, panels = product.panel_count / P;
    Prefetcher<S> prefetchers[P];
    KT_UNROLL(p, P, {
      prefetchers[p] = Prefetcher<S>(product, panel_bytes(product), P * kChunkBlocks * sizeof(Block), p, P);
    });
    const Tiles<S, S::kIntegerTile> tiles(product.tokens);
    UnpackedBlock chunk[P * kChunkBlocks];
    for (int panel = 0; panel < panels; panel++) {
      for (int first = 0; first < blocks; first += kChunkBlocks) {
        const int count = S::smaller(kChunkBlocks, blocks - first);
        for (int p = 0; p < P; p++) {
          unpack(reinterpret_cast<const Block*>(product.panels) + (p * panels + panel) * blocks + first, count,
                 chunk + p * count);
          // The next chunk arrives from memory, a little with each tile, while this one is multiplied.
          prefetchers[p].spread(count * sizeof(Block), tiles.count);
        }
        tiles.for_each([&]<int T>(int token) KT_INLINED {
          KT_UNROLL(p, P, { prefetchers[p].advance_share(); });
          float* out = product.out + token * product.out_stride + panel * kPanelRows;
          Tile::template cached_tile<T, P>(chunk, first, count, product.inputs + token, out, product.out_stride,
                                           panels * kPanelRows);
        });
      }
    }
  }

  [[gnu::noinline]] static void unpack(const Block* blocks, int count, UnpackedBlock* chunk) {
#pragma GCC unroll 1
    for (int b = 0; b < count; b++) {
      chunk[b].factors.unpack(blocks[b].template factors<S>());
#pragma GCC unroll 1
      for (int slice = 0; slice < kSlices; slice++) chunk[b].slices[slice].unpack(blocks[b].template slice<S>(slice));
    }
  }

 public:
  static void multiply(const Product& product) {
    if (product.tokens > kStreamTile) {
      return in_runs<S, S::kPanelTile>(product, panel_bytes(product), reuse<1>, reuse<S::kPanelTile>);
    }
    constexpr int kRuns = kSlowToUnpack ? 1 : S::kStreamRuns;
    if (product.tokens == 1) return in_runs<S, kRuns>(product, panel_bytes(product), stream<1, 1>, stream<1, kRuns>);
    KT_UNROLL(I, kStreamTile, {
      if (product.tokens == I + 1) stream<I + 1, 1>(product);
    });
  }
};

}  // namespace kt
