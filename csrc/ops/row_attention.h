// Attention of many heads to the same cached rows, which may be only some of a sequence's.
#pragma once

#include <functional>

#include "ops/row_cache.h"

namespace kt {

// The entries of a cache that a token sees: those in its row of `selection`, or else the last `window`, or else all.
struct KeySource {
  const RowCache* cache;
  const Rows* selection = nullptr;
  int window = 0;
};

// A cached row starts with the value. The key is from `key_column` to its end.
struct RowAttention {
  std::span<const KeySource> sources;  // one softmax spans them all. Their rows have one shape
  std::span<const int> tokens;         // of the step, for each row of queries
  int heads, key_column, value_dim;
  std::span<const float> sinks;
  std::function<void(int row, int head, float* query)> load_query;  // scaled, and padded like the key
  std::function<float*(int row, int head)> result;                  // which may overwrite that head's query
  // If set, it is called in place of the last phase. It must call finish(head) before it reads that head's results.
  std::function<void(const std::function<void(int head)>& finish)> then = nullptr;
};

void attend_to_rows(const Context& context, const RowAttention& attention);

}  // namespace kt
