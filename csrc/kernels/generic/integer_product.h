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

  static void reuse(const Product& product) {
    const int blocks = product.columns / kColumns;
    const Block* block = reinterpret_cast<const Block*>(product.panels);
    Prefetcher<S> prefetcher(product, panel_bytes(product), kChunkBlocks * sizeof(Block));
    const Tiles<S, S::kIntegerTile> tiles(product.tokens);
    UnpackedBlock chunk[kChunkBlocks];
    for (int panel = 0; panel < product.panel_count; panel++) {
      for (int first = 0; first < blocks; first += kChunkBlocks) {
        const int count = S::smaller(kChunkBlocks, blocks - first);
#pragma GCC unroll 1
        for (int b = 0; b < count; b++, block++) {
          chunk[b].factors.unpack(block->template factors<S>());
#pragma GCC unroll 1
          for (int slice = 0; slice < kSlices; slice++) chunk[b].slices[slice].unpack(block->template slice<S>(slice));
        }
        // The next chunk arrives from memory, a little with each tile, while this one is multiplied.
        prefetcher.spread(count * sizeof(Block), tiles.count);
        tiles.for_each([&]<int T>(int token) KT_INLINED {
          prefetcher.advance_share();
          float* out = product.out + token * product.out_stride + panel * kPanelRows;
          Tile::template cached_tile<T>(chunk, first, count, product.inputs + token, out, product.out_stride);
        });
      }
    }
  }

 public:
  static void multiply(const Product& product) {
    if (product.tokens > kStreamTile) return reuse(product);
    if (product.tokens == 1 && !kSlowToUnpack) {
      return in_two_streams<S>(product, panel_bytes(product), stream<1, 1>, stream < 1, kSlowToUnpack ? 1 : 2 >);
    }
    KT_UNROLL(I, kStreamTile, {
      if (product.tokens == I + 1) stream<I + 1, 1>(product);
    });
  }

  static void read_row(const std::byte* panel, int row, int columns, float* out) {
    // Lane `row` of a vector, as four bytes.
    const auto lane = [&](const auto& vector) { return reinterpret_cast<const uint8_t*>(&vector) + 4 * row; };
    for (auto* block = reinterpret_cast<const Block*>(panel); columns > 0; columns -= kColumns, block++) {
      const auto factors = block->template factors<S>();
      const auto d = [&](int index) { return __builtin_bit_cast(float, word_at(lane(factors.d[index]))); };
      const auto byte = [&](int index) { return static_cast<int8_t>(lane(factors.bytes[index / 4])[index % 4]); };
      typename S::Ints codes[kSliceSteps];
#pragma GCC unroll 1
      for (int group = 0; group < Block::kGroups; group++) {
        const int first = group * Block::kGroup % kSliceColumns;
        if (first == 0) {
          const auto slice = block->template slice<S>(group * Block::kGroup / kSliceColumns);
          KT_UNROLL(Step, kSliceSteps, { codes[Step] = slice.template step<Step>(); });
        }
        float step = d(Block::kHasFloats ? group : 0), offset = 0;
        if constexpr (Block::kHasScales) step *= byte(group);
        if constexpr (Block::kHasMins) offset = -d(1) * byte(Block::kGroups + group);
        if constexpr (Block::kHasOffset) offset = d(1);
#pragma GCC unroll 1
        for (int i = first; i < first + Block::kGroup; i++) {
          *out++ = step * static_cast<float>(lane(codes[i / 4])[i % 4] - Block::kZero) + offset;
        }
      }
    }
  }
};

}  // namespace kt
