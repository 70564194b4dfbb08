// The gated delta rule. A lane is a column of the values, so no horizontal sum is needed.
#pragma once

#include "kernels/generic/vectors.h"
#include "kernels/kernels.h"

namespace kt {

template <class S, bool ByRow>
void delta_rule_with(const DeltaStep& step) {
  using Floats = typename S::Floats;
  const Floats decay = S::splat(ByRow ? 1 : step.decay);
  const float* recall_key = ByRow ? step.decayed_key : step.key;
  // The sum of term(row), in four chains that hide the adder's latency.
  const auto sum_rows = [&](auto add_term) KT_INLINED {
    Floats sums[4];
    KT_UNROLL(I, 4, { sums[I] = S::splat(0); });
    for (int row = 0; row < step.key_dim; row += 4) KT_UNROLL(I, 4, { sums[I] = add_term(row + I, sums[I]); });
    return (sums[0] + sums[1]) + (sums[2] + sums[3]);
  };
  for_vectors<S>(step.value_dim, [&](int column, auto part) KT_INLINED {
    float* state = step.state + size_t(column) * step.key_dim;
    const Floats recalled = sum_rows([&](int row, Floats sum) KT_INLINED {
      return S::fma(S::load(state + 16 * row), S::splat(recall_key[row]), sum);
    });
    const Floats change = (part.load(step.value + column) - recalled * decay) * S::splat(step.beta);
    part.store(step.out + column, sum_rows([&](int row, Floats sum) KT_INLINED {
                 const Floats kept = S::load(state + 16 * row) * (ByRow ? S::splat(step.decays[row]) : decay);
                 const Floats updated = S::fma(change, S::splat(step.key[row]), kept);
                 S::store(state + 16 * row, updated);
                 return S::fma(updated, S::splat(step.query[row]), sum);
               }));
  });
}

template <class S>
void delta_rule(const DeltaStep& step) {
  (step.decays ? delta_rule_with<S, true> : delta_rule_with<S, false>)(step);
}

}  // namespace kt
