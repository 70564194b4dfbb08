// Multi-head latent attention. Each sequence takes the form that costs less for its number of tokens in this step.
#include "ops/latent/layer.h"

namespace kt {
namespace {

class LatentAttention : public Op {
 public:
  LatentAttention(Slot queries, Slot rope_queries, Slot latents, Slot rope_keys, LatentLayer layer, Slot out)
      : queries_(queries),
        rope_queries_(rope_queries),
        latents_(latents),
        rope_keys_(rope_keys),
        out_(out),
        layer_(std::move(layer)) {}

  void declare_cache(Pages& pages) override { layer_.declare_cache(pages); }

  void run(const Context& context) override {
    const Step& step = context.step;
    const int tokens = static_cast<int>(step.tokens.size());
    const LatentRows rows{context.input(queries_, tokens, layer_.heads * layer_.plain_width),
                          context.input(rope_queries_, tokens, layer_.heads * layer_.rope_width),
                          context.output(out_, tokens, layer_.heads * layer_.value_width)};
    const Rows& latents = context.input(latents_, tokens, layer_.rank);
    const Rows& rope_keys = context.input(rope_keys_, tokens, layer_.rope_width);
    layer_.rotary->begin_step(context);
    context.pool.for_each(tokens, Pool::kAnySize, [&](int token, int worker) {
      layer_.remember(context, worker, token, latents[token], rope_keys[token]);
    });

    short_.clear(), long_.clear();
    for (int sequence = 0; sequence < step.sequences(); sequence++) {
      (step.tokens_of(sequence) < kFewestExpandedTokens ? short_ : long_).push_back(sequence);
    }
    if (!short_.empty()) attend_absorbed(context, layer_, rows, short_);
    if (!long_.empty()) attend_expanded(context, layer_, rows, long_);
  }

 private:
  const Slot queries_, rope_queries_, latents_, rope_keys_, out_;
  LatentLayer layer_;
  std::vector<int> short_, long_;
};

}  // namespace

std::unique_ptr<Op> make_latent_attention(Slot queries, Slot rope_queries, Slot latents, Slot rope_keys,
                                          LatentOptions options, std::shared_ptr<Rotary> rotary, Slot out) {
  return std::make_unique<LatentAttention>(queries, rope_queries, latents, rope_keys,
                                           LatentLayer(std::move(options), std::move(rotary)), out);
}

}  // namespace kt
