#include "kernels/generic/pack.h"

#include "kernels/x86.h"

namespace kt {
namespace {

struct Vectors : X86 {
  using Words = uint32_t __attribute__((vector_size(64)));

  static KT_INLINE Words load(const std::byte* from, size_t stride) {
    __m512i rows = _mm512_castsi128_si512(load128(from));
    KT_UNROLL(I, 3, { rows = _mm512_inserti32x4(rows, load128(from + (I + 1) * stride), I + 1); });
    return Words(rows);
  }
};

}  // namespace

constinit const Packers kAvx512Packers = packer_table<Vectors>(AllFormats{});

}  // namespace kt
