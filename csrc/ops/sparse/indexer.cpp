// The lightning indexer: scores every cached key for each token, and selects the best.
// The keys are kept as the columns of a float16 matrix, so the scoring is an ordinary matmul.
#include <cstring>
#include <utility>

#include "ops/ops.h"
#include "ops/sparse/top_k.h"

namespace kt {
namespace {

constexpr int kRunKeys = 256, kQueryRows = 128;  // that a task multiplies
constexpr size_t kMaxScores = 4 << 20;           // that wait for their selection at one time, unless one task has more

// Copies the lines of `Keys` neighbouring keys, from a page's matrix into a panel.
template <int Keys>
void copy_keys(const Half* from, int lanes, int dim, Half* to) {
  for (int i = 0; i < dim; i++) std::memcpy(to + i * kPanelRows, from + i * lanes, Keys * sizeof(Half));
}

class Indexer : public Op {
 public:
  Indexer(Slot queries, CompressedRows keys, std::optional<Slot> weights, std::optional<Slot> candidates,
          IndexerOptions options, Slot out)
      : queries_(queries),
        out_(out),
        keys_(std::move(keys)),
        weights_(weights),
        candidates_(candidates),
        options_(options) {
    expect(keys_.ratio > 0 && kPageTokens % keys_.ratio == 0, "an indexer's ratio must divide a page");
    expect(options.heads > 0 && options.head_dim > 0 && options.top_k > 0 && options.block_size > 0,
           "an indexer has an impossible shape");
    lanes_ = kPageTokens / keys_.ratio;
  }

  void declare_cache(Caches& caches) override {
    writes_ = keys_.cache->declare(caches, options_.head_dim * lanes_ * sizeof(Half));
  }

  void run(const Context& context) override {
    const Step& step = context.step;
    const int count = context.tokens(), each = options_.selects == Selects::kTokens ? keys_.ratio : 1;
    context.input(queries_, count, options_.heads * options_.head_dim),
        context.input_if(weights_, count, options_.heads);
    if (candidates_) context.input(*candidates_, count, context.input(*candidates_).dim());
    const Rows& keys = context.input(keys_.rows, count, options_.head_dim);
    const Rows& y = context.output(out_, count, (options_.top_k + 1) * each);
    context.for_items(count, keys.dim() + y.dim() / 4, [&](int token) {
      if (writes_) write_key(context, token, keys[token]);
      if (!must_score(context, token))
        list(context, token, y[token], [&](auto take) {
          for (int i = 0; i < choices_of(context, token); i++) take(i);
        });
    });

    const int together = std::max(1, kQueryRows / options_.heads);
    for (int token = 0; token < count;) {
      tasks_.clear(), scored_.clear();
      size_t scores = 0;
      while (token < count && scores < kMaxScores) {
        const int first = static_cast<int>(scored_.size());
        const int end = std::min(token + together, step.offsets[step.sequence_of(token) + 1]);
        for (; token < end; token++) {
          if (must_score(context, token))
            scored_.push_back({token, std::exchange(scores, scores + entries_of(context, token))});
        }
        const int tokens = static_cast<int>(scored_.size()) - first;
        for (int key = 0; tokens && key < entries_of(context, scored_.back().token); key += kRunKeys)
          tasks_.push_back({first, tokens, key});
      }
      context.workspace.scores.reserve<float>(scores);
      context.pool.for_each(static_cast<int>(tasks_.size()), Pool::kAnySize,
                            [&](int task, int worker) { score(context, tasks_[task], worker); });
      context.pool.for_each(static_cast<int>(scored_.size()), 1,
                            [&](int index, int worker) { select(context, scored_[index], worker); });
    }
  }

 private:
  struct Scored {
    int token;
    size_t first_score;
  };

  // A run of keys, for some neighbours in `scored_`.
  struct Task {
    int first, tokens, first_key;
  };

  int entries_of(const Context& context, int token) const { return (context.step.positions[token] + 1) / keys_.ratio; }
  int blocks_of(const Context& context, int token) const {
    return divide_up(entries_of(context, token), options_.block_size);
  }
  int choices_of(const Context& context, int token) const {
    return options_.selects == Selects::kBlocks ? blocks_of(context, token) : entries_of(context, token);
  }

  // Not while everything is selected anyway.
  bool must_score(const Context& context, int token) const {
    return choices_of(context, token) > options_.top_k ||
           (candidates_ && context.input(*candidates_)[token][0] != static_cast<float>(blocks_of(context, token)));
  }

  // An entry's place in its page's [head_dim][lanes].
  Half* key_at(const Context& context, int sequence, int entry) const {
    return reinterpret_cast<Half*>(context.page_of(sequence, entry * keys_.ratio, *keys_.cache)) + entry % lanes_;
  }

  void write_key(const Context& context, int token, const float* key) const {
    if ((context.step.positions[token] + 1) % keys_.ratio) return;
    Half *to = key_at(context, context.step.sequence_of(token), entries_of(context, token) - 1), halves[128];
    for (int first = 0; first < options_.head_dim; first += std::size(halves)) {
      const int count = std::min<int>(std::size(halves), options_.head_dim - first);
      context.kernels.to_halves(key + first, count, halves);
      for (int i = 0; i < count; i++) to[(first + i) * lanes_] = nan_if_infinite(halves[i]);
    }
  }

  void score(const Context& context, const Task& task, int worker) const {
    const int heads = options_.heads, dim = options_.head_dim, rows = task.tokens * heads;
    const std::span scored(&scored_[task.first], task.tokens);
    const int sequence = context.step.sequence_of(scored[0].token);
    const int keys = std::min(kRunKeys, entries_of(context, scored.back().token) - task.first_key);

    Half* panels = context.scratch<Half>(worker, 0, kRunKeys * dim);
    const int run = std::min(lanes_, kPanelRows), step = run >= 8 ? run : 1;
    const auto copy = step == kPanelRows ? copy_keys<kPanelRows> : step == 8 ? copy_keys<8> : copy_keys<1>;
    for (int key = 0; key < keys; key += step) {
      copy(key_at(context, sequence, task.first_key + key), lanes_, dim,
           panels + key / kPanelRows * kPanelRows * dim + key % kPanelRows);
    }

    const MatmulKernel& kernel = context.kernels.matmuls[format_];
    const size_t stride = round_up(kernel.input_bytes(dim), kCacheLine);
    std::byte* prepared = context.scratch<std::byte>(worker, 1, rows * (stride + sizeof(std::byte*)));
    const auto inputs = reinterpret_cast<const std::byte**>(prepared + rows * stride);
    for (int row = 0; row < rows; row++) {
      kernel.prepare(context.input(queries_)[scored[row / heads].token] + row % heads * dim, dim,
                     prepared + row * stride);
      inputs[row] = prepared + row * stride;
    }
    constexpr int kStride = kRunKeys + kPanelRows;  // so that the rows fall into different cache sets
    float* products = context.scratch<float>(worker, 2, size_t(rows) * kStride);
    kernel.multiply({reinterpret_cast<std::byte*>(panels), divide_up(keys, kPanelRows), dim, inputs, rows, products,
                     kStride, nullptr});

    for (const auto& [token, first_score] : scored) {
      float sums[kRunKeys] = {};
      const int own = std::clamp(entries_of(context, token) - task.first_key, 0, kRunKeys);
      for (int head = 0; head < heads; head++, products += kStride) {
        const float weight = weights_ ? context.input(*weights_)[token][head] : 1;
        for (int key = 0; key < own; key++) sums[key] += weight * (products[key] < 0 ? 0 : products[key]);
      }
      if (own) std::copy_n(sums, own, context.workspace.scores.data<float>() + first_score + task.first_key);
    }
  }

  void select(const Context& context, const Scored& scored, int worker) const {
    const int token = scored.token, entries = entries_of(context, token), size = options_.block_size;
    float *scores = context.workspace.scores.data<float>() + scored.first_score, *out = context.input(out_)[token];
    const float* blocks = candidates_ ? context.input(*candidates_)[token] : nullptr;
    if (entries == 0 || std::isnan(context.kernels.max_finite(scores, entries)) || (blocks && std::isnan(blocks[0]))) {
      std::fill_n(out, context.input(out_).dim(), NAN);
      return;
    }
    const auto start_of = [&](int block) { return scores + std::min<int64_t>(entries, int64_t{block} * size); };
    if (blocks) {
      int next = 0;
      for (const float block : std::span(blocks + 1, static_cast<size_t>(blocks[0]))) {
        std::fill(start_of(next), start_of(static_cast<int>(block)), -INFINITY);
        next = static_cast<int>(block) + 1;
      }
      std::fill(start_of(next), scores + entries, -INFINITY);
    }
    const int choices = choices_of(context, token);
    if (options_.selects == Selects::kBlocks) {
      for (int block = 0; block + 1 < choices; block++)
        scores[block] = *std::max_element(start_of(block), start_of(block + 1));
      scores[choices - 1] = INFINITY;
    }
    float* scratch = context.scratch<float>(worker, 0, choices);
    list(context, token, out,
         [&](auto take) { take_highest({scores, size_t(choices)}, options_.top_k, scratch, take); });
  }

  // Writes a token's selection. choose(take) calls take() with each choice.
  template <class Choose>
  void list(const Context& context, int token, float* out, Choose choose) const {
    const int each = options_.selects == Selects::kTokens ? keys_.ratio : 1;
    int count = 0;
    const auto add = [&](int begin, int end) {
      for (int i = begin; i < end; i++) out[++count] = static_cast<float>(i);
    };
    choose([&](int choice) { add(choice * each, (choice + 1) * each); });
    if (each > 1) add(entries_of(context, token) * each, context.step.positions[token] + 1);
    out[0] = static_cast<float>(count);
    std::fill(out + 1 + count, out + context.input(out_).dim(), 0.0f);
  }

  const Slot queries_, out_;
  const CompressedRows keys_;
  const std::optional<Slot> weights_, candidates_;
  const IndexerOptions options_;
  const int format_ = find_format(F16::kName).index;
  int lanes_;  // entries in a page
  bool writes_ = false;
  std::vector<Scored> scored_;
  std::vector<Task> tasks_;
};

}  // namespace

std::unique_ptr<Op> make_indexer(Slot queries, CompressedRows keys, std::optional<Slot> weights,
                                 std::optional<Slot> candidates, IndexerOptions options, Slot out) {
  return std::make_unique<Indexer>(queries, std::move(keys), weights, candidates, options, out);
}

}  // namespace kt
