// Quantized weights times int8 activations, for any instruction set S and any block layout.
#pragma once

#include "kernels/generic/tiles.h"
#include "kernels/kernels.h"

namespace kt {

template <class S, class Block>
class IntegerProduct {
  using Ints = typename S::Ints;
  using Floats = typename S::Floats;
  using Dot = typename S::template Dot<Block::kBits, Block::kZero>;

  static constexpr int kColumns = Block::kColumns, kSlices = kColumns / kSliceColumns;
  static constexpr int kGroups = kColumns / Block::kGroup;
  // A run is the steps that are summed before they are scaled: one group, or less where the sum could overflow.
  static constexpr int kRunSteps = S::smaller(Block::kGroup / kStepColumns, Dot::kSafeSteps);
  static constexpr int kRunColumns = kRunSteps * kStepColumns, kSliceRuns = kSliceSteps / kRunSteps;
  static constexpr int kChunkBlocks = 512 / kColumns;  // unpacked, a third of a 32 KB L1 cache

  // One block's worth of one token. The activations share a scale exactly where the weights do.
  struct Input {
    int8_t codes[kColumns];
    float d;
    int32_t starts[Dot::kNeedsStart ? kColumns / kRunColumns : 1];  // cancel the weights' zero point
    int16_t sums[Block::kHasMins ? kGroups : 2];                    // multiply the weights' mins
  };

  struct Factors {
    Floats d[1 + Block::kHasMins];
    Ints scales[Block::kHasScales ? kGroups : 1];
    Ints min_pairs[Block::kHasMins ? kGroups / 2 : 1];
  };

  static KT_INLINE void unpack_factors(const Block& block, Factors& factors) {
    KT_UNROLL(I, 1 + Block::kHasMins, { factors.d[I] = S::load(block.d[I]); });
    if constexpr (Block::kHasScales) {
      KT_UNROLL(Step, kGroups / 4, {
        const Ints scales = block.scales.template unpack<S, Step>();
        KT_UNROLL(Byte, 4, { factors.scales[4 * Step + Byte] = Dot::template scale<Byte>(scales); });
        if constexpr (Block::kHasMins) {
          const Ints mins = block.scales.template unpack<S, kGroups / 4 + Step>();
          factors.min_pairs[2 * Step] = S::template bits<0, 0x00ff00ff>(mins);
          factors.min_pairs[2 * Step + 1] = S::template bits<8, 0x00ff00ff>(mins);
        }
      });
    }
  }

  // Where a group's sum stands, to meet its min: unpack_factors pairs bytes 0 and 2, then 1 and 3.
  static constexpr int sum_slot(int group) { return group / 4 * 4 + group % 2 * 2 + group / 2 % 2; }

  // Few tokens: the weights go from memory straight into the multiplier.
  struct Streamed {
    const Block* block;
    Prefetcher<S>& prefetcher;
    Factors unpacked;

    KT_INLINE const Factors& factors() {
      prefetcher.template advance<sizeof(Block) - sizeof(Block::codes)>();
      unpack_factors(*block, unpacked);
      return unpacked;
    }
    KT_INLINE void begin_slice() { prefetcher.template advance<sizeof(Block::codes[0])>(); }
    template <int Step>
    KT_INLINE Ints codes(int slice) const {
      return block->codes[slice].template unpack<S, Step>();
    }
  };

  struct UnpackedBlock {
    Factors factors;
    Ints codes[kSlices][kSliceSteps];
  };

  // Many tokens: the weights are unpacked once, into L1, and every tile of tokens reads them there.
  struct Cached {
    const UnpackedBlock* block;

    KT_INLINE const Factors& factors() const { return block->factors; }
    KT_INLINE void begin_slice() const {}
    template <int Step>
    KT_INLINE Ints codes(int slice) const {
      return block->codes[slice][Step];
    }
  };

  // Adds `blocks` blocks of one panel, from `first_block` on, to the outputs of T tokens.
  template <int T, class Source>
  static KT_INLINE void tile(Source& source, int first_block, int blocks, const std::byte* const* inputs, float* out,
                             size_t out_stride) {
    const Input* x[T];
    Floats total[T];
    KT_UNROLL(t, T, {
      x[t] = reinterpret_cast<const Input*>(inputs[t]);
      total[t] = first_block ? S::load(out + t * out_stride) : S::splat(0);
    });
    for (int b = first_block; b < first_block + blocks; b++, source.block++) {
      const Factors& factors = source.factors();
      Ints sums[T];
      KT_UNROLL(t, T, { sums[t] = S::zero_ints(); });
#pragma GCC unroll 1
      for (int slice = 0; slice < kSlices; slice++) {
        source.begin_slice();
        KT_UNROLL(Run, kSliceRuns, {
          const int run = slice * kSliceRuns + Run;
          Ints dots[T];
          KT_UNROLL(t, T, { dots[t] = Dot::kNeedsStart ? S::splat_word(x[t][b].starts + run) : S::zero_ints(); });
          KT_UNROLL(Step, kRunSteps, {
            const auto weights = Dot::weights(source.template codes<Run * kRunSteps + Step>(slice));
            KT_UNROLL(t, T, {
              const int8_t* activations = x[t][b].codes + run * kRunColumns + Step * kStepColumns;
              dots[t] = Dot::add(dots[t], weights, S::splat_word(activations));
            });
          });
          KT_UNROLL(t, T, {
            if constexpr (Block::kHasScales) {
              sums[t] = sums[t] + Dot::scaled(dots[t], factors.scales[run * kRunColumns / Block::kGroup]);
            } else {
              sums[t] = sums[t] + Dot::widened(dots[t]);
            }
          });
        });
      }
      KT_UNROLL(t, T, {
        Floats value = S::to_floats(sums[t]) * factors.d[0];
        if constexpr (Block::kHasMins) {
          Ints mins = S::zero_ints();
          KT_UNROLL(Pair, kGroups / 2, {
            mins = S::add_pair_products(mins, factors.min_pairs[Pair], S::splat_word(x[t][b].sums + 2 * Pair));
          });
          value = S::fma(S::to_floats(mins), factors.d[1], value);
        }
        total[t] = S::fma(value, S::splat(x[t][b].d), total[t]);
      });
    }
    KT_UNROLL(t, T, { S::store(out + t * out_stride, total[t]); });
  }

  template <int T>
  static void stream(const Product& product) {
    const int blocks = product.columns / kColumns;
    Prefetcher<S> prefetcher(product, blocks * sizeof(Block), S::kStreamAhead);
    Streamed source{reinterpret_cast<const Block*>(product.panels), prefetcher, {}};
    for (int panel = 0; panel < product.panel_count; panel++) {
      tile<T>(source, 0, blocks, product.inputs, product.out + panel * kPanelRows, product.out_stride);
    }
  }

  template <int T>
  [[gnu::noinline]] static void cached_tile(Cached source, int first_block, int blocks, const std::byte* const* inputs,
                                            float* out, size_t out_stride) {
    tile<T>(source, first_block, blocks, inputs, out, out_stride);
  }

  static void reuse(const Product& product) {
    const int blocks = product.columns / kColumns;
    const Block* block = reinterpret_cast<const Block*>(product.panels);
    Prefetcher<S> prefetcher(product, blocks * sizeof(Block), kChunkBlocks * sizeof(Block));
    const Tiles<S, S::kIntegerTile> tiles(product.tokens);
    UnpackedBlock chunk[kChunkBlocks];
    for (int panel = 0; panel < product.panel_count; panel++) {
      for (int first = 0; first < blocks; first += kChunkBlocks) {
        const int count = S::smaller(kChunkBlocks, blocks - first);
        for (int b = 0; b < count; b++, block++) {
          unpack_factors(*block, chunk[b].factors);
          for (int slice = 0; slice < kSlices; slice++) {
            KT_UNROLL(Step, kSliceSteps,
                      { chunk[b].codes[slice][Step] = block->codes[slice].template unpack<S, Step>(); });
          }
        }
        // The next chunk arrives from memory, a little with each tile, while this one is multiplied.
        prefetcher.spread(count * sizeof(Block), tiles.count);
        tiles.for_each([&]<int T>(int token) KT_INLINED {
          prefetcher.advance_share();
          float* out = product.out + token * product.out_stride + panel * kPanelRows;
          cached_tile<T>({chunk}, first, count, product.inputs + token, out, product.out_stride);
        });
      }
    }
  }

 public:
  static size_t input_bytes(int columns) { return columns / kColumns * sizeof(Input); }

  static void prepare(const float* row, int columns, std::byte* input) {
    for (Input* x = reinterpret_cast<Input*>(input); columns > 0; columns -= kColumns, row += kColumns, x++) {
      Floats magnitudes = S::splat(0);
      for (int i = 0; i < kColumns; i += 16) magnitudes = S::larger_magnitude(magnitudes, S::load(row + i));
      // A NaN or an infinity reaches the result through `d`. Below the threshold, 127 / largest would overflow.
      const float largest = S::largest_magnitude(magnitudes);
      x->d = largest / 127;
      const Floats to_code = S::splat(largest > 1e-36f ? 127 / largest : 0);
      for (int i = 0; i < kColumns; i += 32) {
        S::store_rounded(x->codes + i, S::load(row + i) * to_code, S::load(row + i + 16) * to_code);
      }
      if constexpr (Dot::kNeedsStart) {
        for (int run = 0; run < kColumns / kRunColumns; run++) {
          x->starts[run] = Dot::template start<kRunColumns>(x->codes + run * kRunColumns);
        }
      }
      if constexpr (Block::kHasMins) {
        for (int group = 0; group < kGroups; group++) {
          const int sum = S::template sum_codes<Block::kGroup>(x->codes + group * Block::kGroup);
          x->sums[sum_slot(group)] = static_cast<int16_t>(-sum);
        }
      }
    }
  }

  static void multiply(const Product& product) {
    if (product.tokens > S::kStreamTile) return reuse(product);
    KT_UNROLL(I, S::kStreamTile, {
      if (product.tokens == I + 1) stream<I + 1>(product);
    });
  }
};

}  // namespace kt
