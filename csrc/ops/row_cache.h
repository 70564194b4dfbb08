// A paged KV cache whose rows can be read one by one, as MLA and sparse attention need. See MlaSegment for a page.
#pragma once

#include "ops/op.h"

namespace kt {

// It has an entry for every `ratio` tokens, in the page of the last of them. So a page depends only on the tokens up to
// its end, and the prefix cache can share it.
class RowCache {
 public:
  // `dim` is whole strips. With a ratio above one it must be float16.
  RowCache(std::shared_ptr<SharedCache> shared, int heads, int dim, int ratio, KvDtype kv_dtype);

  void declare(Caches& caches) { writes_ = shared_->declare(caches, heads * head_bytes_); }
  bool writes() const { return writes_; }

  // Does nothing unless this token of the step ends an entry.
  void write(const Context& context, int token, int head, const float* row) const;
  // Of the first head.
  void read(const Context& context, int sequence, int entry, float* row) const;

  Half* page_of(const Context& context, int sequence, int head, int entry) const {
    return reinterpret_cast<Half*>(context.page_of(sequence, last_token(entry), *shared_) + head * head_bytes_);
  }

  // Copies some entries into whole pages of their own, which take segment_bytes() in all.
  void gather(const Context& context, int sequence, int head, std::span<const int> entries, std::byte* pages) const;
  size_t segment_bytes() const { return kSegmentPages * strips * strip_bytes(kPageTokens); }

  const int heads, strips, ratio;
  const KvDtype kv_dtype;

 private:
  int last_token(int entry) const { return (entry + 1) * ratio - 1; }
  int lane_of(int entry) const { return last_token(entry) % kPageTokens / ratio; }
  size_t strip_bytes(int lanes) const {
    return kv_dtype == KvDtype::kInt8 ? sizeof(Int8Block) : lanes * kValueStrip * sizeof(Half);
  }

  const std::shared_ptr<SharedCache> shared_;
  const int lanes_;  // in a page
  const size_t head_bytes_;
  bool writes_ = false;
};

}  // namespace kt
