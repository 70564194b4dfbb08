// The inner loop of a quantized matmul: some panels times a register tile of tokens, for any shape of block.
#pragma once

#include "kernels/generic/integer_sums.h"

namespace kt {

template <class S, class Shape>
struct IntegerTile : IntegerSums<S, Shape> {
  using Base = IntegerSums<S, Shape>;
  using Input = typename Base::Input;
  using Factors = typename Base::Factors;
  using UnpackedBlock = typename Base::UnpackedBlock;

  // Prefill: the weights are unpacked once, into L1, and every tile of tokens reads them there.
  struct Cached {
    const UnpackedBlock* block;

    KT_INLINE const Factors& factors() const { return block->factors; }
  };

  // Adds `blocks` blocks of P panels, from `first_block` on, to the outputs of T tokens.
  template <int T, int P, class Source>
  static KT_INLINE void tile(Source (&sources)[P], int first_block, int blocks, const std::byte* const* inputs,
                             float* out, size_t token_stride, size_t panel_stride) {
    const Input* x[T];
    typename S::Floats total[P][T];
    const auto out_of = [&](int panel, int token)
                            KT_INLINED { return out + panel * panel_stride + token * token_stride; };
    KT_UNROLL(t, T, { x[t] = reinterpret_cast<const Input*>(inputs[t]); });
    KT_UNROLL(I, P * T, { total[I / T][I % T] = first_block ? S::load(out_of(I / T, I % T)) : S::splat(0); });
    for (int b = first_block; b < first_block + blocks; b++) {
      const Factors* factors[P];
      typename Base::Sum sums[P][T];
      KT_UNROLL(p, P, { factors[p] = &sources[p].factors(); });
      KT_UNROLL(I, P * T, { sums[I / T][I % T].clear(); });
#pragma GCC unroll 1
      for (int slice = 0; slice < Shape::kSlices; slice++) {
        if constexpr (std::is_same_v<Source, Cached>) {
          const typename Base::UnpackedSlice* codes[P];
          KT_UNROLL(p, P, { codes[p] = sources[p].block->slices + slice; });
          Base::template add_slice<P>(sums, codes, factors, x, b, slice);
        } else {
          KT_UNROLL(p, P, {
            auto&& packed = sources[p].slice(slice);
            const auto* codes = &packed;
            Base::template add_slice<1>(sums + p, &codes, factors + p, x, b, slice);
          });
        }
      }
      KT_UNROLL(p, P, {
        KT_UNROLL(t, T,
                  { total[p][t] = S::fma(sums[p][t].value(*factors[p], x[t][b]), S::splat(x[t][b].d), total[p][t]); });
        sources[p].block++;
      });
    }
    KT_UNROLL(I, P * T, { S::store(out_of(I / T, I % T), total[I / T][I % T]); });
  }

  // `chunk` has `blocks` blocks of each panel.
  template <int T, int P>
  [[gnu::noinline]] static void cached_tile(const UnpackedBlock* chunk, int first_block, int blocks,
                                            const std::byte* const* inputs, float* out, size_t token_stride,
                                            size_t panel_stride) {
    Cached sources[P];
    KT_UNROLL(p, P, { sources[p].block = chunk + p * blocks; });
    tile<T>(sources, first_block, blocks, inputs, out, token_stride, panel_stride);
  }

  static size_t input_bytes(int columns) { return columns / Shape::kColumns * sizeof(Input); }
};

}  // namespace kt
