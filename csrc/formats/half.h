// The small float types, converted without any instruction-set extension.
#pragma once

#include <bit>
#include <cstdint>
#include <type_traits>

namespace kt {

struct Half {
  uint16_t bits;
};

struct BFloat {
  uint16_t bits;
};

// A power of two. Its least value counts as zero, and its greatest, which marks a NaN, as infinity.
struct E8M0 {
  uint8_t bits;
};

// Four bits of exponent and three of mantissa. Moved into a Half's place, they give 2^-8 of their value.
struct E4M3 {
  static constexpr float kHalfScale = 256;
  uint8_t bits;
};

inline float to_float(E8M0 value) { return std::bit_cast<float>(uint32_t{value.bits} << 23); }

inline float to_float(float value) { return value; }

inline float to_float(BFloat value) { return std::bit_cast<float>(uint32_t{value.bits} << 16); }

inline float to_float(Half value) {
  const uint32_t sign = uint32_t{value.bits & 0x8000u} << 16, magnitude = value.bits & 0x7fffu;
  const uint32_t subnormal = std::bit_cast<uint32_t>(static_cast<float>(static_cast<int32_t>(magnitude)) * 0x1p-24f);
  const uint32_t normal = (magnitude << 13) + (magnitude >= 0x7c00 ? 0x70000000u : 0x38000000u);
  return std::bit_cast<float>(sign | (magnitude < 0x400 ? subnormal : normal));
}

// A NaN gives 480.
inline float to_float(E4M3 value) {
  return to_float(Half{static_cast<uint16_t>((value.bits & 0x80) << 8 | (value.bits & 0x7f) << 7)}) * E4M3::kHalfScale;
}

// For keys: an infinite one could score minus infinity, which would silently hide its token. A NaN is reported.
inline Half nan_if_infinite(Half value) { return (value.bits & 0x7fff) == 0x7c00 ? Half{0x7e00} : value; }

// Rounds to nearest, ties to even, as the F16C instructions do.
inline Half to_half(float value) {
  const uint32_t bits = std::bit_cast<uint32_t>(value), magnitude = bits & 0x7fffffffu;
  uint32_t result;
  if (magnitude >= 0x47800000u) {
    result = magnitude > 0x7f800000u ? 0x7e00 : 0x7c00;
  } else if (magnitude < 0x38800000u) {
    // Floats near 0.5 are 2^-24 apart, as subnormal halves are, so the addition does the rounding.
    result = std::bit_cast<uint32_t>(std::bit_cast<float>(magnitude) + 0.5f) - std::bit_cast<uint32_t>(0.5f);
  } else {
    result = (magnitude - 0x38000000u + 0xfff + (magnitude >> 13 & 1)) >> 13;
  }
  return {static_cast<uint16_t>((bits >> 16 & 0x8000) | result)};
}

// Of a value that `To` holds exactly.
template <class To, class From>
To convert(From value) {
  [[maybe_unused]] const uint32_t bits = std::bit_cast<uint32_t>(to_float(value));
  if constexpr (std::is_same_v<To, From>) {
    return value;
  } else if constexpr (std::is_same_v<To, Half>) {
    return to_half(to_float(value));
  } else if constexpr (std::is_same_v<To, BFloat>) {
    return {static_cast<uint16_t>(bits >> 16)};
  } else if constexpr (std::is_same_v<To, E8M0>) {
    return {static_cast<uint8_t>(bits >> 23)};
  } else {
    return to_float(value);
  }
}

}  // namespace kt
