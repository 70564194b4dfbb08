// The list of weight formats. A format's place in it indexes every kernel set's table of matmuls.
#pragma once

#include <type_traits>

#include "formats/floats.h"
#include "formats/fp4.h"
#include "formats/fp8.h"
#include "formats/int4.h"
#include "formats/iq1.h"
#include "formats/iq2.h"
#include "formats/iq3.h"
#include "formats/iq4.h"
#include "formats/iqk.h"
#include "formats/q1_0.h"
#include "formats/q2_0.h"
#include "formats/q2_k.h"
#include "formats/q3_k.h"
#include "formats/q4.h"
#include "formats/q4_k.h"
#include "formats/q5.h"
#include "formats/q5_k.h"
#include "formats/q6_k.h"
#include "formats/q8_0.h"
#include "formats/ternary.h"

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

using AllFormats =
    FormatList<F32, F16, BF16, Q8_0, Q4_0, Q4_1, Q5_0, Q5_1, Q2_K, Q3_K, Q4_K, Q5_K, Q6_K, IQ4_NL, IQ4_XS, IQ3_S,
               IQ3_XXS, IQ2_S, IQ2_XS, IQ2_XXS, IQ1_M, IQ1_S, IQ2_K, IQ3_K, IQ4_K, IQ5_K, IQ6_K, IQ2_KS, IQ3_KS, IQ4_KS,
               IQ4_KSS, IQ5_KS, TQ2_0, TQ1_0, Q2_0, Q1_0, MXFP4, NVFP4, NVFP4_SCALED, NVFP4_PAIRS, MXFP4_PAIRS,
               INT4_BF16, INT4_F16, INT4_F32, INT4_G128, INT4_Z32, INT4_Z64, INT4_Z128, FP8, FP8_ROWS, FP8_MX>;

template <class F>
concept Quantized = requires { typename F::Stored; };

template <class F>
concept HasRowScale = requires { typename F::RowScale; };

template <class F>
concept EightBitFloats = requires { F::Block::kScales; };

}  // namespace kt
