#include "kernels/avx2/simd.h"
#include "kernels/dispatch.h"
#include "kernels/generic/table.h"

namespace kt {

constinit const Kernels kAvx2Kernels = kernel_table<Simd>(AllFormats{});

}  // namespace kt
