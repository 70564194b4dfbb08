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

  static void pack(const Stored& stored, const auto& rows, Block& block) {
    rows.copy(stored.d, block.d);
    block.nibbles.fill(rows, [&](int step) KT_INLINED { return split_nibbles(rows, stored.nibbles, step); });
  }
};

// The same numbers as safetensors files hold them, with the scales in a tensor of their own.
struct MXFP4_PAIRS {
  static constexpr const char* kName = "MXFP4_PAIRS";
  using Block = MXFP4::Block;

  struct Stored {
    uint8_t nibbles[16];
  };

  static void pack(const Stored& stored, const auto& rows, Block& block) {
    pack_paired_nibbles(stored.nibbles, rows, block.nibbles);
  }

  static void set_scale(Block& block, int, int row, auto scale) { block.d[row] = convert<E8M0>(scale); }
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

  static void pack(const Stored& stored, const auto& rows, Block& block) {
    for (int group = 0; group < 4; group++) {
      const auto d = rows.get(stored.d[group]);
      rows.put(d == 0x7f ? d ^ d : d & 0x7f, block.d[group]);
    }
    fill_slices(rows, block.nibbles, [&](int slice, int step) KT_INLINED {
      return byte_fields<4>(rows.word(stored.nibbles[2 * slice + step / 4] + step % 2 * 4), step / 2 % 2 * 4);
    });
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

  static void pack(const Stored& stored, const auto& rows, Block& block) { NVFP4::pack(stored, rows, block); }

  static void set_scale(Block& block, int, int, auto scale) { block.scale = to_float(scale); }
};

// The same numbers as safetensors files hold them, with the groups' scales in a tensor of their own.
struct NVFP4_PAIRS {
  static constexpr const char* kName = "NVFP4_PAIRS";
  using Block = NVFP4_SCALED::Block;

  struct Stored {
    uint8_t nibbles[Block::kSlices][16];
  };

  static void pack(const Stored& stored, const auto& rows, Block& block) {
    KT_UNROLL(I, Block::kSlices, { pack_paired_nibbles(stored.nibbles[I], rows, block.nibbles[I]); });
  }

  static constexpr int kScaleColumns = Block::kGroup;
  static void set_scale(Block& block, int group, int row, auto scale) {
    if constexpr (std::is_same_v<decltype(scale), E4M3>) block.d[group][row] = scale;
  }
};

}  // namespace kt
