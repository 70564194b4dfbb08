// NEON with the dot product. The portable set's vectors already are four NEON registers, so this replaces only what
// the compiler cannot find by itself. See kernels/portable/simd.h for what each name means.
#pragma once

#include <arm_neon.h>

#include "kernels/portable/simd.h"

namespace kt {
namespace {

struct Neon : Simd {
  // Of 32 registers, the weights take four. A token's float sum takes four, and its integer sums eight.
  static constexpr int kStreamTile = 2, kIntegerTile = 3, kFloatTile = 6, kAttentionTile = 6, kPanelTile = 1;
  static constexpr int kStreamRuns = 2;

// Four registers, each the expression for its own i.
#define KT_PART(Part, ...) [&](int i) KT_INLINED { return Part(__VA_ARGS__); }
#define KT_PARTS(...)                                                                                    \
  {                                                                                                      \
    {                                                                                                    \
      KT_PART(__VA_ARGS__)(0), KT_PART(__VA_ARGS__)(1), KT_PART(__VA_ARGS__)(2), KT_PART(__VA_ARGS__)(3) \
    }                                                                                                    \
  }

  // A multiply can take one factor from a lane. That saves the broadcast, which would occupy a multiplier's pipe.
  // So a broadcast remembers its scalar, and the compiler drops whichever of the two goes unused.
  template <class Vector>
  struct Broadcast : Vector {
    float scalar;  // for integers, their bits: this type keeps them in a vector register
  };

  static KT_INLINE Broadcast<Floats> splat(float value) { return {Simd::splat(value), value}; }
  static KT_INLINE Broadcast<Ints> splat_word(const void* from) {
    return {Simd::splat_word(from), read<float>(from, 0)};
  }

  static KT_INLINE Floats load(const float* from) { return KT_PARTS(Float4, vld1q_f32(from + 4 * i)); }
  static KT_INLINE Floats load(const Half* from) { return widen(read<uint16x8_t>(from, 0), read<uint16x8_t>(from, 1)); }
  // Extending the sign and shifting leaves a second copy of it, where a Half has the top bit of its exponent.
  static KT_INLINE Floats load(const E4M3* from) {
    const int8x16_t bytes = read<int8x16_t>(from, 0);
    return widen(uint16x8_t(vshll_n_s8(vget_low_s8(bytes), 7)) & 0xbfff,
                 uint16x8_t(vshll_high_n_s8(bytes, 7)) & 0xbfff);
  }
  static KT_INLINE void store(float* to, Floats v) {
    KT_UNROLL(I, 4, { vst1q_f32(to + 4 * I, v.part[I]); });
  }
  static KT_INLINE void store(Half* to, Floats v) {
    KT_UNROLL(I, 2, {
      const float16x8_t halves = vcvt_high_f16_f32(vcvt_f16_f32(v.part[2 * I]), v.part[2 * I + 1]);
      std::memcpy(to + 8 * I, &halves, sizeof halves);
    });
  }
  static KT_INLINE void store_rounded(int8_t* to, Floats first, Floats second) {
    vst1q_s8(to, rounded(first)), vst1q_s8(to + 16, rounded(second));
  }

  static KT_INLINE Floats fma(Floats a, Floats b, Floats c) {
    return KT_PARTS(Float4, vfmaq_f32(c.part[i], a.part[i], b.part[i]));
  }
  static KT_INLINE Floats fma(Floats a, Broadcast<Floats> b, Floats c) {
    return KT_PARTS(Float4, fma_by_lane(c.part[i], a.part[i], b.scalar));
  }
  static KT_INLINE Floats fma(Broadcast<Floats> a, Floats b, Floats c) { return fma(b, a, c); }
  static KT_INLINE Floats max(Floats a, Floats b) { return KT_PARTS(Float4, vmaxq_f32(a.part[i], b.part[i])); }
  static KT_INLINE float reduce_max(Floats v) {
    return vmaxvq_f32(vmaxq_f32(vmaxq_f32(v.part[0], v.part[1]), vmaxq_f32(v.part[2], v.part[3])));
  }
  static KT_INLINE float reduce_max_abs(Floats magnitudes) { return reduce_max(magnitudes); }  // FMAX keeps a NaN

  static KT_INLINE Ints load_bytes(const void* from) {
    const uint8x16_t bytes = read<uint8x16_t>(from, 0);
    return extend(vmovl_u8(vget_low_u8(bytes)), vmovl_high_u8(bytes));
  }
  static KT_INLINE Ints load_shorts(const void* from) {
    return extend(read<uint16x8_t>(from, 0), read<uint16x8_t>(from, 1));
  }
  template <int Shift, uint32_t Mask>
  static KT_INLINE Ints bits(Ints v) {
    // The top field of each byte needs no mask after a shift of bytes.
    if constexpr (Shift > 0 && Shift < 8 && Mask == (0xffu >> (Shift & 7)) * 0x01010101u) {
      return KT_PARTS(Int4, uint8x16_t(v.part[i]) >> Shift);
    } else {
      return Simd::bits<Shift, Mask>(v);
    }
  }
  template <const auto& Table>
  static KT_INLINE Ints lookup(Ints v) {
    if constexpr (sizeof Table == 64) {
      return KT_PARTS(Int4, vqtbl4q_u8(vld1q_u8_x4(Table.codes), uint8x16_t(v.part[i])));
    } else if constexpr (sizeof Table == 32) {
      return KT_PARTS(Int4, vqtbl2q_u8(vld1q_u8_x2(Table.codes), uint8x16_t(v.part[i])));
    } else {
      return KT_PARTS(Int4, vqtbl1q_u8(vld1q_u8(Table.codes), uint8x16_t(v.part[i])));
    }
  }
  template <class Book>
  static KT_INLINE Ints gather(Ints v) {
    // Two lanes at a time, since the moves between the two kinds of register are the slow part.
    const auto two = [](uint64_t indices) KT_INLINED {
      return Book::entries[uint32_t(indices)] | uint64_t{Book::entries[indices >> 32]} << 32;
    };
    return KT_PARTS(Int4, uint64x2_t{two(uint64x2_t(v.part[i])[0]), two(uint64x2_t(v.part[i])[1])});
  }
  static KT_INLINE Ints add_pair_products(Ints sums, Ints a, Broadcast<Ints> b) {
    const int16x4_t factors = int16x4_t(vdup_n_f32(b.scalar));
    KT_UNROLL(I, 2, {
      const int16x8_t first = int16x8_t(a.part[2 * I]), second = int16x8_t(a.part[2 * I + 1]);
      const int16x8_t low = vuzp1q_s16(first, second), high = vuzp2q_s16(first, second);
      Int4 &front = sums.part[2 * I], &back = sums.part[2 * I + 1];
      front = vmlal_lane_s16(vmlal_lane_s16(front, vget_low_s16(low), factors, 0), vget_low_s16(high), factors, 1);
      back = vmlal_high_lane_s16(vmlal_high_lane_s16(back, low, factors, 0), high, factors, 1);
    });
    return sums;
  }
  template <int Count>
  static KT_INLINE int sum_codes(const int8_t* codes) {
    int16x8_t sums = vpaddlq_s8(vld1q_s8(codes));
    for (int i = 16; i < Count; i += 16) sums = vpadalq_s8(sums, vld1q_s8(codes + i));
    return vaddvq_s16(sums);
  }

  // A product that waits for its addition. Left alone, the compiler regroups the sum of two, and spills.
  struct Scaled {
    Ints dot, scale;
    friend KT_INLINE Ints operator+(Ints sums, const Scaled& term) {
      return KT_PARTS(Int4, in_order(vmlaq_s32(sums.part[i], term.dot.part[i], term.scale.part[i])));
    }
  };

  // Keeps the computation of `v` where the source has it.
  template <class Part>
  static KT_INLINE Part in_order(Part v) {
    asm volatile("" : "+w"(v));
    return v;
  }

  static constexpr int widest_alike(int bits, int) { return bits < 8 ? 7 : 8; }

  // One int32 sum in each lane. SDOT takes signed bytes: narrow codes are such as they stand, and full bytes must
  // come through SignedBlock, which takes their zero point off.
  template <int Bits, int Zero>
  struct Dot {
    static constexpr int kSafeSteps = kSliceSteps;
    static constexpr bool kNeedsStart = Bits < 8 && Zero != 0;

    template <int Columns>
    static KT_INLINE int32_t start(const int8_t* codes) {
      return -Zero * sum_codes<Columns>(codes);
    }
    static KT_INLINE Ints weights(Ints codes) { return codes; }
    static KT_INLINE Ints add(Ints dot, Ints weights, Broadcast<Ints> activations) {
      return KT_PARTS(Int4, dot_by_lane(dot.part[i], weights.part[i], activations.scalar));
    }
    template <int Byte>
    static KT_INLINE Ints scale(Ints bytes) {
      return Simd::Dot<8, 128>::scale<Byte>(bytes);
    }
    static KT_INLINE Scaled scaled(Ints dot, Ints scale) { return {dot, scale}; }
    static KT_INLINE Ints widened(Ints dot) { return dot; }
  };

 private:
  // No intrinsic takes a scalar without GCC broadcasting it first.
  // Volatile, or the compiler finishes one token's sum before it begins the next, and spills the weights.
  static KT_INLINE Float4 fma_by_lane(Float4 sum, Float4 a, float b) {
    asm volatile("fmla %0.4s, %1.4s, %2.s[0]" : "+w"(sum) : "w"(a), "w"(b));
    return sum;
  }
  static KT_INLINE Int4 dot_by_lane(Int4 sum, Int4 a, float b) {
    asm volatile("sdot %0.4s, %1.16b, %2.4b[0]" : "+w"(sum) : "w"(a), "w"(b));
    return sum;
  }

  static KT_INLINE Floats widen(uint16x8_t first, uint16x8_t second) {
    const float16x8_t low = float16x8_t(first), high = float16x8_t(second);
    return {{vcvt_f32_f16(vget_low_f16(low)), vcvt_high_f32_f16(low), vcvt_f32_f16(vget_low_f16(high)),
             vcvt_high_f32_f16(high)}};
  }
  static KT_INLINE Ints extend(uint16x8_t low, uint16x8_t high) {
    return {{Int4(vmovl_u16(vget_low_u16(low))), Int4(vmovl_high_u16(low)), Int4(vmovl_u16(vget_low_u16(high))),
             Int4(vmovl_high_u16(high))}};
  }
  static KT_INLINE int8x16_t rounded(Floats v) {
    const auto shorts = [&](int i) KT_INLINED {
      return int8x16_t(vuzp1q_s16(int16x8_t(vcvtnq_s32_f32(v.part[i])), int16x8_t(vcvtnq_s32_f32(v.part[i + 1]))));
    };
    return vuzp1q_s8(shorts(0), shorts(2));
  }

#undef KT_PARTS
#undef KT_PART
};

}  // namespace
}  // namespace kt
