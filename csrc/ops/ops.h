// The constructors of all ops. An op's output slots differ from its input slots.
#pragma once

#include <optional>

#include "ops/matrix.h"
#include "ops/op.h"
#include "ops/rotary.h"

namespace kt {

// A small weight. An optional one may be empty.
struct Floats : std::vector<float> {};

std::unique_ptr<Op> make_embed(Matrix table, float scale, Slot out);

std::unique_ptr<Op> make_rms_norm(Slot x, Floats weight, float epsilon, Slot out);

std::unique_ptr<Op> make_glu(Slot gate, Slot up, Slot out);

std::unique_ptr<Op> make_gate(Slot x, Slot logits, std::optional<Slot> residual, Slot out);

std::unique_ptr<Op> make_split(Slot x, std::vector<int> widths, std::vector<Slot> outs);

std::unique_ptr<Op> make_select_rows(Slot x, Slot out);

struct Update {
  int adapter;
  Matrix down, up;  // in F32
};

struct Projection {
  Matrix weight;
  Floats bias;
  Slot out;
  std::vector<Update> updates;
};

std::unique_ptr<Op> make_linear(Slot x, std::vector<Projection> projections, float scale, std::optional<Slot> residual);

struct Routing {
  int chosen;
  bool sigmoid, normalize;
  Floats bias;
  int groups, chosen_groups, group_votes;
};

// A routing row is the chosen experts' numbers, then their weights.
std::unique_ptr<Op> make_route(Slot logits, Routing routing, Slot out);

struct ExpertOptions {
  Floats gate_bias, up_bias, down_bias;
  float alpha, limit;  // of the clamped activation, unless the limit is zero
};

// An expert with a negative number is left out, since another device has it.
std::unique_ptr<Op> make_experts(Slot x, Slot routing, Matrix gate, Matrix up, Matrix down, ExpertOptions options,
                                 float scale, std::optional<Slot> residual, Slot out);

// The same, and it fills `kept`, which has a row for each choice in the order of ExpertJobs: gate, and then up.
std::unique_ptr<Op> make_keeping_experts(Slot x, Slot routing, Matrix gate, Matrix up, Matrix down,
                                         ExpertOptions options, std::optional<Slot> kept, Slot out);

struct AttentionOptions {
  int heads, kv_heads, head_width;
  float scale;
  int window;  // zero for none
  Floats sinks;
  bool in_bytes;  // the cache's
};

std::unique_ptr<Op> make_attention(Slot queries, Slot keys, Slot values, AttentionOptions options,
                                   std::shared_ptr<Rotary> rotary, Slot out);

struct LatentMatrices {
  int adapter;
  Matrix to_latent, to_values;  // one for each head
};

struct LatentOptions {
  std::vector<LatentMatrices> matrices;  // the first serve every adapter that has none
  float scale;
  bool in_bytes;
};

// From this many tokens of one sequence in a step, expanding its cache costs less than attending to the latents.
inline constexpr int kFewestExpandedTokens = 112;

std::unique_ptr<Op> make_latent_attention(Slot queries, Slot rope_queries, Slot latents, Slot rope_keys,
                                          LatentOptions options, std::shared_ptr<Rotary> rotary, Slot out);

struct DeltaOptions {
  int key_heads, key_width, value_heads, value_width;
  bool tiled;
  Floats convolution, rates, step_bias;
};

std::unique_ptr<Op> make_gated_delta(Slot queries, Slot keys, Slot values, Slot strengths, Slot steps,
                                     DeltaOptions options, Slot out);

}  // namespace kt
