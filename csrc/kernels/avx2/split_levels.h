// One token times those types of ik_llama.cpp whose levels fill a byte. Their levels lie near a straight line, so a
// level is slope * index + rest, and both parts are narrow enough for the byte multiply. That takes a quarter fewer
// instructions than short_sums.h, which still serves many tokens. The integers are the same.
#pragma once

#include <algorithm>

#include "kernels/avx2/short_sums.h"
#include "kernels/generic/integer_matmul.h"

namespace kt {

template <class Kind, int Group>
struct SplitShape : BlockShape<256, Group, Kind::kBits, Kind::kZero, Scaling::kScales> {
  static constexpr int kBits = 6;  // of either part
};

template <class Kind, int Group>
struct IntegerSums<Simd, SplitShape<Kind, Group>> {
  using S = Simd;
  using Ints = S::Ints;
  using Shape = SplitShape<Kind, Group>;
  using Dot = S::Dot<Shape::kBits, 32>;
  using UnpackedBlock = void;
  static constexpr int kCount = 1 << Kind::kWidth, kSlope = 256 / kCount, kRestZero = 32;
  static constexpr int kRunSteps = Dot::kSafeSteps, kRunColumns = kRunSteps * kStepColumns;

  static constexpr auto kRests = [] {
    auto rests = Kind::kLevels;
    for (int i = 0; i < kCount; i++) rests.codes[i] += kRestZero - kSlope * i;
    return rests;
  }();
  static_assert(kCount <= 64 && std::ranges::max(kRests.codes) + Kind::kShift <= 2 * kRestZero, "a run could overflow");

  struct Input {
    int8_t codes[Shape::kColumns];
    // They cancel the zero points. The last, for a group whose flag is set, also moves its levels.
    struct {
      int32_t indices, rests, moved_rests;
    } starts[Shape::kColumns / kRunColumns];
    float d;
  };

  struct Factors {
    S::Floats d;
    Ints scales[Shape::kGroups];

    KT_INLINE void unpack(const auto& block) {
      d = block.d[0];
      KT_UNROLL(I, Shape::kGroups, { scales[I] = Dot::template scale<I % 4>(block.bytes[I / 4]); });
    }
  };

  struct Sum {
    Ints indices, rests;

    KT_INLINE void clear() { indices = rests = S::zero_ints(); }
    KT_INLINE S::Floats value(const Factors& factors, const Input&) const {
      return S::to_floats(indices * S::splat_int(kSlope) + rests) * factors.d;
    }
  };

  template <int P>
  static KT_INLINE void add_slice(Sum (*sums)[1], const auto* const* codes, const Factors* const* factors,
                                  const Input* const* x, int b, int slice) {
    KT_UNROLL(Run, kSliceSteps / kRunSteps, {
      constexpr int kGroup = Run * kRunColumns / Group;
      const int run = slice * (kSliceSteps / kRunSteps) + Run;
      const auto& starts = x[0][b].starts[run];
      Ints indices = S::splat_word(&starts.indices);
      Ints rests = S::if_set<kGroup>(codes[0]->flags, S::splat_word(&starts.moved_rests), S::splat_word(&starts.rests));
      KT_UNROLL(Step, kRunSteps, {
        Ints index = codes[0]->levels.indices.template step<Run * kRunSteps + Step>();
        Ints activations = S::splat_word(x[0][b].codes + run * kRunColumns + Step * kStepColumns);
        indices = Dot::add(indices, index, activations);
        rests = Dot::add(rests, S::lookup<kRests>(index), activations);
      });
      const Ints& scale = factors[0]->scales[slice * (kSliceColumns / Group) + kGroup];
      sums[0]->indices = sums[0]->indices + Dot::scaled(indices, scale);
      sums[0]->rests = sums[0]->rests + Dot::scaled(rests, scale);
    });
  }

  static void prepare(const float* row, int columns, std::byte* input) {
    for (Input* x = reinterpret_cast<Input*>(input); columns > 0; columns -= Shape::kColumns, x++) {
      x->d = quantize_int8<S, Shape::kColumns>(row, x->codes);
      row += Shape::kColumns;
      for (int run = 0; run < Shape::kColumns / kRunColumns; run++) {
        const auto start = [&]<int Zero>() {
          return S::Dot<Shape::kBits, Zero>::template start<kRunColumns>(x->codes + run * kRunColumns);
        };
        x->starts[run] = {start.template operator()<kCount / 2>(), start.template operator()<kRestZero>(),
                          start.template operator()<kRestZero - Kind::kShift>()};
      }
    }
  }
};

// A token's input has both forms, one after the other, since it is prepared before the size of its batch is known.
template <class Kind, class Scales, class Factor>
  requires(Kind::kBits == 8)
class IntegerMatmul<Simd, IqkBlock<Kind, Scales, Factor>> {
  struct WholeBlock : IqkBlock<Kind, Scales, Factor> {};
  struct SplitBlock : IqkBlock<Kind, Scales, Factor> {
    using Shape = SplitShape<Kind, Scales::kGroup>;
  };
  using Many = IntegerMatmul<Simd, WholeBlock>;
  using One = IntegerMatmul<Simd, SplitBlock>;

 public:
  static size_t input_bytes(int columns) { return Many::input_bytes(columns) + One::input_bytes(columns); }

  static void prepare(const float* row, int columns, std::byte* input) {
    Many::prepare(row, columns, input);
    One::prepare(row, columns, input + Many::input_bytes(columns));
  }

  static void multiply(const Matmul& matmul) {
    if (matmul.tokens > 1) return Many::multiply_many(matmul);
    const std::byte* split = matmul.inputs[0] + Many::input_bytes(matmul.columns);
    Matmul one = matmul;
    one.inputs = &split;
    One::multiply_one(one);
  }
};

}  // namespace kt
