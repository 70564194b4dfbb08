// Multi-head latent attention. Each sequence takes the form that costs less for its number of tokens in this step.
#include "ops/latent/layer.h"

namespace kt {
namespace {

class LatentAttention : public Op {
 public:
  LatentAttention(Slot queries, Slot rope_queries, Slot latents, Slot rope_keys, const LatentOptions& options,
                  const std::shared_ptr<Rotary>& rotary, Slot out)
      : queries_(queries), rope_queries_(rope_queries), latents_(latents), rope_keys_(rope_keys), out_(out) {
    for (const LatentMatrices& matrices : options.matrices) {
      const LatentLayer &own = layers_.emplace_back(matrices, options, rotary), &base = layers_[0];
      expect(own.heads == base.heads && own.rank == base.rank && own.plain_width == base.plain_width &&
                 own.value_width == base.value_width,
             "an adapter does not fit its attention");
    }
    expect(!layers_.empty(), "latent attention needs matrices");
  }

  void declare_cache(Pages& pages) override {
    layers_[0].declare_cache(pages);
    for (LatentLayer& layer : layers_) layer.share_cache(layers_[0]);
  }

  void run(const Context& context) override {
    const Step& step = context.step;
    const LatentLayer& base = layers_[0];
    const int tokens = static_cast<int>(step.tokens.size());
    const LatentRows rows{context.input(queries_, tokens, base.heads * base.plain_width),
                          context.input(rope_queries_, tokens, base.heads * base.rope_width),
                          context.output(out_, tokens, base.heads * base.value_width)};
    const Rows& latents = context.input(latents_, tokens, base.rank);
    const Rows& rope_keys = context.input(rope_keys_, tokens, base.rope_width);
    base.rotary->begin_step(context);
    context.pool.for_each(tokens, Pool::kAnySize, [&](int token, int worker) {
      base.remember(context, worker, token, latents[token], rope_keys[token]);
    });

    for (const LatentLayer& layer : layers_) {
      short_.clear(), long_.clear();
      for (int sequence = 0; sequence < step.sequences(); sequence++) {
        const auto own = std::ranges::find(layers_, step.adapters[sequence], &LatentLayer::adapter);
        if (&layer != (own == layers_.end() ? &base : &*own)) continue;
        (step.tokens_of(sequence) < kFewestExpandedTokens ? short_ : long_).push_back(sequence);
      }
      if (!short_.empty()) attend_absorbed(context, layer, rows, short_);
      if (!long_.empty()) attend_expanded(context, layer, rows, long_);
    }
  }

 private:
  const Slot queries_, rope_queries_, latents_, rope_keys_, out_;
  std::vector<LatentLayer> layers_;
  std::vector<int> short_, long_;
};

}  // namespace

std::unique_ptr<Op> make_latent_attention(Slot queries, Slot rope_queries, Slot latents, Slot rope_keys,
                                          LatentOptions options, std::shared_ptr<Rotary> rotary, Slot out) {
  return std::make_unique<LatentAttention>(queries, rope_queries, latents, rope_keys, options, rotary, out);
}

}  // namespace kt
