// The constructors of all ops. An op's output slots differ from its input slots.
#pragma once

#include <optional>

#include "ops/matrix.h"
#include "ops/op.h"
#include "ops/rotary.h"

namespace kt {

std::unique_ptr<Op> make_embed(Matrix table, float scale, Slot out);

std::unique_ptr<Op> make_rms_norm(Slot x, std::vector<float> weight, float epsilon, Slot out);

std::unique_ptr<Op> make_glu(Slot gate, Slot up, Slot out);

std::unique_ptr<Op> make_select_rows(Slot x, Slot out);

struct Projection {
  Matrix weight;
  std::vector<float> bias;  // may be empty
  Slot out;
};

std::unique_ptr<Op> make_linear(Slot x, std::vector<Projection> projections, float scale, std::optional<Slot> residual);

// A routing row is the chosen experts' numbers, then their weights.
std::unique_ptr<Op> make_route(Slot logits, int chosen, Slot out);

std::unique_ptr<Op> make_experts(Slot x, Slot routing, Matrix gate, Matrix up, Matrix down, float scale,
                                 std::optional<Slot> residual, Slot out);

std::unique_ptr<Op> make_attention(Slot queries, Slot keys, Slot values, int heads, int kv_heads, int head_width,
                                   float scale, std::shared_ptr<Rotary> rotary, Slot out);

}  // namespace kt
