// Split-K: a router has too few panels to feed many cores, so its columns are split too and the partial sums added.
// The parts depend on its shape alone, so the threads and the batch change no bit.
#pragma once

#include <array>

#include "ops/matmul.h"
#include "ops/ops.h"

namespace kt {

class SplitKLinear : public Op {
 public:
  static constexpr int kTasks = 128, kMinColumns = 128;

  static bool suits(const Matrix& weight) {
    const bool is_plain_floats = weight.format().to_floats && !weight.is_mapped();
    return is_plain_floats && weight.panels() <= kTasks / 4 && weight.columns() >= 2 * kMinColumns &&
           weight.columns() % kMinColumns == 0;
  }

  SplitKLinear(Slot x, Projection projection, float scale) : x_(x), projection_(std::move(projection)), scale_(scale) {
    const Matrix& weight = projection_.weight;
    const int units = weight.columns() / kMinColumns;
    parts_ = std::min(units, kTasks / weight.panels());
    while (units % parts_) parts_--;
  }

  void run(const Context& context) override {
    const Matrix& weight = projection_.weight;
    const Rows& x = context.input(x_, weight.columns());
    const Rows& y = context.output(projection_.out, x.count(), weight.rows());
    if (x.count() == 0) return;
    inputs_.prepare(context, x, std::array{&weight}, parts_);
    Rows& sums = context.workspace.intermediate;
    sums.reshape(x.count() * parts_, weight.panels() * kPanelRows);

    // A job is one batch of tokens times one part.
    const int batch = divide_up(x.count(), divide_up(x.count(), inputs_.batch_tokens()));
    const int jobs = divide_up(x.count(), batch) * parts_, columns = weight.columns() / parts_;
    const auto multiply = context.kernels.matmuls[weight.format().index].multiply;
    const size_t part_bytes = weight.format().panel_bytes(columns);
    const auto start_of = [&](int job, int panel) { return weight.panel(0, panel) + job % parts_ * part_bytes; };
    for_strips(context, std::array{weight.panels()}, jobs, x.count(), [&](const Strip& strip, const Strip* next, int) {
      const int part = strip.job % parts_, first = strip.job / parts_ * batch;
      const int tokens = std::min(batch, x.count() - first);
      const std::byte* inputs[kMaxBatchTokens];
      for (int t = 0; t < tokens; t++) inputs[t] = inputs_.row(weight, (first + t) * parts_ + part);
      for (int panel = strip.first_panel, end = panel + strip.panels; panel < end; panel++) {
        const std::byte* then = panel + 1 < end ? start_of(part, panel + 1)
                                : next          ? start_of(next->job, next->first_panel)
                                                : nullptr;
        multiply({start_of(part, panel), 1, columns, inputs, tokens, sums[first * parts_ + part] + panel * kPanelRows,
                  size_t(parts_) * sums.dim(), then});
      }
    });
    context.for_items(x.count(), parts_ * y.dim(), [&](int token) {
      float* total = sums[token * parts_];
      for (int part = 1; part < parts_; part++) {
        context.kernels.scale_add(sums[token * parts_ + part], 1, total, y.dim(), total);
      }
      if (!projection_.bias.empty()) context.kernels.scale_add(total, 1, projection_.bias.data(), y.dim(), total);
      context.kernels.scale_add(total, scale_, nullptr, y.dim(), y[token]);
    });
  }

 private:
  const Slot x_;
  const Projection projection_;
  const float scale_;
  int parts_;
  PreparedInputs inputs_;
};

}  // namespace kt
