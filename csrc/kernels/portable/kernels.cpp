#include "kernels/dispatch.h"
#include "kernels/generic/table.h"
#include "kernels/portable/simd.h"

namespace kt {

constinit const Kernels kPortableKernels = kernel_table<Simd>(AllFormats{}, kPortablePackers);

}  // namespace kt
