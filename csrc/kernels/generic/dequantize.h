// Dequantizes panels. Each function writes out[column][row] for `count` columns from `first`, a multiple of 32.
#pragma once

#include "kernels/kernels.h"

namespace kt {

template <class S, class Block>
void read_codes(const Block* blocks, int first, int count, float* out) {
  using Floats = typename S::Floats;
  for (const int end = first + count; first < end;) {
    const Block& block = blocks[first / Block::kColumns];
    auto factors = block.template factors<S>();
    // A signed byte of every row.
    const auto byte = [&](int index) KT_INLINED {
      auto raised = factors.bytes[index / 4] ^ S::splat_int(0x80808080);
      for (int i = 0; i < index % 4; i++) raised = S::template bits<8, 0x00ffffff>(raised);
      return S::to_floats(S::template bits<0, 0xff>(raised)) - S::splat(128);
    };
    do {
      const int slice = first % Block::kColumns / kSliceColumns;
      auto packed = block.template slice<S>(slice);
      typename S::Ints codes[kSliceSteps];
      KT_UNROLL(Step, kSliceSteps, { codes[Step] = packed.template step<Step>(); });
      Floats step = S::splat(0), offset = S::splat(0);
#pragma GCC unroll 1
      for (int at = 0; at < kSliceColumns; at += kStepColumns) {
        if (at % Block::kGroup == 0) {
          const int group = (slice * kSliceColumns + at) / Block::kGroup;
          step = factors.d[Block::kHasFloats ? group : 0];
          if constexpr (Block::kHasScales) step = step * byte(group);
          if constexpr (Block::kHasMins) offset = S::splat(0) - factors.d[1] * byte(Block::kGroups + group);
          if constexpr (Block::kHasOffset) offset = factors.d[1];
        }
        KT_UNROLL(I, kStepColumns, {
          Floats code = S::to_floats(S::template bits<8 * I, 0xff>(codes[at / kStepColumns]));
          if constexpr (Block::kZero != 0) code = code - S::splat(Block::kZero);
          S::store(out, S::fma(step, code, offset));
          out += kPanelRows;
        });
      }
      first += kSliceColumns;
    } while (first < end && first % Block::kColumns);
  }
}

template <class S, class F>
void read_columns(const std::byte* panel, int first, int count, float* out) {
  using Block = typename F::Block;
  const Block* blocks = reinterpret_cast<const Block*>(panel);
  if constexpr (Quantized<F>) {
    read_codes<S>(blocks, first, count, out);
  } else {
    for (int column = first; column < first + count; column++, out += kPanelRows) {
      const Block& block = blocks[column / Block::kColumns];
      if constexpr (EightBitFloats<F>) {
        const int at = column % Block::kColumns;
        S::store(out, S::load(block.values[at]) * block.template factor<S>(at / Block::kGroup));
      } else if constexpr (Block::kColumns == 2) {
        const auto pairs = S::load_words(&block);
        S::store(out, column % 2 ? S::template bfloat_half<1>(pairs) : S::template bfloat_half<0>(pairs));
      } else {
        S::store(out, S::load(&block.values[0][0]));
      }
    }
  }
}

template <class S>
void transpose(const float* from, float* to) {
  if constexpr (requires { S::transpose_quarter(from, to); }) {
    KT_UNROLL(I, 4, { S::transpose_quarter(from + I / 2 * 128 + I % 2 * 8, to + I % 2 * 128 + I / 2 * 8); });
  } else {
    for (int i = 0; i < 16 * 16; i++) to[i] = from[i % 16 * 16 + i / 16];
  }
}

template <class S>
void round_to_pairs(float* lines, int count) {
  const auto rounded = [&](int line) KT_INLINED { return S::load_words(lines + 16 * line) + S::splat_int(0x8000); };
  for (int line = 0; line < count; line += 2) {
    auto pairs = S::template bits<16, 0xffff>(rounded(line)) | S::template bits<0, 0xffff0000>(rounded(line + 1));
    S::store(lines + 8 * line, S::as_floats(pairs));
  }
}

}  // namespace kt
