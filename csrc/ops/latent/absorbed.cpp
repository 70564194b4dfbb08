// For few tokens: the queries go to the latent, all heads read the cache as it is, and the results come back.
// As in ops/attention.cpp, segments are always merged in the same order, so the threads and the batch change no bit.
#include <array>

#include "ops/latent/layer.h"
#include "ops/product.h"

namespace kt {
namespace {

// out_of(token)[head] = weight[head] @ x[token][head]
template <class OutOf>
void multiply_heads(const Context& context, const Matrix& weight, const Rows& x, const OutOf& out_of) {
  const int heads = weight.experts();
  PreparedInputs prepared;
  prepared.prepare(context, x, std::array{&weight}, heads);

  // A job is one batch of tokens times one head.
  const int batch = divide_up(x.count(), divide_up(x.count(), prepared.tokens_at_once()));
  const int jobs = divide_up(x.count(), batch) * heads;
  for_strips(context, std::array{weight.panels()}, jobs, x.count(),
             [&](const Strip& strip, const Strip* next, int worker) {
               const int head = strip.job % heads, first = strip.job / heads * batch;
               const int tokens = std::min(batch, x.count() - first);
               const std::byte* inputs[kMostTokensAtOnce];
               for (int t = 0; t < tokens; t++) inputs[t] = prepared.row(weight, (first + t) * heads + head);
               float* tile = context.scratch<float>(worker, 0, tokens * kStripRows);
               multiply(context, worker, weight, head, strip, inputs, tokens, tile,
                        next ? weight.panel(next->job % heads, next->first_panel) : nullptr);
               for (int t = first; t < first + tokens; t++, tile += kStripRows) {
                 std::copy_n(tile, strip.rows_of(weight), out_of(t) + head * weight.rows() + strip.first_row());
               }
             });
}

class Absorbed {
 public:
  Absorbed(const Context& context, const LatentLayer& layer, const LatentRows& rows)
      : context_(context), layer_(layer), rows_(rows) {}

  void run(std::span<const int> sequences) {
    for (const int sequence : sequences) {
      for (int i = 0; i < context_.step.tokens_of(sequence); i++)
        tokens_.push_back(context_.step.offsets[sequence] + i);
    }
    const int count = static_cast<int>(tokens_.size());
    mixed_.reshape(count, layer_.heads * layer_.rank);
    multiply_heads(context_, layer_.to_latent, own_queries(), [&](int row) { return mixed_[row]; });
    plan();
    context_.pool.for_each(static_cast<int>(tasks_.size()), 1,
                           [&](int task, int worker) { attend(tasks_[task], worker); });
    context_.pool.for_each(static_cast<int>(joins_.size()) * kLatentHeads, Pool::kAnySize,
                           [&](int index, int) { join(joins_[index / kLatentHeads], index % kLatentHeads); });
    multiply_heads(context_, layer_.to_values, mixed_, [&](int row) { return rows_.out[tokens_[row]]; });
  }

 private:
  // Some segments, for kLatentHeads heads of one token.
  struct Task {
    int row, first_head, first_segment, segments;
    int partial;  // where its result waits to be joined, or -1 if it has all the segments
  };

  const Rows& own_queries() {
    if (std::ssize(tokens_) == rows_.queries.count()) return rows_.queries;
    Rows& own = context_.workspace.intermediate;
    own.reshape(mixed_.count(), rows_.queries.width());
    context_.for_rows(own, [&](int row) { std::copy_n(rows_.queries[tokens_[row]], own.width(), own[row]); });
    return own;
  }

  void plan() {
    const Step& step = context_.step;
    // A decode step can have fewer tasks than there are threads to feed.
    const bool too_few = mixed_.count() * divide_up(layer_.heads, kLatentHeads) < 2 * context_.pool.threads();
    int partials = 0;
    for (int row = mixed_.count() - 1; row >= 0; row--) {  // the costliest first
      const int segments = step.positions[tokens_[row]] / kSegmentTokens + 1;
      // The waiting results of a prompt's tokens could take gigabytes. Those of one token are a hundredth of its cache.
      const bool decodes = step.tokens_of(step.sequence_of(tokens_[row])) == 1;
      for (int head = 0; head < layer_.heads; head += kLatentHeads) {
        if (too_few && decodes && segments > 1) {
          joins_.push_back({row, head, 0, segments, partials});
          for (int segment = 0; segment < segments; segment++) tasks_.push_back({row, head, segment, 1, partials++});
        } else {
          tasks_.push_back({row, head, 0, segments, -1});
        }
      }
    }
    context_.workspace.intermediate.reshape(partials, kLatentHeads * partial_width_);
  }

  void attend(const Task& task, int worker) const {
    const int token = tokens_[task.row], sequence = context_.step.sequence_of(token), width = layer_.row_width;
    float* query = context_.scratch<float>(worker, 0, width);
    float* queries = context_.scratch<float>(worker, 1, width * kLatentHeads);
    float* total = context_.scratch<float>(worker, 2, 2 * kLatentHeads * partial_width_);
    float* latest = total + kLatentHeads * partial_width_;
    if (task.partial >= 0) total = context_.workspace.intermediate[task.partial];
    for (int lane = 0; lane < kLatentHeads; lane++) {
      const int head = std::min(task.first_head + lane, layer_.heads - 1);  // spare lanes repeat the last
      layer_.join_parts(token, mixed_[task.row] + head * layer_.rank,
                        rows_.rope_queries[token] + head * layer_.rope_width, layer_.scale, query);
      for (int column = 0; column < width; column++) queries[column * kLatentHeads + lane] = query[column];
    }

    for (int index = 0; index < task.segments; index++) {
      const int start = (task.first_segment + index) * kSegmentTokens;
      LatentSegment segment{.pages = {},
                            .key_strips = width / kValueStrip,
                            .value_strips = sum_width_ / kValueStrip,
                            .tokens = std::min(kSegmentTokens, context_.step.positions[token] + 1 - start),
                            .queries = queries,
                            .partials = index ? latest : total,
                            .in_bytes = layer_.in_bytes};
      for (int page = 0; page * kPageTokens < segment.tokens; page++) {
        segment.pages[page] = layer_.page_of(context_, sequence, start + page * kPageTokens);
      }
      context_.kernels.attend_latent(segment);
      for (int lane = 0; index && lane < kLatentHeads; lane++) merge(total, latest, lane);
    }
    for (int lane = 0; task.partial < 0 && lane < kLatentHeads; lane++) finish(task, total, lane);
  }

  void join(const Task& whole, int lane) const {
    const Rows& partials = context_.workspace.intermediate;
    for (int segment = 1; segment < whole.segments; segment++) {
      merge(partials[whole.partial], partials[whole.partial + segment], lane);
    }
    finish(whole, partials[whole.partial], lane);
  }

  void merge(float* earlier, const float* later, int lane) const {
    context_.kernels.merge(earlier + lane * partial_width_, later + lane * partial_width_, sum_width_);
  }

  void finish(const Task& task, const float* partials, int lane) const {
    if (task.first_head + lane >= layer_.heads) return;
    const float* partial = partials + lane * partial_width_;
    float* out = mixed_[task.row] + (task.first_head + lane) * layer_.rank;
    context_.kernels.scale_add(partial, 1 / partial[sum_width_ + 1], nullptr, layer_.rank, out);
  }

  const Context& context_;
  const LatentLayer& layer_;
  const LatentRows& rows_;
  const int sum_width_ = layer_.rope_column, partial_width_ = sum_width_ + kPartialTail;
  Rows& mixed_ = context_.workspace.latents;  // each head's query, until its result takes its place
  std::vector<int> tokens_;                   // of each row
  std::vector<Task> tasks_, joins_;
};

}  // namespace

void attend_absorbed(const Context& context, const LatentLayer& layer, const LatentRows& rows,
                     std::span<const int> sequences) {
  Absorbed(context, layer, rows).run(sequences);
}

}  // namespace kt
