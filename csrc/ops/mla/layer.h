// What the two forms of MLA share: the weights, and a KV cache of one latent and one RoPE key for each token.
#pragma once

#include "ops/ops.h"
#include "ops/row_cache.h"

namespace kt {

class MlaLayer {
 public:
  MlaLayer(const MlaMatrices& matrices, const MlaOptions& options, std::shared_ptr<Rope> rope,
           std::shared_ptr<SharedCache> shared)
      : adapter(matrices.adapter),
        w_uk(matrices.w_uk),
        w_uv(matrices.w_uv),
        rope(std::move(rope)),
        scale(options.scale),
        cache(std::move(shared), 1, row_dim, 1, options.kv_dtype) {
    expect(w_uv.experts() == heads && w_uv.columns() == rank, "MLA's matrices do not fit");
  }

  const int adapter;
  const Matrix w_uk, w_uv;
  const std::shared_ptr<Rope> rope;
  const float scale;
  const int heads = w_uk.experts(), rank = w_uk.rows(), rope_dim = rope->dim();
  const int nope_dim = w_uk.columns(), value_dim = w_uv.rows();
  // A cached row is the latent and then the RoPE key, each padded with zeros to whole strips.
  const int rope_column = round_up(rank, kValueStrip), row_dim = rope_column + round_up(rope_dim, kValueStrip);
  RowCache cache;

  // Builds such a row for a token of this step, applying RoPE and multiplying by `factor`.
  void join_parts(int token, const float* latent, const float* rope_part, float factor, float* row) const {
    std::fill_n(row, row_dim, 0.0f);
    for (int i = 0; i < rank; i++) row[i] = latent[i] * factor;
    rope->apply(token, rope_part, rope_dim, factor, row + rope_column);
  }
};

// A row for each token of the step.
struct MlaRows {
  const Rows &queries, &rope_queries, &out;
  const Rows* selection;
};

// Both read the step's own tokens from the cache.
void attend_absorbed(const Context& context, const MlaLayer& layer, const MlaRows& rows,
                     std::span<const int> sequences);
void attend_expanded(const Context& context, const MlaLayer& layer, const MlaRows& rows,
                     std::span<const int> sequences);

}  // namespace kt
