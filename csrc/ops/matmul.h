// The parts of a matmul that `linear` and `experts` share: preparing the inputs and dividing the work.
#pragma once

#include <functional>
#include <utility>

#include "ops/matrix.h"
#include "ops/op.h"

namespace kt {

// Rows of activations, prepared once for each format that will multiply them.
class PreparedInputs {
 public:
  // Ends the life of the previous one in the same buffers, which by default are the workspace's `inputs`.
  // Each row of `x` counts as `parts` rows.
  void prepare(const Context& context, const Rows& x, std::span<const Matrix* const> weights, int parts = 1,
               std::deque<Buffer>* buffers = nullptr);

  // The same in two steps, for rows that are not there yet.
  void reserve(const Context& context, int rows, int dim, std::span<const Matrix* const> weights,
               std::deque<Buffer>& buffers);
  void prepare_row(const Context& context, int index, const float* row) const;

  const std::byte* row(const Matrix& weight, int index) const {
    const Form& form = forms_[weight.format().index];
    return form.data + index * form.stride;
  }

  // How many tokens to multiply at once, so that their inputs stay in L2 while the weights stream past.
  int batch_tokens() const { return batch_tokens_; }

 private:
  struct Form {
    std::byte* data = nullptr;
    size_t stride = 0;
  };
  Form forms_[AllFormats::kCount];
  int formats_[AllFormats::kCount];
  int format_count_ = 0, dim_ = 0, batch_tokens_ = 0;
};

inline constexpr int kMaxBatchTokens = 128;
inline constexpr int kStripPanels = 8, kStripRows = kStripPanels * kPanelRows;

// Up to kStripPanels panels of one job, where a job is some tokens times one matrix.
struct Strip {
  int job, first_panel, panels;

  int first_row() const { return first_panel * kPanelRows; }
  int rows_of(const Matrix& weight) const { return std::min(panels * kPanelRows, weight.rows() - first_row()); }
};

// Calls body(i) for each token of a strip. Their rows lie far apart, where no hardware prefetcher looks, so each of
// `row_of`(i), which may be null, is fetched a few tokens ahead.
template <class Body, class... RowOf>
void for_scattered(int tokens, int rows, const Body& body, const RowOf&... row_of) {
  constexpr int kAhead = 4;
  const auto fetch = [&](const float* row) {
    for (int i = 0; row && i < rows; i += kCacheLine / sizeof(float)) __builtin_prefetch(row + i);
  };
  for (int i = -std::min(kAhead, tokens), ahead = 0; i < tokens; i++, ahead++) {
    if (ahead < tokens) (fetch(row_of(ahead)), ...);
    if (i >= 0) body(i);
  }
}

// Writes out[tokens][kStripRows].
inline void matmul_strip(const Context& context, int worker, const Matrix& weight, int expert, const Strip& strip,
                         const std::byte* const* inputs, int tokens, float* out, const std::byte* next) {
  weight.multiply(context.kernels, expert, strip.first_panel,
                  {nullptr, strip.panels, weight.columns(), inputs, tokens, out, kStripRows, next},
                  context.workspace.per_worker[worker].panels);
}

// The panels of some jobs, numbered through those that one node holds.
// `panels` has the count of each job in a round, of which there are `rounds`.
class Strips {
 public:
  Strips(std::span<const int> panels, int rounds, int node, int nodes) : panels_(panels), node_(node), nodes_(nodes) {
    for (const int of_job : panels) period_ += Share::of(of_job, node, nodes).count;
    count = rounds * period_;
  }

  int count;

  // Calls body(strip, next) for the panels from `at` to `end`. `next` is the strip after it, or null.
  template <class Body>
  void for_each(int at, int end, const Body& body) const {
    if (at >= end) return;
    for (Strip strip = strip_at(at, end), next{}; at < end; strip = next) {
      at += strip.panels;
      if (at < end) next = strip_at(at, end);
      body(strip, at < end ? &next : nullptr);
    }
  }

 private:
  Strip strip_at(int item, int end) const {
    for (int job = 0, left = item % period_;; job++) {
      const Share share = Share::of(panels_[job], node_, nodes_);
      if (left < share.count) {
        return {item / period_ * static_cast<int>(panels_.size()) + job, share.first + left,
                std::min({kStripPanels, share.count - left, end - item})};
      }
      left -= share.count;
    }
  }

  std::span<const int> panels_;
  int node_, nodes_, period_ = 0;
};

// A `linear` op's matmul, which a later op runs in a phase of its own to save a synchronisation.
// That is the next one with a matmul, so no op before it may read the result. The exception is a split of it into
// heads.
struct DeferredMatmul {
  Slot out;  // of its first job
  std::span<const int> panels;
  std::function<const std::byte*(const Strip&)> start_of;
  std::function<void(const Context&, const Strip&, const std::byte* next, int worker)> multiply;
  int heads = 0;
  std::function<void(int head)> split = nullptr;
};

// One phase: calls body(strip, next, worker) for all panels of all jobs, each on the node that holds it.
// `next` is the strip that the same worker does afterwards, or null. A deferred matmul is finished too.
template <class Body>
void for_strips(const Context& context, std::span<const int> panels, int rounds, int tokens, const Body& body) {
  const int nodes = static_cast<int>(context.pool.nodes().size());
  const DeferredMatmul* deferred = std::exchange(context.workspace.deferred, nullptr);
  const auto own = [&](int node) { return Strips(panels, rounds, node, nodes); };
  const auto earlier = [&](int node) { return Strips(deferred ? deferred->panels : panels.first(0), 1, node, nodes); };
  // Decode is memory-bound and wants long streams. Prefill makes jobs of unequal cost, and wants small tasks.
  const int largest = tokens > 4 ? kStripPanels : Pool::kAnySize;
  const auto count_of = [&](int node) { return earlier(node).count + own(node).count; };
  context.pool.for_shares(count_of, largest, [&](int node, int at, int end, int worker) {
    const Strips first = earlier(node);
    first.for_each(at, std::min(end, first.count), [&](const Strip& strip, const Strip* next) {
      deferred->multiply(context, strip, next ? deferred->start_of(*next) : nullptr, worker);
    });
    own(node).for_each(std::max(0, at - first.count), end - first.count,
                       [&](const Strip& strip, const Strip* next) { body(strip, next, worker); });
  });
  for (int head = 0; deferred && head < deferred->heads; head++) deferred->split(head);
}

inline void finish_deferred(const Context& context) {
  if (context.workspace.deferred) for_strips(context, {}, 0, 1, [](const Strip&, const Strip*, int) {});
}

}  // namespace kt
