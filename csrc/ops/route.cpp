// MoE routing: chooses each token's top_k experts and their weights.
#include <cmath>
#include <numeric>

#include "ops/ops.h"

namespace kt {
namespace {

// The `count` highest scores and their numbers, by insertion.
// Ties go to the lower number, and with NaNs the numbers are still valid and distinct.
void highest(std::span<const float> scores, int count, float* numbers, float* values) {
  for (int number = 0; number < static_cast<int>(scores.size()); number++) {
    const float score = scores[number];
    int place = std::min(number, count);
    for (; place > 0 && score > values[place - 1]; place--) {
      if (place < count) numbers[place] = numbers[place - 1], values[place] = values[place - 1];
    }
    if (place < count) numbers[place] = static_cast<float>(number), values[place] = score;
  }
}

class Route : public Op {
 public:
  Route(Slot logits, std::optional<Slot> chosen, Routing routing, Slot out)
      : logits_(logits), out_(out), chosen_(chosen), rule_(std::move(routing)) {}

  void run(const Context& context) override {
    const Rows& logits = context.input(logits_);
    const int experts = logits.dim();
    expect(rule_.top_k_groups > 0 && rule_.top_k_groups <= rule_.groups && experts % rule_.groups == 0,
           "a router's groups must divide its experts");
    expect(rule_.top_k > 0 && rule_.top_k <= experts / rule_.groups * rule_.top_k_groups,
           "a router must choose between one and all of its experts");
    expect(rule_.group_top_k == 1 || rule_.group_top_k == 2, "one or two experts vote for a group");
    expect(rule_.bias.empty() || rule_.bias.size() == size_t(experts), "a bias has the wrong length");
    expect(rule_.scales.empty() || rule_.scales.size() == size_t(experts), "each expert needs a scale");
    const Rows* chosen = context.input_if(chosen_, logits.count(), rule_.top_k);
    const Rows& y = context.output(out_, logits.count(), 2 * rule_.top_k);
    Rows& scratch = context.workspace.intermediate;
    scratch.reshape(logits.count(), 2 * experts + 3 * rule_.groups);
    context.for_rows(logits, [&](int row) {
      route(context.kernels, logits[row], chosen ? (*chosen)[row] : nullptr, experts, scratch[row], y[row]);
    });
  }

 private:
  void route(const Kernels& kernels, const float* logits, const float* chosen, int count, float* scratch,
             float* out) const {
    float *scores = scratch, *ranks = scratch + count, *experts = out, *weights = out + rule_.top_k;
    const float largest = kernels.max_finite(logits, count);
    float total = 1;
    if (rule_.scoring == Scoring::kSigmoid) {
      kernels.sigmoid(logits, count, scores);
    } else if (rule_.scoring == Scoring::kSqrtSoftplus) {
      std::transform(logits, logits + count, scores, [](float logit) { return std::sqrt(softplus(logit)); });
    } else {
      total = kernels.exponentiate(logits, largest, 1, count, scores);
    }
    if (rule_.bias.empty() && rule_.group_top_k == 1) {
      std::copy_n(logits, count, ranks);  // the same order, without the ties of scores that round to zero
    } else {
      kernels.scale_add(scores, 1 / total, rule_.bias.empty() ? nullptr : rule_.bias.data(), count, ranks);
    }
    // A damaged logit or bias must show, although its expert would not be chosen.
    bool finite = !std::isnan(largest + kernels.max_finite(ranks, count));
    if (rule_.top_k_groups < rule_.groups) keep_best_groups(ranks, count / rule_.groups, ranks + count);
    if (!chosen) highest({ranks, size_t(count)}, rule_.top_k, experts, weights);
    for (int i = 0; chosen && i < rule_.top_k; i++) {
      const bool exists = chosen[i] >= 0 && chosen[i] < static_cast<float>(count);
      experts[i] = exists ? chosen[i] : 0, finite &= exists;
    }
    for (int i = 0; i < rule_.top_k; i++) weights[i] = scores[static_cast<int>(experts[i])];
    if (rule_.normalize) total = std::accumulate(weights, weights + rule_.top_k, 0.0f) + 1e-20f;
    kernels.scale_add(weights, finite ? 1 / total : NAN, nullptr, rule_.top_k, weights);
    for (int i = 0; !rule_.scales.empty() && i < rule_.top_k; i++)
      weights[i] *= rule_.scales[static_cast<int>(experts[i])];
  }

  void keep_best_groups(float* ranks, int size, float* scratch) const {
    float *votes = scratch, *best = scratch + rule_.groups;
    for (int group = 0; group < rule_.groups; group++) {
      float numbers[2], top[2] = {};
      highest({ranks + group * size, size_t(size)}, rule_.group_top_k, numbers, top);
      votes[group] = top[0] + top[1];
    }
    highest({votes, size_t(rule_.groups)}, rule_.top_k_groups, best, best + rule_.groups);
    for (int group = 0; group < rule_.groups; group++) {
      if (!std::count(best, best + rule_.top_k_groups, group)) std::fill_n(ranks + group * size, size, -INFINITY);
    }
  }

  const Slot logits_, out_;
  const std::optional<Slot> chosen_;
  const Routing rule_;
};

}  // namespace

std::unique_ptr<Op> make_route(Slot logits, std::optional<Slot> chosen, Routing routing, Slot out) {
  return std::make_unique<Route>(logits, chosen, std::move(routing), out);
}

}  // namespace kt
