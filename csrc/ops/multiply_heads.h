// A matmul with one matrix for each head, or for each group of columns.
#pragma once

#include <array>

#include "ops/matmul.h"

namespace kt {

// out_of(token)[head] = weight[head] @ x[token][head]
template <class OutOf>
void multiply_heads(const Context& context, const Matrix& weight, const Rows& x, const OutOf& out_of) {
  const int heads = weight.experts();
  PreparedInputs prepared;
  prepared.prepare(context, x, std::array{&weight}, heads);

  // A job is one batch of tokens times one head.
  const int batch = divide_up(x.count(), divide_up(x.count(), prepared.batch_tokens()));
  const int jobs = divide_up(x.count(), batch) * heads;
  for_strips(context, std::array{weight.panels()}, jobs, x.count(),
             [&](const Strip& strip, const Strip* next, int worker) {
               const int head = strip.job % heads, first = strip.job / heads * batch;
               const int tokens = std::min(batch, x.count() - first);
               const std::byte* inputs[kMaxBatchTokens];
               for (int t = 0; t < tokens; t++) inputs[t] = prepared.row(weight, (first + t) * heads + head);
               float* tile = context.scratch<float>(worker, 0, tokens * kStripRows);
               matmul_strip(context, worker, weight, head, strip, inputs, tokens, tile,
                            next ? weight.start_of(next->job % heads, next->first_panel) : nullptr);
               for (int t = first; t < first + tokens; t++, tile += kStripRows) {
                 std::copy_n(tile, strip.rows_of(weight), out_of(t) + head * weight.rows() + strip.first_row());
               }
             });
}

}  // namespace kt
