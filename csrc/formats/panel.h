// The packed weight layout. A matrix is a run of panels of 16 rows, and a panel is a run of blocks along the columns.
// Rows are interleaved so that a vector lane is an output row: a matmul needs no shuffle and no horizontal sum.
// A block has the bits that its 16 rows have in the file, and any scale that the file keeps outside its blocks.
// A format's pack(stored, rows, block) moves them there, for many rows at once: see RowWords in kernels/generic/pack.h.
#pragma once

#include <cstdint>
#include <cstring>

#include "formats/half.h"
#include "formats/unroll.h"

namespace kt {

inline constexpr int kPanelRows = 16;
inline constexpr int kStepColumns = 4;    // the bytes that one 32-bit lane multiplies at once
inline constexpr int kSliceColumns = 32;  // the fewest columns that fill whole lines at every code width
inline constexpr int kSliceSteps = kSliceColumns / kStepColumns;

// Four bytes of each row: one 512-bit vector.
struct Line {
  uint32_t row[kPanelRows];
};

// `width` bits of a code, from bit `to` up, are kept in every byte of a line, `shift` bits higher.
struct Field {
  int line, shift, width, to;
  constexpr uint32_t mask() const { return (((1u << width) - 1) << to) * 0x01010101u; }
};

struct Fields {
  int count;
  Field at[3];
};

// Where the codes of one step are kept. Most steps get one field, which unpacks with a single AND.
// Not consteval, which Clang 14 cannot call from a generic lambda.
constexpr Fields fields_of(int bits, int step) {
  if (bits == 8) return {1, {{step, 0, 8, 0}}};
  if (bits == 4) return {1, {{step / 2, step % 2 * 4, 4, 0}}};
  if (bits == 2) return {1, {{step / 4, step % 4 * 2, 2, 0}}};
  if (bits == 1) return {1, {{step / 8, step % 8, 1, 0}}};
  if (bits == 3) {
    if (step < 6) return {1, {{step % 3, step / 3 * 3, 3, 0}}};
    return {2, {{step - 6, 6, 2, 0}, {2, step - 2, 1, 2}}};
  }
  if (bits == 6) {
    const int line = step / 4 * 3;
    if (step % 4 < 3) return {1, {{line + step % 4, 0, 6, 0}}};
    return {3, {{line, 6, 2, 0}, {line + 1, 4, 2, 2}, {line + 2, 2, 2, 4}}};
  }
  if (step < 5) return {1, {{step, 0, 5, 0}}};
  if (step < 7) return {2, {{step - 5, 5, 3, 0}, {step - 2, 2, 2, 3}}};
  return {3, {{2, 5, 3, 0}, {3, 4, 1, 3}, {4, 3, 1, 4}}};
}

// 4 * Steps unsigned codes of each row, Bits wide.
template <int Bits, int Steps = kSliceSteps>
struct Codes {
  static_assert(((Bits >= 1 && Bits <= 6) || Bits == 8) && Bits * Steps % 8 == 0);
  static constexpr int kLines = Bits * Steps / 8;
  Line lines[kLines];

  // word_of(step) gives the codes four to a word, as bytes.
  KT_INLINE void fill(const auto& rows, auto word_of) {
    decltype(word_of(0)) words[kLines] = {};
    KT_UNROLL(Step, Steps, {
      const auto codes = word_of(Step);
      KT_UNROLL(Index, fields_of(Bits, Step).count, {
        constexpr Field field = fields_of(Bits, Step).at[Index];
        words[field.line] |= (codes & field.mask()) << field.shift;
      });
    });
    KT_UNROLL(I, kLines, { rows.put(words[I], lines[I].row); });
  }

  // One step of all rows, a byte a code, in the vector type of the instruction set S.
  template <class S, int Step>
  KT_INLINE typename S::Ints unpack() const {
    typename S::Ints codes = S::zero_ints();
    KT_UNROLL(Index, fields_of(Bits, Step).count, {
      constexpr Field field = fields_of(Bits, Step).at[Index];
      codes = codes | S::template bits<field.shift, field.mask()>(S::load_words(lines + field.line));
    });
    return codes;
  }
};

// word_of(slice, step) gives the codes. Unrolled, so that each place in the stored block is a constant.
template <class Slice, int Slices>
KT_INLINE void fill_slices(const auto& rows, Slice (&slices)[Slices], auto word_of) {
  KT_UNROLL(I, Slices, { slices[I].fill(rows, [&](int step) KT_INLINED { return word_of(I, step); }); });
}

// Plain floats. BF16 keeps two columns in a lane, which is what the BF16 dot-product instructions take.
template <class Value, int Columns>
struct FloatBlock {
  using Element = Value;
  static constexpr int kColumns = Columns;
  Value values[kPanelRows][Columns];
};

// Four bytes that may lie at any address.
KT_INLINE uint32_t word_at(const uint8_t* bytes) {
  uint32_t word;
  std::memcpy(&word, bytes, sizeof word);
  return word;
}

// The same field of four bytes at once.
template <int Width>
KT_INLINE auto byte_fields(auto word, int shift) {
  return word >> shift & ((1u << Width) - 1) * 0x01010101u;
}

// Four neighbouring fields of a word, lowest first, each in a byte of its own.
template <int Width>
KT_INLINE auto spread(auto fields) {
  constexpr uint32_t kOne = (1u << Width) - 1, kTwo = (1u << 2 * Width) - 1;
  const auto pairs = (fields & kTwo) | (fields >> 2 * Width & kTwo) << 16;
  return (pairs & kOne * 0x00010001u) | (pairs >> Width & kOne * 0x00010001u) << 8;
}

// A step of 32 nibbles, in GGML's order: column i low, column i + 16 high.
KT_INLINE auto split_nibbles(const auto& rows, const uint8_t* bytes, int step) {
  return byte_fields<4>(rows.word(bytes + step % 4 * 4), step / 4 * 4);
}

// A step of 256 nibbles, where a byte has one for each of two slices.
KT_INLINE auto slice_nibbles(const auto& rows, const uint8_t (&bytes)[4][32], int slice, int step) {
  return byte_fields<4>(rows.word(bytes[slice / 2] + 4 * step), slice % 2 * 4);
}

// A step of 256 two-bit codes. Each byte of a half has two bits for each of that half's four slices.
KT_INLINE auto split_crumbs(const auto& rows, const uint8_t* bytes, int slice, int step) {
  return byte_fields<2>(rows.word(bytes + slice / 4 * 32 + 4 * step), slice % 4 * 2);
}

// A step of 256 bits, where bit s of a byte is slice s's.
KT_INLINE auto slice_bits(const auto& rows, const uint8_t* bytes, int slice, int step) {
  return byte_fields<1>(rows.word(bytes + 4 * step), slice);
}

// A step of nibbles in the order of their columns.
KT_INLINE auto paired_nibbles(const auto& rows, const uint8_t* bytes, int step) {
  return spread<4>(rows.word(bytes + step / 2 * 4) >> step % 2 * 16);
}

// Moves each bit of a word to the place whose number has its bits Low and High exchanged.
template <int Low, int High>
KT_INLINE auto swap_places(auto word) {
  constexpr uint32_t kPlacesWithBit[] = {0xaaaaaaaa, 0xcccccccc, 0xf0f0f0f0, 0xff00ff00, 0xffff0000};
  constexpr uint32_t kMask = kPlacesWithBit[Low] & ~kPlacesWithBit[High];
  constexpr int kShift = (1 << High) - (1 << Low);
  const auto moved = (word ^ word >> kShift) & kMask;
  return word ^ (moved | moved << kShift);
}

// Deals a word's codes, which are in the order of their columns, to its four bytes in turn, as a line has them.
template <int Bits>
KT_INLINE auto in_step_order(auto word) {
  static_assert(Bits == 1 || Bits == 2 || Bits == 4);
  return Bits == 4   ? swap_places<2, 3>(swap_places<3, 4>(word))
         : Bits == 2 ? swap_places<2, 4>(swap_places<1, 3>(word))
                     : swap_places<3, 4>(swap_places<2, 4>(swap_places<1, 3>(swap_places<0, 2>(word))));
}

// 32 nibbles in the order of their columns.
KT_INLINE void pack_paired_nibbles(const uint8_t* bytes, const auto& rows, Codes<4>& codes) {
  KT_UNROLL(I, 4, { rows.put(in_step_order<4>(rows.word(bytes + 4 * I)), codes.lines[I].row); });
}

static_assert(std::endian::native == std::endian::little, "model files and the packed layout are little-endian");

}  // namespace kt
