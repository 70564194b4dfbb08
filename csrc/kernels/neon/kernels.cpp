#include "kernels/dispatch.h"
#include "kernels/generic/table.h"
#include "kernels/neon/signed_block.h"
#include "kernels/neon/simd.h"

namespace kt {
namespace {

template <class F>
constexpr ProductKernel neon_product() {
  if constexpr (Quantized<F>) {
    using Kernel = IntegerProduct<Neon, SignedBlock<typename F::Block>>;
    return {Kernel::input_bytes, Kernel::prepare, Kernel::multiply, read_columns<Neon, F>};
  } else {
    return product_kernel<Neon, F>();
  }
}

template <class... Formats>
constexpr Kernels neon_table(FormatList<Formats...>) {
  Kernels kernels = kernel_table<Neon>(FormatList<>{});
  ((kernels.products[AllFormats::index_of<Formats>()] = neon_product<Formats>()), ...);
  return kernels;
}

}  // namespace

constinit const Kernels kNeonKernels = neon_table(AllFormats{});

}  // namespace kt
