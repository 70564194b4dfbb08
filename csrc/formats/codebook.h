// What IQ1, IQ2 and IQ3 share: runs of values are looked up in a codebook (GGML's grid), and their signs stored apart.
#pragma once

#include "formats/blocks.h"

namespace kt {

// An entry has a nibble for each value: its rank among the book's magnitudes. Value i is in the low half of byte i, and
// value i + 4 in the high half, as in Codes<4>. The books come from the gguf package, through Format::set_codebook.
template <class Owner, int Entries, int Values>
struct Codebook {
  static constexpr int kEntries = Entries;
  // Ranks fill at most half of a word, so its upper half can move into the gaps of the lower, kFold bits up.
  static constexpr uint32_t kRankBits = Values == 8 ? 0x33333333 : 0x07070707;
  static constexpr int kFold = Values == 8 ? 2 : 4;

  alignas(64) static inline uint32_t entries[Entries];
  alignas(64) static inline uint16_t folded[Entries];

  static void set(const uint32_t* given) {
    for (int i = 0; i < Entries; i++) {
      entries[i] = given[i] & kRankBits;
      folded[i] = static_cast<uint16_t>(entries[i] | entries[i] >> (16 - kFold));
    }
  }
};

// The entries for a line of indices: at<Byte>() has those for one byte of every row. `tops` has the higher bits of
// each index, in a byte too. An instruction set may have a faster way, as its own S::Entries.
template <class S, class Book>
struct GatheredEntries {
  typename S::Ints low, high;

  KT_INLINE void set(const Line& indices, typename S::Ints tops) { low = S::load_words(&indices), high = tops; }

  template <int Byte>
  KT_INLINE typename S::Ints at() const {
    return S::template gather<Book>(S::template bits<8 * Byte, 0xff>(low) |
                                    S::template bits<8 * Byte - 8, 0xff00>(high));
  }
};

template <class S, class Book>
struct EntriesOf : GatheredEntries<S, Book> {};

template <class S, class Book>
  requires requires { typename S::template Entries<Book>; }
struct EntriesOf<S, Book> : S::template Entries<Book> {};

// Bit 3 of a nibble is its sign, so one table lookup gives the signed value.
inline constexpr uint32_t kSignBits = 0x88888888;

template <class S>
struct Nibbles {
  typename S::Ints words[4];

  template <int Step>
  KT_INLINE typename S::Ints step() const {
    return S::template bits<Step % 2 * 4, 0x0f0f0f0f>(words[Step / 2]);
  }
};

// A slice of IQ1 or IQ2: four runs of eight values. Signs::of_run<S, Run>(signs) gives the sign bits of a run.
template <class S, class Book, const auto& Table, class Signs>
struct Runs {
  EntriesOf<S, Book> entries;
  typename S::Ints signs;

  static KT_INLINE Runs of(const Line& indices, typename S::Ints tops, typename S::Ints signs) {
    Runs runs;
    runs.entries.set(indices, tops), runs.signs = signs;
    return runs;
  }

  KT_INLINE LevelSlice<S, Table, Nibbles<S>> look_up() const {
    Nibbles<S> nibbles;
    KT_UNROLL(Run, 4, { nibbles.words[Run] = entries.template at<Run>() | Signs::template of_run<S, Run>(signs); });
    return {nibbles};
  }
};

// From a byte of signs for each of four runs. Each sign goes to its value's nibble, at the bit of its run.
// With seven signs to a run, the top nibble stays free.
KT_INLINE auto sign_planes(auto bytes) { return swap_places<1, 4>(swap_places<0, 3>(bytes)); }

// From seven signs for each run, under a nibble that stays where it is.
KT_INLINE auto seven_sign_planes(auto word) { return sign_planes(spread<7>(word)) | (word & 0xf0000000); }

// Where seven signs are stored, the eighth makes the number of minuses even.
template <class S>
KT_INLINE typename S::Ints with_eighth_signs(const Line& planes) {
  const auto stored = S::load_words(&planes);
  auto parity = stored ^ S::template bits<-16, ~0u>(stored);
  parity = parity ^ S::template bits<-8, ~0u>(parity);
  // The top nibble has the parity of all eight, so this also cancels what is stored there.
  return stored ^ S::template bits<0, 0xf0000000>(parity ^ S::template bits<-4, ~0u>(parity));
}

// 256 columns, where a stored scale s stands for 2 * s + 1. A slice may come in two stages, runs<S>(index) and
// its look_up(), so that a kernel can put time between them.
template <int Group, int Bits, int Zero>
struct CodebookBlock : BlockShape<256, Group, Bits, Zero, Scaling::kScales> {
  using Shape = typename CodebookBlock::BlockShape;
  static constexpr bool kSlowToUnpack = true;
  Half d[kPanelRows];

  // `stored.operator()<Step>()` gives four stored scales of each row.
  template <class S, class Scales>
  KT_INLINE BlockFactors<S, Shape> odd_factors(float unit, Scales stored) const {
    BlockFactors<S, Shape> result{{S::load(d) * S::splat(unit)}, {}};
    KT_UNROLL(Step, Shape::kScaleSteps, {
      const auto scales = stored.template operator()<Step>();
      result.bytes[Step] = (scales + scales) | S::splat_int(0x01010101);
    });
    return result;
  }
};

// The scales that four slices keep in the free nibble of their signs.
template <class S, class Slice>
KT_INLINE typename S::Ints scales_above_signs(const Slice* slices) {
  typename S::Ints bytes = S::zero_ints();
  KT_UNROLL(I, 4, { bytes = bytes | S::template bits<28 - 8 * I, 15u << 8 * I>(S::load_words(&slices[I].signs)); });
  return bytes;
}

// Like Codes, for a width that divides a byte, but a loop can choose the step.
template <int Bits, int Steps>
struct IndexTops : Codes<Bits, Steps> {
  template <class S>
  KT_INLINE typename S::Ints at(unsigned step) const {
    const auto line = S::load_words(this->lines + step * Bits / 8);
    return S::template bits<0, ((1u << Bits) - 1) * 0x01010101>(S::shift_right(line, step * Bits % 8));
  }
};

}  // namespace kt
