// The vector operations that the generic kernels need, in plain C++. Other instruction sets provide the same names.
// A vector always has 16 lanes of 32 bits, one for each row of a panel, however many registers that takes.
#pragma once

#include <cmath>

#include "formats/panel.h"

namespace kt {
namespace {

struct Simd {
  // How many tokens or query rows share one pass over the weights or keys.
  static constexpr int kStreamTile = 1, kIntegerTile = 2, kFloatTile = 3, kAttentionTile = 2;
  static constexpr int kPanelTile = 1;          // 1 or 2: the panels that a tile of many tokens multiplies at once
  static constexpr int kStreamRuns = 2;         // of memory that one token reads side by side
  static constexpr size_t kStreamAhead = 2048;  // bytes
  static constexpr bool kHasBFloatDot = false;

  template <class T>
  static constexpr T min(T a, T b) {
    return a < b ? a : b;
  }

  // The compiler's own 128-bit vectors, which it maps to SSE2, to NEON or to scalars.
  using Float4 = float __attribute__((vector_size(16)));
  using Int4 = int32_t __attribute__((vector_size(16)));
  using Word4 = uint32_t __attribute__((vector_size(16)));
  using Short8 = int16_t __attribute__((vector_size(16)));
  using UShort8 = uint16_t __attribute__((vector_size(16)));
  using UShort4 = uint16_t __attribute__((vector_size(8)));
  using Byte4 = uint8_t __attribute__((vector_size(4)));

#define KT_PARTS(expression)                                                                               \
  {                                                                                                        \
    {                                                                                                      \
      [&](int i) KT_INLINED { return expression; }(0), [&](int i) KT_INLINED { return expression; }(1),    \
          [&](int i) KT_INLINED { return expression; }(2), [&](int i) KT_INLINED { return expression; }(3) \
    }                                                                                                      \
  }

  struct Floats {
    Float4 part[4];
    KT_INLINE Floats operator+(Floats b) const { return KT_PARTS(part[i] + b.part[i]); }
    KT_INLINE Floats operator-(Floats b) const { return KT_PARTS(part[i] - b.part[i]); }
    KT_INLINE Floats operator*(Floats b) const { return KT_PARTS(part[i] * b.part[i]); }
    KT_INLINE Floats operator/(Floats b) const { return KT_PARTS(part[i] / b.part[i]); }
    KT_INLINE float operator[](int lane) const { return part[lane / 4][lane % 4]; }
  };

  struct Ints {
    Int4 part[4];
    KT_INLINE Ints operator+(Ints b) const { return KT_PARTS(Int4(Word4(part[i]) + Word4(b.part[i]))); }
    KT_INLINE Ints operator-(Ints b) const { return KT_PARTS(part[i] - b.part[i]); }
    KT_INLINE Ints operator*(Ints b) const { return KT_PARTS(part[i] * b.part[i]); }
    KT_INLINE Ints operator|(Ints b) const { return KT_PARTS(part[i] | b.part[i]); }
    KT_INLINE Ints operator^(Ints b) const { return KT_PARTS(part[i] ^ b.part[i]); }
  };

  template <class Part>
  static KT_INLINE Part read(const void* from, int index) {
    Part part;
    std::memcpy(&part, static_cast<const char*>(from) + sizeof part * index, sizeof part);
    return part;
  }

  static KT_INLINE Floats splat(float value) {
    const Float4 part = {value, value, value, value};
    return {{part, part, part, part}};
  }
  static KT_INLINE Floats load(const float* from) { return KT_PARTS(read<Float4>(from, i)); }
  static KT_INLINE Floats load(const Half* from) { return KT_PARTS(widen(from + 4 * i)); }
  // Each value over E4M3::kHalfScale.
  static Floats load(const E4M3* from) {
    Half halves[16];
    for (int i = 0; i < 16; i++) halves[i] = {static_cast<uint16_t>(static_cast<int8_t>(from[i].bits) * 128 & 0xbfff)};
    return load(halves);
  }
  static KT_INLINE void store(float* to, Floats v) {
    KT_UNROLL(I, 4, { std::memcpy(to + 4 * I, &v.part[I], sizeof(Float4)); });
  }
  static void store(Half* to, Floats v) {
    for (int lane = 0; lane < 16; lane++) to[lane] = to_half(v[lane]);
  }
  // Rounds 32 values in [-127, 127] to bytes, ties to even.
  static void store_rounded(int8_t* to, Floats first, Floats second) {
    first = first + splat(0x1.8p23f), second = second + splat(0x1.8p23f);
    for (int lane = 0; lane < 16; lane++) {
      to[lane] = static_cast<int8_t>(std::bit_cast<int32_t>(first[lane]));
      to[lane + 16] = static_cast<int8_t>(std::bit_cast<int32_t>(second[lane]));
    }
  }

  static KT_INLINE Floats fma(Floats a, Floats b, Floats c) { return a * b + c; }
  static KT_INLINE Floats if_less(Floats a, Floats b, Floats yes, Floats no) {
    return KT_PARTS(a.part[i] < b.part[i] ? yes.part[i] : no.part[i]);
  }
  static KT_INLINE Floats max(Floats a, Floats b) { return if_less(a, b, b, a); }
  // The larger of a magnitude and |v|, compared as integers so that NaN beats everything.
  static KT_INLINE Floats max_abs(Floats magnitudes, Floats v) {
    const Ints a = KT_PARTS(Int4(magnitudes.part[i])), b = KT_PARTS(Int4(v.part[i]) & 0x7fffffff);
    return KT_PARTS(Float4(a.part[i] < b.part[i] ? b.part[i] : a.part[i]));
  }
  static KT_INLINE Floats low_bits_as_exponent(Floats v) { return KT_PARTS(Float4(Word4(v.part[i]) << 23)); }

  static float sum(Floats v) {
    const Float4 part = (v.part[0] + v.part[1]) + (v.part[2] + v.part[3]);
    return (part[0] + part[1]) + (part[2] + part[3]);
  }
  static float reduce_max(Floats v) {
    float result = v[0];
    for (int lane = 1; lane < 16; lane++) result = v[lane] > result ? v[lane] : result;
    return result;
  }
  static float reduce_max_abs(Floats magnitudes) {
    float result = 0;
    for (int lane = 0; lane < 16; lane++) {
      if (magnitudes[lane] > result || std::isnan(magnitudes[lane])) result = magnitudes[lane];
    }
    return result;
  }

  static KT_INLINE Ints zero_ints() { return {}; }
  static KT_INLINE Ints load_words(const void* from) { return KT_PARTS(read<Int4>(from, i)); }
  static KT_INLINE Ints splat_word(const void* from) {
    const Int4 part = Int4{} + read<int32_t>(from, 0);
    return {{part, part, part, part}};
  }
  static KT_INLINE Ints splat_int(uint32_t value) { return splat_word(&value); }
  // One unsigned byte, or two, for each lane.
  static KT_INLINE Ints load_bytes(const void* from) {
    return KT_PARTS(__builtin_convertvector(read<Byte4>(from, i), Int4));
  }
  static KT_INLINE Ints load_shorts(const void* from) {
    return KT_PARTS(__builtin_convertvector(read<UShort4>(from, i), Int4));
  }
  // Shifts to the right, or to the left if Shift is negative, and then masks.
  template <int Shift, uint32_t Mask>
  static KT_INLINE Ints bits(Ints v) {
    return KT_PARTS(Int4(Word4(v.part[i]) >> (Shift > 0 ? Shift : 0) << (Shift < 0 ? -Shift : 0) & Mask));
  }
  static KT_INLINE Ints shift_right(Ints v, int count) { return KT_PARTS(Int4(Word4(v.part[i]) >> count)); }
  // The table's code for each byte, which is below its 16, 32 or 64 entries.
  template <const auto& Table>
  [[gnu::noinline]] static Ints lookup(Ints v) {
    uint8_t bytes[sizeof v];
    std::memcpy(bytes, &v, sizeof v);
    for (uint8_t& byte : bytes) byte = Table.codes[byte];
    return load_words(bytes);
  }
  // The book's entry for each lane.
  template <class Book>
  [[gnu::noinline]] static Ints gather(Ints v) {
    uint32_t words[16];
    for (int lane = 0; lane < 16; lane++) words[lane] = Book::entries[v.part[lane / 4][lane % 4]];
    return load_words(words);
  }
  static KT_INLINE Floats as_floats(Ints v) { return KT_PARTS(Float4(v.part[i])); }
  static KT_INLINE Floats to_floats(Ints v) { return KT_PARTS(__builtin_convertvector(v.part[i], Float4)); }
  // The first or second BF16 value of each lane.
  template <int Which>
  static KT_INLINE Floats bfloat_half(Ints v) {
    return KT_PARTS(Float4(Which ? Word4(v.part[i]) & 0xffff0000u : Word4(v.part[i]) << 16));
  }
  // sums + the dot product of each lane's two int16.
  static KT_INLINE Ints add_pair_products(Ints sums, Ints a, Ints b) {
    return KT_PARTS(sums.part[i] + low(a.part[i]) * low(b.part[i]) + high(a.part[i]) * high(b.part[i]));
  }
  template <int Count>
  static int sum_codes(const int8_t* codes) {
    int sum = 0;
    for (int i = 0; i < Count; i++) sum += codes[i];
    return sum;
  }

  // The widest codes whose Dot, apart from start(), runs the same instructions on a group of this size.
  static constexpr int widest_alike(int bits, int) { return bits; }

  // Sums of (code - Zero) * activation over each lane's four bytes. How a running sum is held is the set's own affair:
  // here it is two int16 in each lane while codes are narrow enough, since 16-bit multiplies are the cheap ones.
  template <int Bits, int Zero>
  struct Dot {
    static constexpr bool kWide = Bits == 8;
    static constexpr int kLargestCode = Zero ? Zero : (1 << Bits) - 1;
    // How many steps can be added before the sum must be scaled or widened.
    static constexpr int kSafeSteps = kWide ? kSliceSteps : 32767 / (2 * 127 * kLargestCode);
    // Whether a run begins at start<Columns>(activations), and not at zero.
    static constexpr bool kNeedsStart = false;

    struct Weights {
      Ints even, odd;
    };
    static KT_INLINE Weights weights(Ints codes) {
      return {KT_PARTS(Int4((UShort8(codes.part[i]) & 255) - uint16_t{Zero})),
              KT_PARTS(Int4((UShort8(codes.part[i]) >> 8) - uint16_t{Zero}))};
    }
    static KT_INLINE Ints add(Ints dot, const Weights& weights, Ints activations) {
      const Short8 even = Short8(UShort8(activations.part[0]) << 8) >> 8, odd = Short8(activations.part[0]) >> 8;
      const Ints pairs = KT_PARTS(Int4(Short8(weights.even.part[i]) * even + Short8(weights.odd.part[i]) * odd));
      if constexpr (kWide) return dot + add_halves(pairs);
      return KT_PARTS(Int4(Short8(dot.part[i]) + Short8(pairs.part[i])));
    }
    // One signed byte of each lane, in the form that scaled() takes.
    template <int Byte>
    static KT_INLINE Ints scale(Ints bytes) {
      return KT_PARTS(Int4(Word4(bytes.part[i]) << (24 - 8 * Byte)) >> 24);
    }
    static KT_INLINE Ints widened(Ints dot) { return kWide ? dot : add_halves(dot); }
    static KT_INLINE Ints scaled(Ints dot, Ints scale) {
      const Ints wide = widened(dot);
      return KT_PARTS(wide.part[i] * scale.part[i]);
    }
  };

 private:
  static KT_INLINE Int4 low(Int4 v) { return Int4(Word4(v) << 16) >> 16; }
  static KT_INLINE Int4 high(Int4 v) { return v >> 16; }
  static KT_INLINE Ints add_halves(Ints v) { return KT_PARTS(low(v.part[i]) + high(v.part[i])); }

  // to_float(Half), four at a time.
  static KT_INLINE Float4 widen(const Half* from) {
    const Int4 bits = {from[0].bits, from[1].bits, from[2].bits, from[3].bits}, magnitude = bits & 0x7fff;
    const Int4 subnormal = Int4(__builtin_convertvector(magnitude, Float4) * 0x1p-24f);
    const Int4 normal = (magnitude << 13) + 0x38000000 + ((magnitude >= 0x7c00) & 0x38000000);
    return Float4((bits & 0x8000) << 16 | (magnitude < 0x400 ? subnormal : normal));
  }

#undef KT_PARTS
};

}  // namespace
}  // namespace kt
