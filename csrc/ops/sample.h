#pragma once

#include "ops/op.h"

namespace kt {

// How to choose one token. See ktransformers/graph/sampling.py.
struct Draw {
  float temperature;
  int top_k;
  float top_p, min_p, repetition_penalty, presence_penalty, frequency_penalty;
  uint64_t seed, number;
  std::vector<int32_t> prompt, generated;  // only needed for the penalties
};

inline constexpr int kNotFinite = -1;

// Returns the token, or kNotFinite if any logit is NaN or infinite. Overwrites the logits.
int sample(const Context& context, int worker, const Draw& draw, std::span<float> logits);

}  // namespace kt
