// Absorbed MLA, for decode and for sparse attention: W_UK takes the queries to the latent, all heads attend to the
// cache, and W_UV follows.
#include "ops/mla/layer.h"
#include "ops/multiply_heads.h"
#include "ops/row_attention.h"

namespace kt {

void attend_absorbed(const Context& context, const MlaLayer& layer, const MlaRows& rows,
                     std::span<const int> sequences) {
  std::vector<int> tokens;  // of each row
  for (const int sequence : sequences) {
    for (int i = 0; i < context.step.tokens_of(sequence); i++) tokens.push_back(context.step.offsets[sequence] + i);
  }
  const int count = static_cast<int>(tokens.size());
  const Rows* queries = &rows.queries;
  if (count < queries->count()) {
    Rows& own = context.workspace.intermediate;
    own.reshape(count, queries->dim());
    context.for_rows(own, [&](int row) { std::copy_n(rows.queries[tokens[row]], own.dim(), own[row]); });
    queries = &own;
  }
  Rows& mixed = context.workspace.latents;  // each head's query, until its result takes its place
  mixed.reshape(count, layer.heads * layer.rank);
  multiply_heads(context, layer.w_uk, *queries, [&](int row) { return mixed[row]; });

  const KeySource source{&layer.cache, rows.selection};
  const auto head_of = [&](int row, int head) { return mixed[row] + head * layer.rank; };
  const auto load_query = [&](int row, int head, float* query) {
    const float* rope_part = rows.rope_queries[tokens[row]] + head * layer.rope_dim;
    layer.join_parts(tokens[row], head_of(row, head), rope_part, layer.scale, query);
  };
  attend_to_rows(context, {{&source, 1}, tokens, layer.heads, 0, layer.rank, {}, load_query, head_of});
  multiply_heads(context, layer.w_uv, mixed, [&](int row) { return rows.out[tokens[row]]; });
}

}  // namespace kt
