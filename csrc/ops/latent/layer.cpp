#include "ops/latent/layer.h"

#include "ops/byte_cache.h"

namespace kt {

void LatentLayer::declare_cache(Pages& pages) {
  const size_t strip_bytes = in_bytes ? sizeof(ByteBlock) : kValueStrip * kPageTokens * sizeof(Half);
  cache_offset_ = pages.declare(row_width / kValueStrip * strip_bytes);
}

Half* LatentLayer::page_of(const Context& context, int sequence, int position) const {
  const int index = context.step.pages[context.step.page_offsets[sequence] + position / kPageTokens];
  return reinterpret_cast<Half*>(context.pages.page(index) + cache_offset_);
}

void LatentLayer::join_parts(int token, const float* latent, const float* rope, float factor, float* row) const {
  std::fill_n(row, row_width, 0.0f);
  for (int i = 0; i < rank; i++) row[i] = latent[i] * factor;
  rotary->apply(token, rope, rope_width, factor, row + rope_column);
}

void LatentLayer::remember(const Context& context, int worker, int token, const float* latent,
                           const float* rope) const {
  float* row = context.scratch<float>(worker, 0, row_width);
  join_parts(token, latent, rope, 1, row);
  const int position = context.step.positions[token], lane = position % kPageTokens;
  Half* page = page_of(context, context.step.sequence_of(token), position);
  if (in_bytes) return to_byte_blocks(row, row_width, lane, false, reinterpret_cast<ByteBlock*>(page));
  Half* halves = context.scratch<Half>(worker, 1, row_width);
  context.kernels.to_halves(row, row_width, halves);
  for (int column = 0; column < row_width; column += kValueStrip) {
    std::transform(halves + column, halves + column + kValueStrip, page + column * kPageTokens + lane * kValueStrip,
                   nan_if_infinite);
  }
}

void LatentLayer::recall(const Context& context, int sequence, int position, float* row) const {
  const Half* page = page_of(context, sequence, position);
  const int lane = position % kPageTokens;
  if (in_bytes) return from_byte_blocks(reinterpret_cast<const ByteBlock*>(page), row_width, lane, row);
  for (int column = 0; column < row_width; column += kValueStrip) {
    context.kernels.from_halves(page + column * kPageTokens + lane * kValueStrip, kValueStrip, row + column);
  }
}

}  // namespace kt
