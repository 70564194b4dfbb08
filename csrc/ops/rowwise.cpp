// The ops that treat each row alone and have no matrix product.
#include "ops/ops.h"

namespace kt {
namespace {

template <class Run>
std::unique_ptr<Op> stateless(Run run) {
  struct Stateless : Op {
    explicit Stateless(Run body) : body(std::move(body)) {}
    void run(const Context& context) override { body(context); }
    Run body;
  };
  return std::make_unique<Stateless>(std::move(run));
}

}  // namespace

std::unique_ptr<Op> make_embed(Matrix table, float scale, Slot out) {
  return stateless([=](const Context& context) {
    const auto tokens = context.step.tokens;
    const Rows& y = context.output(out, static_cast<int>(tokens.size()), table.columns());
    context.for_rows(y, [&](int row) {
      table.read_row(0, tokens[row], y[row]);
      context.kernels.scale_add(y[row], scale, nullptr, y.width(), y[row]);
    });
  });
}

std::unique_ptr<Op> make_rms_norm(Slot x, std::vector<float> weight, float epsilon, Slot out) {
  return stateless([=, weight = std::move(weight)](const Context& context) {
    const Rows& rows = context.input(x, static_cast<int>(weight.size()));
    const Rows& y = context.output(out, rows.count(), rows.width());
    context.for_rows(y,
                     [&](int row) { context.kernels.rms_norm(rows[row], weight.data(), epsilon, y.width(), y[row]); });
  });
}

std::unique_ptr<Op> make_glu(Slot gate, Slot up, Slot out) {
  return stateless([=](const Context& context) {
    const Rows &gates = context.input(gate), &ups = context.input(up, gates.count(), gates.width());
    const Rows& y = context.output(out, gates.count(), gates.width());
    context.for_rows(y, [&](int row) { context.kernels.swiglu(gates[row], ups[row], y.width(), y[row]); });
  });
}

std::unique_ptr<Op> make_select_rows(Slot x, Slot out) {
  return stateless([=](const Context& context) {
    const auto chosen = context.step.output_rows;
    const Rows& rows = context.input(x, static_cast<int>(context.step.tokens.size()), context.input(x).width());
    const Rows& y = context.output(out, static_cast<int>(chosen.size()), rows.width());
    context.for_rows(y, [&](int row) { std::copy_n(rows[chosen[row]], y.width(), y[row]); });
  });
}

std::unique_ptr<Op> make_route(Slot logits, int chosen, Slot out) {
  return stateless([=](const Context& context) {
    const Rows& scores = context.input(logits);
    expect(chosen > 0 && chosen <= scores.width(), "a router must choose between one and all of its experts");
    const Rows& y = context.output(out, scores.count(), 2 * chosen);
    context.for_rows(scores, [&](int row) {
      float *experts = y[row], *weights = y[row] + chosen;
      // An insertion sort. Ties go to the lower number, and with NaNs the experts are still valid and distinct.
      for (int expert = 0; expert < scores.width(); expert++) {
        const float score = scores[row][expert];
        int place = std::min(expert, chosen);
        for (; place > 0 && score > weights[place - 1]; place--) {
          if (place < chosen) experts[place] = experts[place - 1], weights[place] = weights[place - 1];
        }
        if (place < chosen) experts[place] = static_cast<float>(expert), weights[place] = score;
      }
      // A NaN among the scores makes `largest` NaN, and so every weight.
      const float largest = context.kernels.largest_finite(scores[row], scores.width());
      const float sum = context.kernels.exponentiate(weights, largest, 1, chosen, weights);
      context.kernels.scale_add(weights, 1 / sum, nullptr, chosen, weights);
    });
  });
}

}  // namespace kt
