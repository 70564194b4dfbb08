// Gated DeltaNet and KDA: linear attention by the gated delta rule, after a short causal convolution.
// A sequence's state is float32, and its tokens pass one at a time, so the chunking changes no bit.
#include <cmath>

#include "ops/ops.h"

namespace kt {
namespace {

constexpr float kLengthEpsilon = 1e-6f;
constexpr int kRunTokens = 16, kPrefetchTokens = 4;

class GatedDelta : public Op {
 public:
  GatedDelta(Slot queries, Slot keys, Slot values, Slot betas, Slot dts, DeltaOptions options, Slot out)
      : inputs_{queries, keys, values},
        betas_(betas),
        dts_(dts),
        out_(out),
        options_(std::move(options)),
        all_keys_(options_.key_heads * options_.key_dim),
        all_values_(options_.value_heads * options_.value_dim),
        channels_(2 * all_keys_ + all_values_),
        head_floats_(options_.key_dim * round_up(options_.value_dim, 16)) {
    expect(options_.key_heads > 0 && options_.value_heads > 0 && options_.value_heads % options_.key_heads == 0,
           "the value heads must be a multiple of the key heads");
    expect(options_.key_dim > 0 && options_.key_dim % 4 == 0 && options_.value_dim > 0,
           "a key's dim must be a multiple of 4");
    expect(options_.rates.size() == size_t(options_.value_heads), "each value head needs a rate");
    decays_ = options_.dt_bias.size() == options_.rates.size() ? 1 : options_.key_dim;
    expect(options_.dt_bias.size() == options_.rates.size() * decays_, "each decay needs a bias");
    expect(!options_.convolution.empty() && options_.convolution.size() % channels_ == 0,
           "each channel needs its taps");
    taps_ = static_cast<int>(options_.convolution.size()) / channels_;
    ones_.assign(std::max(options_.key_dim, options_.value_dim), 1);
    // An L2 norm of 1 is a mean square of 1 / dim, so RMSNorm can do it. Queries are also divided by sqrt(dim).
    query_weight_.assign(options_.key_dim, 1.0f / static_cast<float>(options_.key_dim));
    key_weight_.assign(options_.key_dim, std::sqrt(query_weight_[0]));
  }

  void declare_state(Pages& states) override {
    conv_state_offset_ = states.declare(size_t(taps_ - 1) * channels_ * sizeof(float));
    ssm_state_offset_ = states.declare(size_t(options_.value_heads) * head_floats_ * sizeof(float));
  }

  void run(const Context& context) override {
    const int tokens = static_cast<int>(context.step.tokens.size()), heads = options_.value_heads;
    for (int part = 0; part < 3; part++) context.input(inputs_[part], tokens, part < 2 ? all_keys_ : all_values_);
    context.input(betas_, tokens, heads), context.input(dts_, tokens, heads * decays_);
    context.output(out_, tokens, all_values_);
    context.workspace.intermediate.reshape(tokens, channels_);

    const int all_heads = 2 * options_.key_heads + heads;
    context.pool.for_each(context.step.sequences() * all_heads, Pool::kAnySize,
                          [&](int task, int) { convolve(context, task / all_heads, task % all_heads); });
    context.pool.for_each(context.step.sequences() * heads, 1,
                          [&](int task, int worker) { recur(context, worker, task / heads, task % heads); });
  }

 private:
  // A head's convolved rows lie together, since it is read one token after another.
  static float* convolved(const Context& context, int channel, int dim, int token) {
    return context.workspace.intermediate[0] + size_t(channel) * context.tokens() + size_t(token) * dim;
  }

  // One head of the queries, the keys or the values, which are numbered in that order.
  void convolve(const Context& context, int sequence, int head) const {
    const int part = std::min(2, head / options_.key_heads), dim = part < 2 ? options_.key_dim : options_.value_dim;
    const int column = (head - part * options_.key_heads) * dim, channel = part * all_keys_ + column, past = taps_ - 1;
    float* conv_state =
        context.state_of<float>(sequence, conv_state_offset_, size_t(channel) * past, size_t(dim) * past);
    const int begin = context.step.offsets[sequence], end = context.step.offsets[sequence + 1];
    const Rows& x = context.input(inputs_[part]);
    const auto input = [&](int token) {
      return token >= begin ? x[token] + column : conv_state + (past + token - begin) * dim;
    };

    for (int token = begin; token < end; token++) {
      const float* later = x[std::min(token + kPrefetchTokens, end - 1)] + column;
      for (int i = 0; i < dim; i += kCacheLine / sizeof(float)) __builtin_prefetch(later + i);
      float* y = convolved(context, channel, dim, token);
      std::fill_n(y, dim, 0.0f);
      for (int tap = 0; tap < taps_; tap++) {
        const float *from = input(token - past + tap),
                    *weights = options_.convolution.data() + tap * channels_ + channel;
        for (int i = 0; i < dim; i++) y[i] += from[i] * weights[i];
      }
      context.kernels.swiglu(y, ones_.data(), dim, y);
      if (part == 2) continue;
      const float* weight = (part == 0 ? query_weight_ : key_weight_).data();
      context.kernels.rms_norm(y, weight, kLengthEpsilon / static_cast<float>(dim), dim, y);
    }
    for (int i = 0; i < past; i++) std::copy_n(input(end - past + i), dim, conv_state + i * dim);
  }

  void find_decays(const Context& context, int token, int head, float* decays) const {
    const float *dts = context.input(dts_)[token] + head * decays_, *bias = &options_.dt_bias[head * decays_];
    const float rate = options_.rates[head];
    if (options_.lower_bound == 0) {
      for (int i = 0; i < decays_; i++) decays[i] = std::exp(rate * softplus(dts[i] + bias[i]));
      return;
    }
    for (int i = 0; i < decays_; i++) decays[i] = -rate * (dts[i] + bias[i]);
    context.kernels.sigmoid(decays, decays_, decays);
    context.kernels.scale_add(decays, options_.lower_bound, nullptr, decays_, decays);
    context.kernels.exponentiate(decays, 0, 1, decays_, decays);
  }

  void recur(const Context& context, int worker, int sequence, int head) const {
    const int key_dim = options_.key_dim, value_dim = options_.value_dim, end = context.step.offsets[sequence + 1];
    const int key_head =
        options_.tiled ? head % options_.key_heads : head / (options_.value_heads / options_.key_heads);
    float* ssm_state = context.state_of<float>(sequence, ssm_state_offset_, size_t(head) * head_floats_, head_floats_);
    float* all_decays = context.scratch<float>(worker, 0, kRunTokens * 2 * decays_);
    for (int first = context.step.offsets[sequence]; first < end; first += kRunTokens) {
      const int count = std::min(kRunTokens, end - first);
      DeltaStep steps[kRunTokens];
      float betas[kRunTokens];
      for (int i = 0; i < count; i++) betas[i] = context.input(betas_)[first + i][head];
      context.kernels.sigmoid(betas, count, betas);
      for (int i = 0; i < count; i++) {
        const int token = first + i;
        const float* key = convolved(context, all_keys_ + key_head * key_dim, key_dim, token);
        float *decays = all_decays + i * 2 * decays_, *decayed_key = decays + decays_;
        find_decays(context, token, head, decays);
        std::transform(decays, decays + decays_, key, decayed_key, std::multiplies{});
        steps[i] = {.query = convolved(context, key_head * key_dim, key_dim, token),
                    .key = key,
                    .value = convolved(context, 2 * all_keys_ + head * value_dim, value_dim, token),
                    .decay = decays[0],
                    .beta = betas[i],
                    .out = context.input(out_)[token] + head * value_dim,
                    .decays = decays_ > 1 ? decays : nullptr,
                    .decayed_key = decayed_key};
      }
      context.kernels.delta_rule(ssm_state, key_dim, value_dim, steps, count);
    }
  }

  const Slot inputs_[3], betas_, dts_, out_;
  const DeltaOptions options_;
  const int all_keys_, all_values_, channels_, head_floats_;
  int taps_, decays_;  // the second in each head
  std::vector<float> ones_, query_weight_, key_weight_;
  size_t conv_state_offset_ = 0, ssm_state_offset_ = 0;
};

}  // namespace

std::unique_ptr<Op> make_gated_delta(Slot queries, Slot keys, Slot values, Slot betas, Slot dts, DeltaOptions options,
                                     Slot out) {
  return std::make_unique<GatedDelta>(queries, keys, values, betas, dts, std::move(options), out);
}

}  // namespace kt
