// What the two forms of latent attention share: the weights, and a cache of one latent and one turned key a token.
#pragma once

#include "ops/ops.h"

namespace kt {

class LatentLayer {
 public:
  LatentLayer(const LatentMatrices& matrices, const LatentOptions& options, std::shared_ptr<Rotary> rotary)
      : adapter(matrices.adapter),
        to_latent(matrices.to_latent),
        to_values(matrices.to_values),
        rotary(std::move(rotary)),
        scale(options.scale),
        in_bytes(options.in_bytes) {
    expect(to_values.experts() == heads && to_values.columns() == rank, "latent attention's matrices do not fit");
  }

  const int adapter;
  const Matrix to_latent, to_values;
  const std::shared_ptr<Rotary> rotary;
  const float scale;
  const bool in_bytes;
  const int heads = to_latent.experts(), rank = to_latent.rows(), rope_width = rotary->width();
  const int plain_width = to_latent.columns(), value_width = to_values.rows();
  // A cached row is the latent and then the turned key, each padded with zeros to whole strips.
  const int rope_column = round_up(rank, kValueStrip), row_width = rope_column + round_up(rope_width, kValueStrip);

  void declare_cache(Pages& pages);
  void share_cache(const LatentLayer& other) { cache_offset_ = other.cache_offset_; }
  Half* page_of(const Context& context, int sequence, int position) const;

  // Makes such a row for a token of this step, times `factor`.
  void join_parts(int token, const float* latent, const float* rope, float factor, float* row) const;
  void remember(const Context& context, int worker, int token, const float* latent, const float* rope) const;
  void recall(const Context& context, int sequence, int position, float* row) const;

 private:
  size_t cache_offset_ = 0;
};

// A row for each token of the step.
struct LatentRows {
  const Rows &queries, &rope_queries, &out;
};

// Both read the step's own tokens from the cache.
void attend_absorbed(const Context& context, const LatentLayer& layer, const LatentRows& rows,
                     std::span<const int> sequences);
void attend_expanded(const Context& context, const LatentLayer& layer, const LatentRows& rows,
                     std::span<const int> sequences);

}  // namespace kt
