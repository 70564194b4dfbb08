// A dilated causal convolution of each channel, with SiLU and a residual.
#include "ops/ops.h"

namespace kt {
namespace {

constexpr int kRun = 256;  // channels in a task

class Convolution : public Op {
 public:
  Convolution(Slot x, Floats weights, int channels, int dilation, Slot residual, Slot out)
      : x_(x), residual_(residual), out_(out), weights_(std::move(weights)), channels_(channels), dilation_(dilation) {
    expect(channels > 0 && dilation > 0 && !weights_.empty() && weights_.size() % channels == 0,
           "each channel needs its taps");
    taps_ = static_cast<int>(weights_.size()) / channels, past_ = (taps_ - 1) * dilation;
  }

  void declare_state(Pages& states) override {
    state_offset_ = states.declare(size_t(past_) * channels_ * sizeof(float));
  }

  void run(const Context& context) override {
    for (const Slot slot : {x_, residual_}) context.input(slot, context.tokens(), channels_);
    context.output(out_, context.tokens(), channels_);
    const int runs = divide_up(channels_, kRun);
    context.pool.for_each(context.step.sequences() * runs, Pool::kAnySize,
                          [&](int task, int) { convolve(context, task / runs, task % runs * kRun); });
  }

 private:
  void convolve(const Context& context, int sequence, int first) const {
    const int count = std::min(kRun, channels_ - first);
    const int begin = context.step.offsets[sequence], end = context.step.offsets[sequence + 1];
    float* history = context.state_of<float>(sequence, state_offset_, size_t(first) * past_, size_t(count) * past_);
    const Rows& x = context.input(x_);
    const auto input = [&](int token) {
      return token >= begin ? x[token] + first : history + (past_ + token - begin) * count;
    };
    for (int token = begin; token < end; token++) {
      float sums[kRun] = {}, *y = context.input(out_)[token] + first;
      for (int tap = 0; tap < taps_; tap++) {
        const float *from = input(token - past_ + tap * dilation_), *weights = &weights_[tap * channels_ + first];
        for (int i = 0; i < count; i++) sums[i] += from[i] * weights[i];
      }
      context.kernels.sigmoid(sums, count, y);
      const float* base = context.input(residual_)[token] + first;
      for (int i = 0; i < count; i++) y[i] = y[i] * sums[i] + base[i];
    }
    for (int i = 0; i < past_; i++) std::copy_n(input(end - past_ + i), count, history + i * count);
  }

  const Slot x_, residual_, out_;
  const Floats weights_;
  const int channels_, dilation_;
  int taps_, past_;
  size_t state_offset_ = 0;
};

}  // namespace

std::unique_ptr<Op> make_convolution(Slot x, Floats weights, int channels, int dilation, Slot residual, Slot out) {
  return std::make_unique<Convolution>(x, std::move(weights), channels, dilation, residual, out);
}

}  // namespace kt
