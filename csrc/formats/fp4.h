#pragma once

#include "formats/blocks.h"

namespace kt {

// Twice the value of each 4-bit float, which makes them integers.
inline constexpr Levels kFp4Levels({0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12}, 16);

struct MXFP4 {
  static constexpr const char* kName = "MXFP4";

  struct Block : BlockShape<32, 32, 5, 16, Scaling::kPlain> {
    using Shape = BlockShape;
    E8M0 d[kPanelRows];
    Codes<4> nibbles;

    template <class S>
    KT_INLINE BlockFactors<S, Shape> factors() const {
      return {{load_factors<S>(d) * S::splat(0.5f)}, {}};
    }
    template <class S>
    KT_INLINE LevelSlice<S, kFp4Levels> slice(int) const {
      return {{&nibbles}};
    }
  };

  struct Stored {
    E8M0 d;
    uint8_t nibbles[16];
  };

  static void pack(const Stored& stored, Block& block, int row) {
    block.d[row] = stored.d;
    block.nibbles.fill_row(row, [&](int step) KT_INLINED { return split_nibbles(stored.nibbles, step); });
  }
};

// The same numbers as safetensors files hold them, with the scales in a tensor of their own.
struct MXFP4_PAIRS {
  static constexpr const char* kName = "MXFP4_PAIRS";
  using Block = MXFP4::Block;

  struct Stored {
    uint8_t nibbles[16];
  };

  static void pack(const Stored& stored, float scale, Block& block, int row) {
    block.d[row] = exponent_of(scale);
    set_paired_nibbles(block.nibbles, row, stored.nibbles);
  }
};

struct NVFP4 {
  static constexpr const char* kName = "NVFP4";

  struct Block : BlockShape<64, 16, 5, 16, Scaling::kFloats> {
    using Shape = BlockShape;
    E4M3 d[kGroups][kPanelRows];
    Codes<4> nibbles[kSlices];

    template <class S>
    KT_INLINE BlockFactors<S, Shape> factors(float scale = 1) const {
      BlockFactors<S, Shape> result{};
      KT_UNROLL(I, kGroups, { result.d[I] = S::load(d[I]) * S::splat(scale * (E4M3::kHalfScale / 2)); });
      return result;
    }
    template <class S>
    KT_INLINE LevelSlice<S, kFp4Levels> slice(int index) const {
      return {{nibbles + index}};
    }
  };

  struct Stored {
    uint8_t d[4];           // unsigned, and 0x7f is zero
    uint8_t nibbles[4][8];  // column i low, column i + 8 high
  };

  static void pack(const Stored& stored, Block& block, int row) {
    for (int group = 0; group < 4; group++) {
      block.d[group][row] = {static_cast<uint8_t>(stored.d[group] == 0x7f ? 0 : stored.d[group] & 0x7f)};
    }
    for (int slice = 0; slice < 2; slice++) {
      block.nibbles[slice].fill_row(row, [&](int step) KT_INLINED {
        return byte_fields<4>(stored.nibbles[2 * slice + step / 4] + step % 2 * 4, step / 2 % 2 * 4);
      });
    }
  }
};

// With a second scale for the whole matrix. Every block repeats it, so that a panel needs nothing from elsewhere.
struct NVFP4_SCALED {
  static constexpr const char* kName = "NVFP4_SCALED";
  using Stored = NVFP4::Stored;

  struct Block : NVFP4::Block {
    float scale;

    template <class S>
    KT_INLINE BlockFactors<S, Shape> factors() const {
      return NVFP4::Block::factors<S>(scale);
    }
  };

  static void pack(const Stored& stored, float scale, Block& block, int row) {
    block.scale = scale;
    NVFP4::pack(stored, block, row);
  }
};

// The same numbers as safetensors files hold them, with the groups' scales in a tensor of their own.
struct NVFP4_PAIRS {
  static constexpr const char* kName = "NVFP4_PAIRS";
  using Block = NVFP4_SCALED::Block;

  struct Stored {
    uint8_t nibbles[Block::kSlices][16];
  };

  static void pack(const Stored& stored, Block& block, int row) {
    KT_UNROLL(I, Block::kSlices, { set_paired_nibbles(block.nibbles[I], row, stored.nibbles[I]); });
  }
};

}  // namespace kt
