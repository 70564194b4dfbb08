// Builds the products of an instruction set S that extends another, without compiling again what they share.
#pragma once

#include "kernels/generic/float_product.h"
#include "kernels/generic/integer_product.h"
#include "kernels/generic/peak.h"

namespace kt {

template <class S, class... Formats>
constexpr BetterProducts integer_products(FormatList<Formats...>) {
  BetterProducts better{};
  const auto add = [&]<class F>() {
    if constexpr (Quantized<F>) {
      using Kernel = IntegerProduct<S, typename F::Block>;
      better.products[AllFormats::index_of<F>()] = {Kernel::input_bytes, Kernel::prepare, Kernel::multiply, nullptr};
    }
  };
  (add.template operator()<Formats>(), ...);
  better.integer_peak = PeakKernels<S>::integers;
  return better;
}

template <class S>
constexpr BetterProducts bfloat_products() {
  using Kernel = FloatProduct<S, BF16::Block>;
  BetterProducts better{};
  better.products[AllFormats::index_of<BF16>()] = {Kernel::input_bytes, Kernel::prepare, Kernel::multiply, nullptr};
  better.bfloat_peak = PeakKernels<S>::template floats<2>;
  return better;
}

}  // namespace kt
