// The types of ik_llama.cpp. A code picks one of some uneven levels, and a flag for each group moves them up a little.
// The KS types have no factor in their blocks, but a RowScale before each row. A packed block repeats it.
#pragma once

#include "formats/iq4.h"

namespace kt {

// The codes of one width: what they stand for, how far a flag moves that, and where a file has a step of them.
struct Iqk2 {
  static constexpr int kWidth = 2, kBits = 6, kZero = 32, kShift = 5;
  static constexpr Levels<16> kLevels{{-31, -13, 1, 17}, kZero};
  uint8_t crumbs[64];

  KT_INLINE auto step(const auto& rows, int slice, int step) const { return split_crumbs(rows, crumbs, slice, step); }
};

struct Iqk3 {
  static constexpr int kWidth = 3, kBits = 7, kZero = 64, kShift = 4;
  static constexpr Levels<16> kLevels{{-63, -40, -23, -10, 1, 13, 28, 47}, kZero};
  uint8_t crumbs[64], third_bits[32];

  KT_INLINE auto step(const auto& rows, int slice, int step) const {
    return split_crumbs(rows, crumbs, slice, step) | slice_bits(rows, third_bits, slice, step) << 2;
  }
};

struct Iqk4 {
  static constexpr int kWidth = 4, kBits = 8, kZero = 128, kShift = 4;
  static constexpr Levels<16> kLevels = kIq4Levels;
  uint8_t nibbles[8][16];

  KT_INLINE auto step(const auto& rows, int slice, int step) const { return split_nibbles(rows, nibbles[slice], step); }
};

struct Iqk5 {
  static constexpr int kWidth = 5, kBits = 8, kZero = 128, kShift = 2;
  static constexpr Levels<32> kLevels{
      {-126, -114, -103, -92, -83, -74, -65, -57, -50, -43, -36, -30, -24, -18, -12, -6,
       -1,   5,    11,   17,  23,  29,  36,  43,  51,  59,  68,  77,  87,  97,  109, 121},
      kZero};
  uint8_t nibbles[4][32], fifth_bits[32];

  KT_INLINE auto step(const auto& rows, int slice, int step) const {
    return slice_nibbles(rows, nibbles, slice, step) | slice_bits(rows, fifth_bits, slice, step) << 4;
  }
};

struct Iqk6 {
  static constexpr int kWidth = 6, kBits = 8, kZero = 128, kShift = 1;
  static constexpr Levels<64> kLevels{
      {-127, -121, -115, -109, -104, -98, -93, -88, -84, -79, -74, -70, -66, -62, -58, -54,
       -51,  -47,  -44,  -40,  -37,  -34, -31, -28, -25, -22, -19, -16, -13, -11, -8,  -5,
       -2,   0,    3,    6,    9,    12,  14,  17,  20,  23,  27,  30,  33,  36,  40,  44,
       47,   51,   55,   59,   63,   68,  72,  77,  82,  87,  92,  98,  103, 109, 115, 121},
      kZero};
  uint8_t nibbles[4][32], crumbs[64];

  KT_INLINE auto step(const auto& rows, int slice, int step) const {
    return slice_nibbles(rows, nibbles, slice, step) | split_crumbs(rows, crumbs, slice, step) << 4;
  }
};

// Each kind of scales gives four signed scales of every row, and the flags of a slice in the lowest bits.

// 16 scales, in two's complement if they are bytes, and otherwise stored half of their range too high.
template <int Bits>
struct IqkScales {
  static constexpr int kGroup = 16;
  uint16_t flags[kPanelRows];
  Codes<Bits, 4> scales;

  template <class S, int Step>
  KT_INLINE typename S::Ints bytes() const {
    const auto stored = scales.template unpack<S, Step>();
    return Bits == 8 ? stored : less<S, (1 << Bits) / 2>(stored);
  }
  template <class S>
  KT_INLINE typename S::Ints flags_of(unsigned slice) const {
    return S::shift_right(S::load_shorts(flags), 2 * slice);
  }
};

// 16 odd scales and their signs.
struct Iq3KScales {
  static constexpr int kGroup = 16;
  Codes<4, 4> sizes;
  Line signs;  // bit s of byte i is that of group 4 s + i, and above those are the flags of groups 4 i to 4 i + 3

  template <class S, int Step>
  KT_INLINE typename S::Ints bytes() const {
    const auto size = sizes.unpack<S, Step>(), twos = S::template bits<Step - 1, 0x02020202>(S::load_words(&signs));
    // To negate an odd byte is to flip all but its lowest bit.
    return ((size + size) | S::splat_int(0x01010101)) ^ (S::template bits<-7, ~0u>(twos) - twos);
  }
  template <class S>
  KT_INLINE typename S::Ints flags_of(unsigned slice) const {
    return S::shift_right(S::load_words(&signs), 4 + slice / 2 * 8 + slice % 2 * 2);
  }
};

// 8 scales of five bits, stored 16 too high.
struct NarrowKsScales {
  static constexpr int kGroup = 32;
  uint8_t flags[kPanelRows], tops[kPanelRows];
  Codes<4, 2> nibbles;

  template <class S, int Step>
  KT_INLINE typename S::Ints bytes() const {
    const auto top = spread_lanes<S, 1, 4 * Step>(S::load_bytes(tops));
    return less<S, 16>(nibbles.unpack<S, Step>() | S::template bits<-4, ~0u>(top));
  }
  template <class S>
  KT_INLINE typename S::Ints flags_of(unsigned slice) const {
    return S::shift_right(S::load_bytes(flags), slice);
  }
};

// 8 odd scales, stored 128 too high, with the flag in place of their lowest bit.
struct WideKsScales {
  static constexpr int kGroup = 32;
  Codes<8, 2> scales;

  template <class S, int Step>
  KT_INLINE typename S::Ints bytes() const {
    return (scales.unpack<S, Step>() | S::splat_int(0x01010101)) ^ S::splat_int(0x80808080);
  }
  template <class S>
  KT_INLINE typename S::Ints flags_of(unsigned slice) const {
    return S::shift_right(S::load_words(scales.lines + slice / 4), slice % 4 * 8);
  }
};

template <class S, class Kind, int Group>
struct ShiftedSlice {
  LevelSlice<S, Kind::kLevels, CodeSlice<S, Kind::kWidth>> levels;
  typename S::Ints flags;

  template <int Step>
  KT_INLINE typename S::Ints step() const {
    // No byte carries into the next.
    return levels.template step<Step>() + where_set<S, Step * kStepColumns / Group, Kind::kShift * 0x01010101>(flags);
  }
};

template <class Kind, class Scales, class Factor = Half>
struct IqkBlock : BlockShape<256, Scales::kGroup, Kind::kBits, Kind::kZero, Scaling::kScales> {
  using Shape = typename IqkBlock::BlockShape;
  static constexpr bool kSlowToUnpack = true;
  Factor d[kPanelRows];
  Scales groups;
  Codes<Kind::kWidth> codes[Shape::kSlices];

  template <class S>
  KT_INLINE BlockFactors<S, Shape> factors() const {
    BlockFactors<S, Shape> result{{S::load(d)}, {}};
    KT_UNROLL(Step, Shape::kScaleSteps, { result.bytes[Step] = groups.template bytes<S, Step>(); });
    return result;
  }
  template <class S>
  KT_INLINE ShiftedSlice<S, Kind, Scales::kGroup> slice(int index) const {
    return {{{codes + index}}, groups.template flags_of<S>(index)};
  }

  KT_INLINE void set_codes(const auto& rows, const Kind& stored) {
    fill_slices(rows, codes, [&](int slice, int step) KT_INLINED { return stored.step(rows, slice, step); });
  }
};

struct IQ2_K {
  static constexpr const char* kName = "IQ2_K";
  using Block = IqkBlock<Iqk2, IqkScales<4>>;

  struct Stored {
    Half d;
    uint16_t flags;
    uint8_t scales[8];
    Iqk2 codes;
  };

  static void pack(const Stored& stored, const auto& rows, Block& block) {
    rows.copy(stored.d, block.d);
    rows.copy(stored.flags, block.groups.flags);
    block.groups.scales.fill(rows, [&](int step) KT_INLINED { return paired_nibbles(rows, stored.scales, step); });
    block.set_codes(rows, stored.codes);
  }
};

struct IQ3_K {
  static constexpr const char* kName = "IQ3_K";
  using Block = IqkBlock<Iqk3, Iq3KScales>;

  struct Stored {
    Half d;
    uint16_t flags, signs;
    uint8_t sizes[8];
    Iqk3 codes;
  };

  static void pack(const Stored& stored, const auto& rows, Block& block) {
    rows.copy(stored.d, block.d);
    rows.put(in_step_order<1>(rows.get(stored.signs)) | spread<4>(rows.get(stored.flags)) << 4, block.groups.signs.row);
    block.groups.sizes.fill(rows, [&](int step) KT_INLINED { return paired_nibbles(rows, stored.sizes, step); });
    block.set_codes(rows, stored.codes);
  }
};

template <class Kind>
struct IqkWithSixBitScales {
  using Block = IqkBlock<Kind, IqkScales<6>>;

  struct Stored {
    Half d;
    uint16_t flags;
    uint8_t scale_tops[4], scale_nibbles[8];
    Kind codes;
  };

  static void pack(const Stored& stored, const auto& rows, Block& block) {
    rows.copy(stored.d, block.d);
    rows.copy(stored.flags, block.groups.flags);
    block.groups.scales.fill(rows, [&](int step) KT_INLINED {
      return paired_nibbles(rows, stored.scale_nibbles, step) | spread<2>(rows.get(stored.scale_tops[step])) << 4;
    });
    block.set_codes(rows, stored.codes);
  }
};

struct IQ4_K : IqkWithSixBitScales<Iqk4> {
  static constexpr const char* kName = "IQ4_K";
};

struct IQ5_K : IqkWithSixBitScales<Iqk5> {
  static constexpr const char* kName = "IQ5_K";
};

struct IQ6_K {
  static constexpr const char* kName = "IQ6_K";
  using Block = IqkBlock<Iqk6, IqkScales<8>>;

  struct Stored {
    Half d;
    uint16_t flags;
    uint8_t scales[4][4];  // two's complement
    Iqk6 codes;
  };

  static void pack(const Stored& stored, const auto& rows, Block& block) {
    rows.copy(stored.d, block.d);
    rows.copy(stored.flags, block.groups.flags);
    block.groups.scales.fill(rows, [&](int step) KT_INLINED { return rows.get(stored.scales[step]); });
    block.set_codes(rows, stored.codes);
  }
};

struct IQ2_KS {
  static constexpr const char* kName = "IQ2_KS";
  using RowScale = Half;
  using Block = IqkBlock<Iqk2, NarrowKsScales, RowScale>;

  struct Stored {
    uint8_t flags, scale_tops, scale_nibbles[4];
    Iqk2 codes;
  };

  static void pack(const Stored& stored, const auto& rows, Block& block) {
    rows.copy(stored.flags, block.groups.flags);
    rows.copy(stored.scale_tops, block.groups.tops);
    block.groups.nibbles.fill(rows,
                              [&](int step) KT_INLINED { return paired_nibbles(rows, stored.scale_nibbles, step); });
    block.set_codes(rows, stored.codes);
  }
};

struct IQ3_KS {
  static constexpr const char* kName = "IQ3_KS";
  using RowScale = Half;
  using Block = IqkBlock<Iqk3, NarrowKsScales, RowScale>;

  struct Stored {
    uint8_t scale_tops, flags;
    uint8_t scale_nibbles[4];  // group i low, group i + 4 high
    Iqk3 codes;
  };

  static void pack(const Stored& stored, const auto& rows, Block& block) {
    rows.copy(stored.flags, block.groups.flags);
    rows.copy(stored.scale_tops, block.groups.tops);
    rows.copy(stored.scale_nibbles, block.groups.nibbles.lines[0].row);
    block.set_codes(rows, stored.codes);
  }
};

template <class Kind>
struct IqkWithByteScales {
  using RowScale = float;
  using Block = IqkBlock<Kind, WideKsScales, RowScale>;

  struct Stored {
    uint8_t scales[2][4];
    Kind codes;
  };

  static void pack(const Stored& stored, const auto& rows, Block& block) {
    block.groups.scales.fill(rows, [&](int step) KT_INLINED { return rows.get(stored.scales[step]); });
    block.set_codes(rows, stored.codes);
  }
};

struct IQ4_KS : IqkWithByteScales<Iqk4> {
  static constexpr const char* kName = "IQ4_KS";
};

struct IQ5_KS : IqkWithByteScales<Iqk5> {
  static constexpr const char* kName = "IQ5_KS";
};

// IQ4_KS with each scale spread over the lowest bits of its group's eight int16, whose other bits give four codes.
struct IQ4_KSS {
  static constexpr const char* kName = "IQ4_KSS";
  using RowScale = IQ4_KS::RowScale;
  using Block = IQ4_KS::Block;

  struct Stored {
    uint8_t words[8][4][4];
  };

  static void pack(const Stored& stored, const auto& rows, Block& block) {
    block.groups.scales.fill(rows, [&](int step) KT_INLINED {
      decltype(rows.get(stored.words[0][0])) scales = {};
      KT_UNROLL(I, 16, {
        const auto word = rows.get(stored.words[4 * step + I / 4][I % 4]);
        scales |= ((word & 1) | (word >> 15 & 2)) << 2 * I;
      });
      return scales;
    });
    fill_slices(rows, block.codes, [&](int slice, int step) KT_INLINED {
      const auto upper = rows.get(stored.words[slice][step % 4]) & 0xfffefffe;
      return byte_fields<4>(upper ^ upper >> 1, step / 4 * 4);
    });
  }
};

}  // namespace kt
