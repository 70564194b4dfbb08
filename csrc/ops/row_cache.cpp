#include "ops/row_cache.h"

#include <cstring>

#include "ops/kv_cache_int8.h"

namespace kt {

RowCache::RowCache(std::shared_ptr<SharedCache> shared, int heads, int dim, int ratio, KvDtype kv_dtype)
    : heads(heads),
      strips(dim / kValueStrip),
      ratio(ratio),
      kv_dtype(kv_dtype),
      shared_(std::move(shared)),
      lanes_(divide_up(kPageTokens, std::max(1, ratio))),
      head_bytes_(strips * strip_bytes(lanes_)) {
  expect(heads > 0 && strips > 0 && dim % kValueStrip == 0 && ratio > 0 && (ratio == 1 || kv_dtype == KvDtype::kF16),
         "a cache has an impossible shape");
}

void RowCache::write(const Context& context, int token, int head, const float* row) const {
  const int position = context.step.positions[token], entry = position / ratio, lane = lane_of(entry);
  if (position != last_token(entry)) return;
  Half* page = page_of(context, context.step.sequence_of(token), head, entry);
  if (kv_dtype == KvDtype::kInt8) {
    return to_int8_blocks(row, strips * kValueStrip, lane, false, reinterpret_cast<Int8Block*>(page));
  }
  for (int strip = 0; strip < strips; strip++) {
    Half* halves = page + (strip * lanes_ + lane) * kValueStrip;
    context.kernels.to_halves(row + strip * kValueStrip, kValueStrip, halves);
    std::transform(halves, halves + kValueStrip, halves, nan_if_infinite);
  }
}

void RowCache::read(const Context& context, int sequence, int entry, float* row) const {
  const Half* page = page_of(context, sequence, 0, entry);
  const int lane = lane_of(entry);
  if (kv_dtype == KvDtype::kInt8) {
    return from_int8_blocks(reinterpret_cast<const Int8Block*>(page), strips * kValueStrip, lane, row);
  }
  for (int strip = 0; strip < strips; strip++) {
    context.kernels.from_halves(page + (strip * lanes_ + lane) * kValueStrip, kValueStrip, row + strip * kValueStrip);
  }
}

void RowCache::gather(const Context& context, int sequence, int head, std::span<const int> entries,
                      std::byte* pages) const {
  constexpr size_t kAhead = 2;  // entries. Their lines lie far apart, where no hardware prefetcher looks
  const bool is_int8 = kv_dtype == KvDtype::kInt8;
  const size_t from_stride = strip_bytes(lanes_), to_stride = strip_bytes(kPageTokens);
  const size_t lane_bytes = kValueStrip * (is_int8 ? 1 : sizeof(Half));
  const auto page_at = [&](size_t i) {
    return reinterpret_cast<const std::byte*>(page_of(context, sequence, head, entries[i]));
  };
  for (size_t i = 0; i < entries.size(); i++) {
    const size_t later = std::min(i + kAhead, entries.size() - 1), lane = lane_of(entries[i]), own = i % kPageTokens;
    const std::byte *from = page_at(i), *upcoming = page_at(later) + lane_of(entries[later]) * lane_bytes;
    std::byte* to = pages + i / kPageTokens * strips * to_stride;
    for (int strip = 0; strip < strips; strip++, from += from_stride, upcoming += from_stride, to += to_stride) {
      __builtin_prefetch(upcoming);
      if (is_int8) {
        const auto* source = reinterpret_cast<const Int8Block*>(from);
        auto* target = reinterpret_cast<Int8Block*>(to);
        std::memcpy(target->codes[own], source->codes[lane], kValueStrip);
        target->scales[own] = source->scales[lane];
      } else {
        std::memcpy(to + own * lane_bytes, from + lane * lane_bytes, kValueStrip * sizeof(Half));
      }
    }
  }
}

}  // namespace kt
