#include "kernels/generic/pack.h"

namespace kt {
namespace {

// SSE2 and NEON are in their architectures' baselines.
struct Vectors {
  using Words = uint32_t __attribute__((vector_size(16)));

  static KT_INLINE Words load(const std::byte* from, size_t) {
    Words words;
    std::memcpy(&words, from, sizeof words);
    return words;
  }
};

}  // namespace

constinit const Packers kPortablePackers = packer_table<Vectors>(AllFormats{});

}  // namespace kt
