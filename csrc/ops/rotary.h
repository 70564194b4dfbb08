#pragma once

#include "ops/op.h"

namespace kt {

// Rotary position embedding. Layers share one, so a step's sines and cosines are computed once.
class Rotary {
 public:
  // A frequency turns columns (2i, 2i + 1) if `interleaved`, and otherwise (i, i + frequencies).
  Rotary(std::vector<float> frequencies, bool interleaved, float amplitude)
      : frequencies_(std::move(frequencies)), interleaved_(interleaved), amplitude_(amplitude) {}

  int width() const { return 2 * static_cast<int>(frequencies_.size()); }

  void begin_step(const Context& context);

  // out = scale * the head, turned to the position of a token of this step. Columns past width() are not turned.
  void apply(int token, const float* head, int head_width, float scale, float* out) const;

 private:
  const std::vector<float> frequencies_;
  const bool interleaved_;
  const float amplitude_;
  uint64_t step_number_ = 0;
  Rows turns_;  // cosines, then sines
};

}  // namespace kt
