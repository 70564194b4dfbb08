// The matmul of one quantized format with int8 activations. It feeds the format's blocks to IntegerTile.
#pragma once

#include "kernels/generic/integer_tile.h"

namespace kt {

// The slices of one block at a time.
template <class S, class Block>
struct SliceReader {
  KT_INLINE void start(const Block&) {}
  KT_INLINE auto slice(const Block& block, int index) const { return block.template slice<S>(index); }
};

// A scalar load waits long for a vector that was just stored. So all of a block's indices are stored before the first
// is looked up.
template <class S, class Block>
  requires std::remove_extent_t<decltype(Block{}.template runs<S>(0).entries)>::kThroughMemory
struct SliceReader<S, Block> {
  decltype(Block{}.template runs<S>(0)) runs[Block::kSlices];

  KT_INLINE void start(const Block& block) {
#pragma GCC unroll 1
    for (int index = 0; index < Block::kSlices; index++) runs[index] = block.template runs<S>(index);
  }
  KT_INLINE decltype(auto) slice(const Block&, int index) const { return runs[index].look_up(); }
};

// Tiles take long to compile. A zero point is cancelled in the inputs, so shapes that differ only in it can share them.
template <class S, class Shape, int Bits = Shape::kZero ? S::widest_alike(Shape::kBits, Shape::kGroup) : Shape::kBits>
using TileShape = std::conditional_t<Bits == Shape::kBits, Shape, typename Shape::template WithBits<Bits>>;

template <class S, class Block>
class IntegerMatmul {
  using Sums = IntegerSums<S, typename Block::Shape>;
  using Tile = IntegerTile<S, TileShape<S, typename Block::Shape>>;
  static_assert(sizeof(typename Sums::Input) == sizeof(typename Tile::Input));
  using UnpackedBlock = typename Tile::UnpackedBlock;

  static constexpr int kColumns = Block::kColumns, kSlices = Block::kSlices;
  static constexpr int kChunkBlocks = 512 / kColumns;  // unpacked, a third of a 32 KB L1 cache
  static constexpr size_t kSliceBytes = sizeof(Block) / kSlices / sizeof(Line) * sizeof(Line);
  // Beside a slow unpacking, a trip through L1 costs nothing, and each streamed tile takes long to compile.
  static constexpr bool kSlowToUnpack = requires { Block::kSlowToUnpack; };
  static constexpr int kStreamTile = kSlowToUnpack ? 1 : S::kStreamTile;

  // Decode: the weights go from memory straight into the multiplier.
  struct Streamed {
    const Block* block;
    Prefetcher<S> prefetcher;
    typename Tile::Factors unpacked;
    SliceReader<S, Block> reader;

    KT_INLINE const auto& factors() {
      prefetcher.template advance<sizeof(Block) - kSlices * kSliceBytes>();
      reader.start(*block);
      unpacked.unpack(block->template factors<S>());
      return unpacked;
    }
    KT_INLINE decltype(auto) slice(int index) {
      prefetcher.template advance<kSliceBytes>();
      return reader.slice(*block, index);
    }
  };

  static size_t panel_bytes(const Matmul& matmul) { return matmul.columns / kColumns * sizeof(Block); }

  template <int T, int P>
  [[gnu::noinline]] static void stream(const Matmul& matmul) {
    const int blocks = matmul.columns / kColumns, panels = matmul.panel_count / P;
    Streamed sources[P];
    KT_UNROLL(p, P, {
      sources[p].block = reinterpret_cast<const Block*>(matmul.panels) + p * panels * blocks;
      sources[p].prefetcher = Prefetcher<S>(matmul, panel_bytes(matmul), S::kStreamAhead, p, P);
    });
    for (int panel = 0; panel < panels; panel++) {
      Tile::template tile<T>(sources, 0, blocks, matmul.inputs, matmul.out + panel * kPanelRows, matmul.out_stride,
                             panels * kPanelRows);
    }
  }

  template <int P>
  static void reuse(const Matmul& matmul) {
    const int blocks = matmul.columns / kColumns, panels = matmul.panel_count / P;
    Prefetcher<S> prefetchers[P];
    KT_UNROLL(p, P,
              { prefetchers[p] = Prefetcher<S>(matmul, panel_bytes(matmul), P * kChunkBlocks * sizeof(Block), p, P); });
    const Tiles<S, S::kIntegerTile> tiles(matmul.tokens);
    UnpackedBlock chunk[P * kChunkBlocks];
    for (int panel = 0; panel < panels; panel++) {
      for (int first = 0; first < blocks; first += kChunkBlocks) {
        const int count = S::min(kChunkBlocks, blocks - first);
        for (int p = 0; p < P; p++) {
          unpack(reinterpret_cast<const Block*>(matmul.panels) + (p * panels + panel) * blocks + first, count,
                 chunk + p * count);
          // The next chunk arrives from memory, a little with each tile, while this one is multiplied.
          prefetchers[p].spread(count * sizeof(Block), tiles.count);
        }
        tiles.for_each([&]<int T>(int token) KT_INLINED {
          KT_UNROLL(p, P, { prefetchers[p].advance_share(); });
          float* out = matmul.out + token * matmul.out_stride + panel * kPanelRows;
          Tile::template cached_tile<T, P>(chunk, first, count, matmul.inputs + token, out, matmul.out_stride,
                                           panels * kPanelRows);
        });
      }
    }
  }

  [[gnu::noinline]] static void unpack(const Block* blocks, int count, UnpackedBlock* chunk) {
    SliceReader<S, Block> reader;
#pragma GCC unroll 1
    for (int b = 0; b < count; b++) {
      reader.start(blocks[b]);
      chunk[b].factors.unpack(blocks[b].template factors<S>());
#pragma GCC unroll 1
      for (int slice = 0; slice < kSlices; slice++) chunk[b].slices[slice].unpack(reader.slice(blocks[b], slice));
    }
  }

 public:
  static constexpr auto input_bytes = Tile::input_bytes;
  static constexpr auto prepare = Sums::prepare;

  static void multiply_one(const Matmul& matmul) {
    constexpr int kRuns = kSlowToUnpack ? 1 : S::kStreamRuns;
    in_runs<S, kRuns>(matmul, panel_bytes(matmul), stream<1, 1>, stream<1, kRuns>);
  }

  static void multiply_many(const Matmul& matmul) {
    in_runs<S, S::kPanelTile>(matmul, panel_bytes(matmul), reuse<1>, reuse<S::kPanelTile>);
  }

  static void multiply(const Matmul& matmul) {
    if (matmul.tokens > kStreamTile) return multiply_many(matmul);
    if (matmul.tokens == 1) return multiply_one(matmul);
    KT_UNROLL(I, kStreamTile, {
      if (matmul.tokens == I + 1) stream<I + 1, 1>(matmul);
    });
  }
};

}  // namespace kt
