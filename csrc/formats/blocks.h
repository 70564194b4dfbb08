// Blocks of integer codes. A block gives its kernel two things, in the vectors of any instruction set S:
// factors<S>(), and for each 32 columns a slice<S>(index), whose step<Step>() is four codes of every row.
#pragma once

#include <type_traits>

#include "formats/panel.h"

namespace kt {

enum class Scaling {
  kPlain,          // d[0] * value
  kOffset,         // d[0] * value + d[1]
  kScales,         // d[0] * scale * value, with a signed byte for each group
  kScalesAndMins,  // d[0] * scale * value - d[1] * min
  kFloats,         // d[group] * value
};

// The arithmetic of a block, where value = code - Zero. Blocks of one shape share their kernels for many tokens.
template <int Columns, int Group, int Bits, int Zero, Scaling How>
struct BlockShape {
  static constexpr int kColumns = Columns, kGroup = Group, kGroups = Columns / Group, kBits = Bits, kZero = Zero;
  static constexpr int kSlices = Columns / kSliceColumns;
  static constexpr bool kHasOffset = How == Scaling::kOffset, kHasFloats = How == Scaling::kFloats;
  static constexpr bool kHasMins = How == Scaling::kScalesAndMins, kHasScales = kHasMins || How == Scaling::kScales;
  static constexpr int kFactors = kHasFloats ? kGroups : 1 + (kHasOffset || kHasMins);
  static constexpr int kScaleSteps = (kHasScales + kHasMins) * kGroups / kStepColumns;

  template <int OtherBits>
  using WithBits = BlockShape<Columns, Group, OtherBits, 1 << (OtherBits - 1), How>;
};

// `bytes` has each group's scale, and then each group's min, four to a lane.
template <class S, class Shape>
struct BlockFactors {
  typename S::Floats d[Shape::kFactors];
  typename S::Ints bytes[Shape::kScaleSteps ? Shape::kScaleSteps : 1];
};

template <class S, class Factor>
KT_INLINE typename S::Floats load_factors(const Factor* from) {
  if constexpr (std::is_same_v<Factor, BFloat>) {
    return S::as_floats(S::template bits<-16, 0xffff0000>(S::load_shorts(from)));
  } else if constexpr (std::is_same_v<Factor, E8M0>) {
    return S::as_floats(S::template bits<-23, 0x7f800000>(S::load_bytes(from)));
  } else {
    return S::load(from);
  }
}

template <class S, int Bits>
struct CodeSlice {
  const Codes<Bits>* codes;

  template <int Step>
  KT_INLINE typename S::Ints step() const {
    return codes->template unpack<S, Step>();
  }
};

// The codes that the values of a field stand for. A table has at least 16, for a byte shuffle.
template <int Count>
struct Levels {
  uint8_t codes[Count];

  constexpr Levels(const int (&values)[Count], int zero) : codes() {
    for (int i = 0; i < Count; i++) codes[i] = static_cast<uint8_t>(values[i] + zero);
  }
};

template <class S, const auto& Table, class Indices = CodeSlice<S, 4>>
struct LevelSlice {
  Indices indices;

  template <int Step>
  KT_INLINE typename S::Ints step() const {
    return S::template lookup<Table>(indices.template step<Step>());
  }
};

// One factor for all columns.
template <int Bits, int Zero, class Factor = Half, int Columns = kSliceColumns>
struct FlatBlock : BlockShape<Columns, kSliceColumns, Bits, Zero, Scaling::kPlain> {
  using Shape = typename FlatBlock::BlockShape;
  Factor d[kPanelRows];
  Codes<Bits> codes[Shape::kSlices];

  template <class S>
  KT_INLINE BlockFactors<S, Shape> factors() const {
    return {{load_factors<S>(d)}, {}};
  }
  template <class S>
  KT_INLINE CodeSlice<S, Bits> slice(int index) const {
    return {codes + index};
  }
};

template <int Bits>
struct OffsetBlock : BlockShape<kSliceColumns, kSliceColumns, Bits, 0, Scaling::kOffset> {
  using Shape = typename OffsetBlock::BlockShape;
  Half d[2][kPanelRows];
  Codes<Bits> codes;

  template <class S>
  KT_INLINE BlockFactors<S, Shape> factors() const {
    return {{S::load(d[0]), S::load(d[1])}, {}};
  }
  template <class S>
  KT_INLINE CodeSlice<S, Bits> slice(int) const {
    return {&codes};
  }
};

// spread<Width>() in every lane, of the fields from bit `First` up.
template <class S, int Width, int First = 0>
KT_INLINE typename S::Ints spread_lanes(typename S::Ints fields) {
  typename S::Ints bytes = S::zero_ints();
  KT_UNROLL(I, 4, { bytes = bytes | S::template bits<First + (Width - 8) * I, ((1u << Width) - 1) << 8 * I>(fields); });
  return bytes;
}

// `Value` in the lanes that have this bit set, and zero in the others.
template <class S, int Bit, uint32_t Value>
KT_INLINE typename S::Ints where_set(typename S::Ints flags) {
  return S::template bits<0, Value>(S::zero_ints() - S::template bits<Bit, 1>(flags));
}

// Makes signed bytes of scales below 128 that are stored too high. No byte carries into the next.
template <class S, uint32_t Excess>
KT_INLINE typename S::Ints less(typename S::Ints bytes) {
  return (bytes + S::splat_int((128 - Excess) * 0x01010101)) ^ S::splat_int(0x80808080);
}

// 256 columns in groups. 6-bit scales without mins are stored 32 too high.
template <int Bits, int Zero, int Group, int ScaleBits, bool HasMins>
struct SuperBlock : BlockShape<256, Group, Bits, Zero, HasMins ? Scaling::kScalesAndMins : Scaling::kScales> {
  using Shape = typename SuperBlock::BlockShape;
  Half d[Shape::kFactors][kPanelRows];
  Codes<ScaleBits, Shape::kScaleSteps> scales;
  Codes<Bits> codes[Shape::kSlices];

  template <class S>
  KT_INLINE BlockFactors<S, Shape> factors() const {
    BlockFactors<S, Shape> result;
    KT_UNROLL(I, Shape::kFactors, { result.d[I] = S::load(d[I]); });
    KT_UNROLL(Step, Shape::kScaleSteps, {
      result.bytes[Step] = scales.template unpack<S, Step>();
      if constexpr (ScaleBits == 6 && !HasMins) result.bytes[Step] = less<S, 32>(result.bytes[Step]);
    });
    return result;
  }
  template <class S>
  KT_INLINE CodeSlice<S, Bits> slice(int index) const {
    return {codes + index};
  }
};

}  // namespace kt
