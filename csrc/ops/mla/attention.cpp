// Multi-head latent attention (MLA). Each sequence takes the form, absorbed or expanded, that costs it less in a step.
#include "ops/matmul.h"
#include "ops/mla/layer.h"

namespace kt {
namespace {

class Mla : public Op {
 public:
  Mla(Slot queries, std::optional<Slot> rope_queries, Slot latents, std::optional<Slot> rope_keys,
      std::optional<Slot> selection, const MlaOptions& options, const std::shared_ptr<Rope>& rope, Slot out)
      : queries_(queries),
        latents_(latents),
        out_(out),
        rope_queries_(rope_queries),
        rope_keys_(rope_keys),
        selection_(selection) {
    expect((rope_queries && rope_keys) || rope->dim() == 0, "RoPE needs queries and keys");
    const auto cache = std::make_shared<SharedCache>(false);
    for (const MlaMatrices& matrices : options.matrices) {
      const MlaLayer &own = layers_.emplace_back(matrices, options, rope, cache), &base = layers_[0];
      expect(own.heads == base.heads && own.rank == base.rank && own.nope_dim == base.nope_dim &&
                 own.value_dim == base.value_dim,
             "an adapter does not fit its attention");
    }
    expect(!layers_.empty(), "MLA needs matrices");
  }

  void declare_cache(Caches& caches) override { layers_[0].cache.declare(caches); }

  void run(const Context& context) override {
    const Step& step = context.step;
    const MlaLayer& base = layers_[0];
    const int tokens = static_cast<int>(step.tokens.size());
    const Rows none;
    const MlaRows rows{context.input(queries_, tokens, base.heads * base.nope_dim),
                       rope_queries_ ? context.input(*rope_queries_, tokens, base.heads * base.rope_dim) : none,
                       context.output(out_, tokens, base.heads * base.value_dim),
                       selection_ ? &context.input(*selection_, tokens, context.input(*selection_).dim()) : nullptr};
    const Rows& latents = context.input(latents_, tokens, base.rank);
    const Rows& rope_keys = rope_keys_ ? context.input(*rope_keys_, tokens, base.rope_dim) : none;
    base.rope->begin_step(context);
    context.pool.for_each(tokens, Pool::kAnySize, [&](int token, int worker) {
      float* row = context.scratch<float>(worker, 0, base.row_dim);
      base.join_parts(token, latents[token], rope_keys[token], 1, row);
      base.cache.write(context, token, 0, row);
    });

    for (const MlaLayer& layer : layers_) {
      short_.clear(), long_.clear();
      for (int sequence = 0; sequence < step.sequences(); sequence++) {
        const auto own = std::ranges::find(layers_, step.adapters[sequence], &MlaLayer::adapter);
        if (&layer != (own == layers_.end() ? &base : &*own)) continue;
        // The expanded form attends to every token, so it serves only until a selection leaves some out.
        const int last = step.offsets[sequence + 1] - 1;
        const bool is_dense = !rows.selection || (*rows.selection)[last][0] > static_cast<float>(step.positions[last]);
        (step.tokens_of(sequence) >= kMinExpandedTokens && is_dense ? long_ : short_).push_back(sequence);
      }
      if (std::ssize(short_) < step.sequences() && !(short_.empty() && long_.empty())) finish_deferred(context);
      if (!short_.empty()) attend_absorbed(context, layer, rows, short_);
      if (!long_.empty()) attend_expanded(context, layer, rows, long_);
    }
  }

 private:
  const Slot queries_, latents_, out_;
  const std::optional<Slot> rope_queries_, rope_keys_, selection_;
  std::vector<MlaLayer> layers_;
  std::vector<int> short_, long_;
};

}  // namespace

std::unique_ptr<Op> make_mla(Slot queries, std::optional<Slot> rope_queries, Slot latents,
                             std::optional<Slot> rope_keys, std::optional<Slot> selection, MlaOptions options,
                             std::shared_ptr<Rope> rope, Slot out) {
  return std::make_unique<Mla>(queries, rope_queries, latents, rope_keys, selection, options, rope, out);
}

}  // namespace kt
