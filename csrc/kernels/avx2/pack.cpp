#include "kernels/generic/pack.h"

#include "kernels/x86.h"

namespace kt {
namespace {

struct Vectors : X86 {
  using Words = uint32_t __attribute__((vector_size(32)));

  static KT_INLINE Words load(const std::byte* from, size_t stride) {
    return Words(_mm256_inserti128_si256(_mm256_castsi128_si256(load128(from)), load128(from + stride), 1));
  }
};

}  // namespace

constinit const Packers kAvx2Packers = packer_table<Vectors>(AllFormats{});

}  // namespace kt
