#include "kernels/avx512/simd.h"
#include "kernels/dispatch.h"
#include "kernels/generic/table.h"

namespace kt {

constinit const Kernels kAvx512Kernels = kernel_table<Simd>(AllFormats{}, kAvx512Packers);

}  // namespace kt
