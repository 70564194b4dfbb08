#include "kernels/dispatch.h"
#include "kernels/generic/table.h"
#include "kernels/neon/signed_block.h"
#include "kernels/neon/simd.h"

namespace kt {
namespace {

template <class F>
constexpr MatmulKernel neon_matmul() {
  if constexpr (Quantized<F>) {
    using Kernel = IntegerMatmul<Neon, SignedBlock<typename F::Block>>;
    return {Kernel::input_bytes, Kernel::prepare, Kernel::multiply, read_columns<Neon, F>};
  } else {
    return matmul_kernel<Neon, F>();
  }
}

template <class... Formats>
constexpr Kernels neon_table(FormatList<Formats...>) {
  Kernels kernels = kernel_table<Neon>(FormatList<>{}, kPortablePackers);
  ((kernels.matmuls[AllFormats::index_of<Formats>()] = neon_matmul<Formats>()), ...);
  return kernels;
}

}  // namespace

constinit const Kernels kNeonKernels = neon_table(AllFormats{});

}  // namespace kt
