#include "kernels/avx2/split_levels.h"
#include "kernels/dispatch.h"
#include "kernels/generic/table.h"

namespace kt {

constinit const Kernels kAvx2Kernels = kernel_table<Simd>(AllFormats{}, kAvx2Packers);

}  // namespace kt
