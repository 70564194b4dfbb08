#include "ops/rope.h"

#include <cmath>

namespace kt {
namespace {

template <bool Interleaved>
void rotate(const float* head, const float* cosines, const float* sines, int pairs, float scale,
            float* __restrict out) {
  for (int i = 0; i < pairs; i++) {
    const int first = Interleaved ? 2 * i : i, second = Interleaved ? 2 * i + 1 : i + pairs;
    out[first] = (head[first] * cosines[i] - head[second] * sines[i]) * scale;
    out[second] = (head[second] * cosines[i] + head[first] * sines[i]) * scale;
  }
}

}  // namespace

void Rope::begin_step(const Context& context) {
  if (step_number_ == context.step_number) return;
  const auto positions = context.step.positions;
  cos_sin_.reshape(static_cast<int>(positions.size()), dim());
  context.for_rows(cos_sin_, [&](int token) {
    for (size_t i = 0; i < frequencies_.size(); i++) {
      const float angle =
          static_cast<float>(positions[token] + shift_) * frequencies_[i];  // in float32, as in training
      cos_sin_[token][i] = amplitude_ * std::cos(angle);
      cos_sin_[token][frequencies_.size() + i] = amplitude_ * std::sin(angle);
    }
  });
  step_number_ = context.step_number;
}

void Rope::apply(int token, const float* head, int head_dim, float scale, float* out) const {
  const int pairs = dim() / 2;
  (interleaved_ ? rotate<true> : rotate<false>)(head, cos_sin_[token], cos_sin_[token] + pairs, pairs, scale, out);
  for (int i = dim(); i < head_dim; i++) out[i] = head[i] * scale;
}

}  // namespace kt
