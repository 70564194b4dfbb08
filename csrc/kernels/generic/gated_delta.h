// The gated delta rule. A lane is a column of the values, so no horizontal sum is needed.
#pragma once

#include "kernels/generic/vectors.h"
#include "kernels/kernels.h"

namespace kt {

// A strip of the state stays in L1 for all the tokens, and the pass that updates it also recalls for the next token.
template <class S, bool ByRow>
void delta_rule_with(float* strips, int key_dim, int value_dim, const DeltaStep* steps, int count) {
  using Floats = typename S::Floats;
  const auto recall_key = [&](int token) KT_INLINED { return ByRow ? steps[token].decayed_key : steps[token].key; };
  for_vectors<S>(value_dim, [&](int column, auto part) KT_INLINED {
    float* state = strips + size_t(column) * key_dim;
    // Even and odd rows have their own sums, which hides the adder's latency.
    Floats recalled[2] = {S::splat(0), S::splat(0)};
    for (int row = 0; row < key_dim; row += 2) {
      KT_UNROLL(I, 2, {
        recalled[I] = S::fma(S::load(state + 16 * (row + I)), S::splat(recall_key(0)[row + I]), recalled[I]);
      });
    }
    for (int token = 0; token < count; token++) {
      const DeltaStep step = steps[token];
      const float* next_key = recall_key(token + 1 < count ? token + 1 : token);
      const Floats decay = S::splat(ByRow ? 1 : step.decay);
      const Floats change =
          (part.load(step.value + column) - (recalled[0] + recalled[1]) * decay) * S::splat(step.beta);
      Floats out[2] = {S::splat(0), S::splat(0)};
      recalled[0] = recalled[1] = S::splat(0);
      for (size_t row = 0; row < size_t(key_dim); row += 2) {
        KT_UNROLL(I, 2, {
          const Floats kept = S::load(state + 16 * (row + I)) * (ByRow ? S::splat(step.decays[row + I]) : decay);
          const Floats updated = S::fma(change, S::splat(step.key[row + I]), kept);
          S::store(state + 16 * (row + I), updated);
          out[I] = S::fma(updated, S::splat(step.query[row + I]), out[I]);
          recalled[I] = S::fma(updated, S::splat(next_key[row + I]), recalled[I]);
        });
      }
      part.store(step.out + column, out[0] + out[1]);
    }
  });
}

template <class S>
void delta_rule(float* state, int key_dim, int value_dim, const DeltaStep* steps, int count) {
  (steps->decays ? delta_rule_with<S, true> : delta_rule_with<S, false>)(state, key_dim, value_dim, steps, count);
}

}  // namespace kt
