// Compile-time loops. Arrays of vectors stay in registers only if every index into them is a constant.
#pragma once

#include <utility>

#define KT_INLINED __attribute__((always_inline))
#ifdef __CUDACC__
#define KT_INLINE __host__ __device__ inline KT_INLINED
#else
#define KT_INLINE inline KT_INLINED
#endif

// Repeats the braced body for I in [0, N). I can be a template argument.
#define KT_UNROLL(I, N, ...) ::kt::unroll(std::make_integer_sequence<int, N>{}, [&]<int I>() KT_INLINED __VA_ARGS__)

namespace kt {

template <int... Indices, class Body>
KT_INLINE void unroll(std::integer_sequence<int, Indices...>, [[maybe_unused]] Body body) {
  (body.template operator()<Indices>(), ...);
}

}  // namespace kt
