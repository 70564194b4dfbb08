// Several projections of one input run as one phase, and prepare that input once.
#include "ops/lora_linear.h"
#include "ops/matmul.h"
#include "ops/multiply_heads.h"
#include "ops/ops.h"
#include "ops/split_k_linear.h"

namespace kt {
namespace {

class Linear : public Op {
 public:
  Linear(Slot x, std::vector<Projection> projections, float scale, std::optional<Slot> residual)
      : x_(x), projections_(std::move(projections)), scale_(scale), residual_(residual) {
    expect(projections_.size() == 1 || (!projections_.empty() && !residual), "a residual needs exactly one projection");
    for (const auto& [weight, bias, out, loras] : projections_) {
      expect(weight.columns() == projections_[0].weight.columns(), "the projections take different dims");
      weights_.push_back(&weight);
      panels_.push_back(weight.panels());
    }
  }

  void run(const Context& context) override {
    const Rows& x = context.input(x_, weights_[0]->columns());
    const Rows* residual = context.input_if(residual_, x.count(), weights_[0]->rows());
    for (const Projection& projection : projections_)
      context.output(projection.out, x.count(), projection.weight.rows());
    if (x.count() == 0) return;
    inputs_.prepare(context, x, weights_);

    // A job is one batch of tokens times one projection.
    const int batch = divide_up(x.count(), divide_up(x.count(), inputs_.batch_tokens()));
    const int count = static_cast<int>(projections_.size()), batches = divide_up(x.count(), batch);
    for_strips(context, panels_, batches, x.count(), [&](const Strip& strip, const Strip* next, int worker) {
      const Projection& projection = projections_[strip.job % count];
      const Matrix& weight = projection.weight;
      const int first = strip.job / count * batch, tokens = std::min(batch, x.count() - first);
      const std::byte* inputs[kMaxBatchTokens];
      for (int t = 0; t < tokens; t++) inputs[t] = inputs_.row(weight, first + t);
      float* tile = context.scratch<float>(worker, 0, tokens * kStripRows);
      matmul_strip(context, worker, weight, 0, strip, inputs, tokens, tile,
                   next ? weights_[next->job % count]->panel(0, next->first_panel) : nullptr);

      const Rows& y = context.input(projection.out);
      const int row = strip.first_row(), rows = strip.rows_of(weight);
      const auto base = [&](int t) { return residual ? (*residual)[first + t] + row : nullptr; };
      const auto result = [&](int t) { return y[first + t] + row; };
      const auto write = [&](int t) {
        float* own = tile + t * kStripRows;
        if (!projection.bias.empty()) context.kernels.scale_add(own, 1, projection.bias.data() + row, rows, own);
        context.kernels.scale_add(own, scale_, base(t), rows, result(t));
      };
      for_scattered(tokens, rows, write, base, result);
    });
  }

 private:
  const Slot x_;
  const std::vector<Projection> projections_;
  const float scale_;
  const std::optional<Slot> residual_;
  std::vector<const Matrix*> weights_;
  std::vector<int> panels_;
  PreparedInputs inputs_;
};

}  // namespace

std::unique_ptr<Op> make_linear(Slot x, std::vector<Projection> projections, float scale,
                                std::optional<Slot> residual) {
  for (const auto& [weight, bias, out, loras] : projections) {
    expect(bias.empty() || bias.size() == size_t(weight.rows()), "a bias has the wrong length");
  }
  std::unique_ptr<Op> op;
  if (projections.size() == 1 && !residual && SplitKLinear::suits(projections[0].weight)) {
    op = std::make_unique<SplitKLinear>(x, projections[0], scale);
  } else {
    op = std::make_unique<Linear>(x, projections, scale, residual);
  }
  if (std::ranges::all_of(projections, [](const Projection& each) { return each.loras.empty(); })) return op;
  return std::make_unique<LoraLinear>(std::move(op), x, std::move(projections), scale);
}

std::unique_ptr<Op> make_grouped_linear(Slot x, Matrix weight, Slot out) {
  return stateless([=](const Context& context) {
    const Rows& rows = context.input(x, weight.experts() * weight.columns());
    const Rows& y = context.output(out, rows.count(), weight.experts() * weight.rows());
    if (rows.count()) multiply_heads(context, weight, rows, [&](int row) { return y[row]; });
  });
}

}  // namespace kt
