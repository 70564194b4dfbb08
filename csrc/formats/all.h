// The list of weight formats. A format's place in it indexes every kernel set's table of products.
#pragma once

#include <type_traits>

#include "formats/floats.h"
#include "formats/q4_0.h"
#include "formats/q4_k.h"
#include "formats/q5_0.h"
#include "formats/q5_k.h"
#include "formats/q6_k.h"
#include "formats/q8_0.h"

namespace kt {

template <class... Formats>
struct FormatList {
  static constexpr int kCount = sizeof...(Formats);

  template <class F>
  static constexpr int index_of() {
    int index = 0;
    static_cast<void>(((!std::is_same_v<F, Formats> && ++index) && ...));
    return index;
  }
};

using AllFormats = FormatList<F32, F16, BF16, Q8_0, Q4_0, Q5_0, Q4_K, Q5_K, Q6_K>;

template <class F>
concept Quantized = requires { typename F::Stored; };

}  // namespace kt
