#include "ops/rotary.h"

#include <cmath>

namespace kt {
namespace {

template <bool Interleaved>
void turn(const float* head, const float* cosines, const float* sines, int pairs, float scale, float* __restrict out) {
  for (int i = 0; i < pairs; i++) {
    const int first = Interleaved ? 2 * i : i, second = Interleaved ? 2 * i + 1 : i + pairs;
    out[first] = (head[first] * cosines[i] - head[second] * sines[i]) * scale;
    out[second] = (head[second] * cosines[i] + head[first] * sines[i]) * scale;
  }
}

}  // namespace

void Rotary::begin_step(const Context& context) {
  if (step_number_ == context.step_number) return;
  const auto positions = context.step.positions;
  turns_.reshape(static_cast<int>(positions.size()), width());
  context.for_rows(turns_, [&](int token) {
    for (size_t i = 0; i < frequencies_.size(); i++) {
      const float angle = static_cast<float>(positions[token]) * frequencies_[i];  // in float32, as in training
      turns_[token][i] = amplitude_ * std::cos(angle);
      turns_[token][frequencies_.size() + i] = amplitude_ * std::sin(angle);
    }
  });
  step_number_ = context.step_number;
}

void Rotary::apply(int token, const float* head, int head_width, float scale, float* out) const {
  const int pairs = width() / 2;
  (interleaved_ ? turn<true> : turn<false>)(head, turns_[token], turns_[token] + pairs, pairs, scale, out);
  for (int i = width(); i < head_width; i++) out[i] = head[i] * scale;
}

}  // namespace kt
