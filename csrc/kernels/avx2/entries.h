// Looks up a codebook for eight rows, with a broadcast and a blend for each. The gather instruction takes up to twice
// as long on AMD's processors, and longer still on those of Intel that have the microcode against Downfall.
#pragma once

#include "kernels/x86.h"

namespace kt {
namespace {

template <class Book>
class BlendedEntries {
 public:
  // Indices of more than a byte are put together in a vector, and reach the scalar registers through memory.
  static constexpr bool kThroughMemory = Book::kEntries > 256;

  KT_INLINE void set(const uint32_t* rows, __m256i tops) {
    if constexpr (kThroughMemory) {
      const __m256i low = _mm256_loadu_si256(reinterpret_cast<const __m256i*>(rows));
      indices_ = {_mm256_unpacklo_epi8(low, tops), _mm256_unpackhi_epi8(low, tops)};
    } else {
      indices_ = reinterpret_cast<const uint8_t*>(rows);
    }
  }

  template <int Byte>
  KT_INLINE __m256i at() const {
    const uint8_t* from;
    if constexpr (kThroughMemory) {
      from = reinterpret_cast<const uint8_t*>(&indices_);
      asm("" : "+r"(from));  // or the compiler extracts each index from the vector, which is slower
    } else {
      from = indices_;
    }
    const auto entry = [&](int row) KT_INLINED {
      std::conditional_t<kThroughMemory, uint16_t, uint8_t> index;
      // Unpacking works within each 128-bit half, so rows 2 and 3 have changed places with rows 4 and 5.
      const int place = kThroughMemory ? (row & 1) | (row & 2) << 1 | (row & 4) >> 1 : row;
      std::memcpy(&index, from + (4 * place + Byte) * sizeof index, sizeof index);
      return _mm256_set1_epi32(static_cast<int>(Book::entries[index]));
    };
    __m256i found = entry(0);
    KT_UNROLL(I, 7, { found = _mm256_blend_epi32(found, entry(I + 1), 2 << I); });
    return found;
  }

 private:
  struct Shorts {
    __m256i first, second;
  };
  std::conditional_t<kThroughMemory, Shorts, const uint8_t*> indices_;
};

}  // namespace
}  // namespace kt
