// A token's keys are cut into segments, which are always merged in the same order, so the threads and the batch change
// no bit. Scattered keys are first copied together, so the cost depends on their number and not on the sequence's
// length.
#include "ops/row_attention.h"

namespace kt {
namespace {

constexpr int kMaxTiles = 4;  // of kMlaHeads heads, which share a task and its copy of the keys

// What one token sees of one source.
struct Keys {
  int count, first = 0;
  const float* listed = nullptr;  // unless they are consecutive

  int segments() const { return divide_up(count, kSegmentTokens); }
};

class Run {
 public:
  Run(const Context& context, const RowAttention& attention) : context_(context), a_(attention) {}

  void run() {
    plan();
    context_.pool.for_each(static_cast<int>(tasks_.size()), 1,
                           [&](int task, int worker) { attend(tasks_[task], worker); });
    if (a_.then) {
      return a_.then([&](int head) {
        for (const Task& whole : joins_) {
          if (head >= whole.first_head) join(whole, head - whole.first_head);
        }
      });
    }
    context_.pool.for_each(static_cast<int>(joins_.size()) * kMlaHeads, Pool::kAnySize,
                           [&](int index, int) { join(joins_[index / kMlaHeads], index % kMlaHeads); });
  }

 private:
  // Some segments, for some heads of one token that read the same KV head.
  struct Task {
    int row, first_head, heads, first_segment, segments;
    int partial;  // where its result waits to be joined, or -1 if it has all the segments
  };

  Keys keys_of(const KeySource& source, int token) const {
    const int all = (context_.step.positions[token] + 1) / source.cache->ratio;
    if (!source.selection) {
      const int count = source.window ? std::min(source.window, all) : all;
      return {count, all - count};
    }
    const float* row = (*source.selection)[token];
    expect(row[0] >= 0 && row[0] < static_cast<float>(source.selection->dim()), "a selection is too long");
    const int count = static_cast<int>(row[0]);
    expect(count == 0 || row[count] < static_cast<float>(all), "a selection names a key that the token cannot see");
    return {count, 0, count && row[count] >= row[0] ? row + 1 : nullptr};
  }

  // Zero if a selection is damaged.
  int segments_of(int token) const {
    int segments = 0;
    for (const KeySource& source : a_.sources) {
      if (source.selection && std::isnan((*source.selection)[token][0])) return 0;
      segments += keys_of(source, token).segments();
    }
    return segments;
  }

  void plan() {
    const Step& step = context_.step;
    const int rows = static_cast<int>(a_.tokens.size()), threads = context_.pool.threads();
    const int all_tiles = rows * shape_.heads * divide_up(group_, kMlaHeads);
    // A decode step can have fewer tasks than there are threads to feed.
    const bool too_few = all_tiles < 2 * threads;
    const int together = kMlaHeads * std::clamp(all_tiles / (2 * threads), 1, kMaxTiles);
    int partials = 0;
    for (int row = rows - 1; row >= 0; row--) {  // the costliest first
      const int segments = segments_of(a_.tokens[row]);
      // Only decode is split. A prefill's partial results could take gigabytes, and one token's take 1% of its cache.
      const bool splits = too_few && segments > 1 && step.tokens_of(step.sequence_of(a_.tokens[row])) == 1;
      for (int head = 0, heads; head < a_.heads; head += heads) {
        heads = std::min(together, group_ - head % group_);
        (splits ? joins_ : tasks_).push_back({row, head, heads, 0, segments, splits ? partials : -1});
        for (int segment = 0; splits && segment < segments; segment++) {
          tasks_.push_back({row, head, heads, segment, 1, partials++});
        }
      }
    }
    context_.workspace.intermediate.reshape(partials, kMlaHeads * partial_dim_);
  }

  // The pages of a task's segment with this number.
  MlaSegment find_segment(const Task& task, int number, int worker) const {
    const int token = a_.tokens[task.row], sequence = context_.step.sequence_of(token), head = task.first_head / group_;
    const KeySource* source = a_.sources.data();
    Keys keys = keys_of(*source, token);
    for (; number >= keys.segments(); keys = keys_of(*++source, token)) number -= keys.segments();
    const RowCache& cache = *source->cache;
    const int start = number * kSegmentTokens;
    MlaSegment segment{.pages = {},
                       .key_strips = key_dim_ / kValueStrip,
                       .value_strips = sum_dim_ / kValueStrip,
                       .tokens = std::min(kSegmentTokens, keys.count - start),
                       .queries = nullptr,
                       .partials = nullptr,
                       .kv_dtype = cache.kv_dtype,
                       .first_key_strip = a_.key_column / kValueStrip};
    std::byte* copy = nullptr;
    if (keys.listed || keys.first % kPageTokens || cache.ratio > 1) {
      int entries[kSegmentTokens];
      for (int i = 0; i < segment.tokens; i++) {
        entries[i] = keys.listed ? static_cast<int>(keys.listed[start + i]) : keys.first + start + i;
      }
      copy = context_.workspace.per_worker[worker].panels.reserve<std::byte>(cache.segment_bytes());
      cache.gather(context_, sequence, head, {entries, size_t(segment.tokens)}, copy);
    }
    for (int page = 0; page * kPageTokens < segment.tokens; page++) {
      segment.pages[page] = copy ? reinterpret_cast<Half*>(copy + page * (cache.segment_bytes() / kSegmentPages))
                                 : cache.page_of(context_, sequence, head, keys.first + start + page * kPageTokens);
    }
    return segment;
  }

  void attend(const Task& task, int worker) const {
    if (task.segments == 0) {
      for (int i = 0; i < task.heads; i++) std::fill_n(a_.result(task.row, task.first_head + i), a_.value_dim, NAN);
      return;
    }
    const int lanes = round_up(task.heads, kMlaHeads);
    float* by_head = context_.scratch<float>(worker, 0, key_dim_ * kMlaHeads);
    float* queries = context_.scratch<float>(worker, 1, key_dim_ * lanes);
    float* latest = context_.scratch<float>(worker, 2, (kMlaHeads + lanes) * partial_dim_);
    float* total = task.partial < 0 ? latest + kMlaHeads * partial_dim_ : context_.workspace.intermediate[task.partial];
    for (int first = 0; first < lanes; first += kMlaHeads) {
      for (int lane = 0; lane < kMlaHeads; lane++) {  // spare lanes repeat the last head
        a_.load_query(task.row, task.first_head + std::min(first + lane, task.heads - 1), by_head + lane * key_dim_);
      }
      for (int column = 0; column < key_dim_; column += kMlaHeads) {
        float square[kMlaHeads][kMlaHeads];
        for (int lane = 0; lane < kMlaHeads; lane++)
          std::copy_n(by_head + lane * key_dim_ + column, kMlaHeads, square[lane]);
        context_.kernels.transpose(square[0], queries + first * key_dim_ + column * kMlaHeads);
      }
    }

    for (int index = 0; index < task.segments; index++) {
      MlaSegment segment = find_segment(task, task.first_segment + index, worker);
      for (int first = 0; first < lanes; first += kMlaHeads) {
        float* own = total + first * partial_dim_;
        segment.queries = queries + first * key_dim_, segment.partials = index ? latest : own;
        context_.kernels.attend_mla(segment);
        for (int lane = 0; index && lane < kMlaHeads; lane++) merge(own, latest, lane);
      }
    }
    for (int lane = 0; task.partial < 0 && lane < task.heads; lane++) finish(task, total, lane);
  }

  void join(const Task& whole, int lane) const {
    if (lane >= whole.heads) return;
    const Rows& partials = context_.workspace.intermediate;
    for (int segment = 1; segment < whole.segments; segment++) {
      merge(partials[whole.partial], partials[whole.partial + segment], lane);
    }
    finish(whole, partials[whole.partial], lane);
  }

  void merge(float* earlier, const float* later, int lane) const {
    context_.kernels.merge(earlier + lane * partial_dim_, later + lane * partial_dim_, sum_dim_);
  }

  void finish(const Task& task, const float* partials, int lane) const {
    const float* partial = partials + lane * partial_dim_;
    const int head = task.first_head + lane;
    const float sum = partial[sum_dim_ + 1] + (a_.sinks.empty() ? 0 : std::exp(a_.sinks[head] - partial[sum_dim_]));
    context_.kernels.scale_add(partial, 1 / sum, nullptr, a_.value_dim, a_.result(task.row, head));
  }

  const Context& context_;
  const RowAttention& a_;
  const RowCache& shape_ = *a_.sources[0].cache;
  const int group_ = a_.heads / shape_.heads, key_dim_ = shape_.strips * kValueStrip - a_.key_column;
  const int sum_dim_ = round_up(a_.value_dim, kValueStrip), partial_dim_ = sum_dim_ + kPartialTail;
  std::vector<Task> tasks_, joins_;
};

}  // namespace

void attend_to_rows(const Context& context, const RowAttention& attention) { Run(context, attention).run(); }

}  // namespace kt
