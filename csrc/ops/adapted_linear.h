// A linear op, and then each sequence's own adapter: y += scale * up @ (down @ x). All adapters share two phases.
#pragma once

#include "ops/ops.h"
#include "ops/product.h"

namespace kt {

class AdaptedLinear : public Op {
 public:
  AdaptedLinear(std::unique_ptr<Op> base, Slot x, std::vector<Projection> projections, float scale)
      : base_(std::move(base)), x_(x), projections_(std::move(projections)), scale_(scale) {
    for (const Projection& projection : projections_) {
      for (const auto& [adapter, down, up] : projection.updates) {
        expect(down.format().index == AllFormats::index_of<F32>() && up.format().index == down.format().index &&
                   down.columns() == projection.weight.columns() && up.columns() == down.rows() &&
                   up.rows() == projection.weight.rows(),
               "an adapter does not fit its projection");
      }
    }
  }

  void run(const Context& context) override {
    base_->run(context);
    const Rows& x = context.input(x_);
    if (!plan(context, x)) return;
    const Rows& small = context.workspace.intermediate;
    in_phase(
        context, &Update::down, [&](const Job& job, int i) { return x[rows_[job.first + i]]; },
        [&](const Job& job, int i, const float* result, int first, int count) {
          std::copy_n(result, count, small[job.first + i] + first);
        });
    in_phase(
        context, &Update::up, [&](const Job& job, int i) { return small[job.first + i]; },
        [&](const Job& job, int i, const float* result, int first, int count) {
          float* y = context.input(job.out)[rows_[job.first + i]] + first;
          context.kernels.scale_add(result, scale_, y, count, y);
        });
  }

 private:
  // One update, for some of rows_.
  struct Job {
    const Update* update;
    Slot out;
    int first, count;
  };

  bool plan(const Context& context, const Rows& x) {
    const Step& step = context.step;
    if (std::ranges::all_of(step.adapters, [](int adapter) { return adapter == 0; })) return false;
    const bool only_outputs = x.count() != std::ssize(step.tokens);
    adapters_.clear(), rows_.clear(), jobs_.clear();
    for (int row = 0; row < x.count(); row++) {
      adapters_.push_back(step.adapters[step.sequence_of(only_outputs ? step.output_rows[row] : row)]);
    }
    int rank = 0;
    for (const Projection& projection : projections_) {
      for (const Update& update : projection.updates) {
        int first = static_cast<int>(rows_.size());
        for (int row = 0; row < x.count(); row++) {
          if (adapters_[row] == update.adapter) rows_.push_back(row);
        }
        for (int left; (left = static_cast<int>(rows_.size()) - first) > 0; first += jobs_.back().count) {
          jobs_.push_back({&update, projection.out, first, std::min(left, kMostTokensAtOnce)});
        }
        rank = std::max(rank, update.down.rows());
      }
    }
    context.workspace.intermediate.reshape(static_cast<int>(rows_.size()), rank);
    return !jobs_.empty();
  }

  template <class InputOf, class Write>
  void in_phase(const Context& context, Matrix Update::* which, const InputOf& input_of, const Write& write) {
    panels_.clear();
    for (const Job& job : jobs_) panels_.push_back((job.update->*which).panels());
    for_strips(context, panels_, 1, static_cast<int>(adapters_.size()),
               [&](const Strip& strip, const Strip*, int worker) {
                 const Job& job = jobs_[strip.job];
                 const Matrix& weight = job.update->*which;
                 const std::byte* inputs[kMostTokensAtOnce];
                 for (int i = 0; i < job.count; i++) inputs[i] = reinterpret_cast<const std::byte*>(input_of(job, i));
                 float* tile = context.scratch<float>(worker, 0, job.count * kStripRows);
                 multiply(context, worker, weight, 0, strip, inputs, job.count, tile, nullptr);
                 for (int i = 0; i < job.count; i++)
                   write(job, i, tile + i * kStripRows, strip.first_row(), strip.rows_of(weight));
               });
  }

  const std::unique_ptr<Op> base_;
  const Slot x_;
  const std::vector<Projection> projections_;
  const float scale_;
  std::vector<int> adapters_, rows_, panels_;  // the first has one for each row of x
  std::vector<Job> jobs_;
};

}  // namespace kt
