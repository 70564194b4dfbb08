// Arm multiplies signed bytes by signed bytes. This view of a block takes the zero point off codes that fill a byte,
// while they are unpacked, so that the tiles that reuse them need not.
#pragma once

#include "formats/blocks.h"

namespace kt {

template <class S, class Slice>
struct SignedSlice {
  Slice slice;

  template <int Step>
  KT_INLINE typename S::Ints step() const {
    return slice.template step<Step>() ^ S::splat_int(0x80808080);
  }
};

template <const auto& Table>
inline constexpr auto kSignedLevels = [] {
  auto levels = Table;
  for (uint8_t& code : levels.codes) code ^= 0x80;
  return levels;
}();

// Codes from a table cost nothing to change.
template <class S, const auto& Table, class Indices>
struct SignedSlice<S, LevelSlice<S, Table, Indices>> {
  LevelSlice<S, Table, Indices> slice;

  template <int Step>
  KT_INLINE typename S::Ints step() const {
    return S::template lookup<kSignedLevels<Table>>(slice.indices.template step<Step>());
  }
};

template <class Block>
struct SignedBlock : Block {
  static constexpr int kZero = Block::kBits == 8 ? 0 : Block::kZero;  // what is left in the codes
  static_assert(Block::kBits < 8 || Block::kZero == 128);

  template <class S>
  KT_INLINE auto slice(int index) const {
    const auto codes = Block::template slice<S>(index);
    if constexpr (Block::kBits == 8) {
      return SignedSlice<S, std::remove_const_t<decltype(codes)>>{codes};
    } else {
      return codes;
    }
  }
};

}  // namespace kt
