// Attention to the keys that an indexer has selected, or to a window and to compressed keys.
#include <numeric>

#include "ops/ops.h"
#include "ops/row_attention.h"

namespace kt {
namespace {

class SparseAttention : public Op {
 public:
  SparseAttention(Slot queries, Slot keys, std::optional<Slot> values, const std::optional<CompressedRows>& compressed,
                  std::optional<Slot> selection, AttentionOptions options, Slot out)
      : queries_(queries),
        keys_(keys),
        out_(out),
        values_(values),
        selection_(selection),
        options_(std::move(options)),
        cache_(options_.cache, options_.kv_heads, key_column_ + key_dim_, 1, options_.kv_dtype) {
    expect(options_.heads > 0 && options_.heads % options_.kv_heads == 0,
           "the heads must be a multiple of the key-value heads");
    expect(options_.sinks.empty() || std::ssize(options_.sinks) == options_.heads, "each head needs a sink");
    expect(!compressed || !values, "compressed keys are their own values");
    if (!compressed) return;
    compressed_rows_ = compressed->rows;
    compressed_.emplace(compressed->cache, options_.kv_heads, key_dim_, compressed->ratio, KvDtype::kF16);
  }

  void declare_cache(Caches& caches) override {
    cache_.declare(caches);
    if (compressed_) compressed_->declare(caches);
  }

  void run(const Context& context) override {
    const int count = context.tokens(), dim = options_.head_dim, kv_dim = options_.kv_heads * dim;
    const Rows& queries = context.input(queries_, count, options_.heads * dim);
    const Rows &keys = context.input(keys_, count, kv_dim), *values = context.input_if(values_, count, kv_dim);
    const Rows* compressed = context.input_if(compressed_rows_, count, kv_dim);
    const Rows* selection = selection_ ? &context.input(*selection_, count, context.input(*selection_).dim()) : nullptr;
    const Rows& y = context.output(out_, count, queries.dim());
    const auto pad = [&](const float* head, float factor, float* to) {
      context.kernels.scale_add(head, factor, nullptr, dim, to);
      std::fill(to + dim, to + key_dim_, 0.0f);
    };

    context.pool.for_each(count * options_.kv_heads, Pool::kAnySize, [&](int item, int worker) {
      const int token = item / options_.kv_heads, head = item % options_.kv_heads;
      float* row = context.scratch<float>(worker, 0, key_column_ + key_dim_);
      if (values) pad((*values)[token] + head * dim, 1, row);
      pad(keys[token] + head * dim, 1, row + key_column_);
      if (cache_.writes()) cache_.write(context, token, head, row);
      if (!compressed || !compressed_->writes()) return;
      pad((*compressed)[token] + head * dim, 1, row);
      compressed_->write(context, token, head, row);
    });

    const KeySource sources[] = {{&cache_, compressed ? nullptr : selection, options_.window},
                                 {compressed ? &*compressed_ : nullptr, selection}};
    tokens_.resize(count);
    std::iota(tokens_.begin(), tokens_.end(), 0);
    attend_to_rows(context,
                   {{sources, compressed ? 2u : 1u},
                    tokens_,
                    options_.heads,
                    key_column_,
                    dim,
                    options_.sinks,
                    [&](int row, int head, float* query) { pad(queries[row] + head * dim, options_.scale, query); },
                    [&](int row, int head) { return y[row] + head * dim; }});
  }

 private:
  const Slot queries_, keys_, out_;
  const std::optional<Slot> values_, selection_;
  const AttentionOptions options_;
  const int key_dim_ = round_up(options_.head_dim, kValueStrip), key_column_ = values_ ? key_dim_ : 0;
  RowCache cache_;
  std::optional<Slot> compressed_rows_;
  std::optional<RowCache> compressed_;
  std::vector<int> tokens_;
};

}  // namespace

std::unique_ptr<Op> make_sparse_attention(Slot queries, Slot keys, std::optional<Slot> values,
                                          std::optional<CompressedRows> compressed, std::optional<Slot> selection,
                                          AttentionOptions options, Slot out) {
  return std::make_unique<SparseAttention>(queries, keys, values, compressed, selection, std::move(options), out);
}

}  // namespace kt
