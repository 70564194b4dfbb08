// All routed experts of a layer, in two matmuls: gate and up with their activation, then down with the weighted sum.
#include <array>

#include "ops/expert_jobs.h"
#include "ops/matmul.h"
#include "ops/ops.h"

namespace kt {
namespace {

class Experts : public Op {
 public:
  Experts(Slot x, Slot routing, Matrix gate, Matrix up, Matrix down, ExpertOptions options, float scale,
          std::optional<Slot> residual, std::optional<Slot> saved, Slot out)
      : x_(x),
        routing_(routing),
        out_(out),
        residual_(residual),
        saved_(saved),
        gate_(gate),
        up_(up),
        down_(down),
        options_(std::move(options)),
        scale_(scale) {
    for (const auto& [bias, weight] :
         {std::pair{&options_.gate_bias, &gate_}, {&options_.up_bias, &up_}, {&options_.down_bias, &down_}}) {
      expect(bias->empty() || bias->size() == size_t(weight->experts()) * weight->rows(),
             "a bias has the wrong length");
    }
    expect(up.experts() == gate.experts() && down.experts() == gate.experts() && up.rows() == gate.rows() &&
               up.columns() == gate.columns() && down.columns() == gate.rows(),
           "the experts' gate, up and down matrices do not fit each other");
  }

  void run(const Context& context) override {
    const Rows& x = context.input(x_, gate_.columns());
    const Rows& routing = context.input(routing_, x.count(), context.input(routing_).dim());
    const Rows* residual = context.input_if(residual_, x.count(), down_.rows());
    const Rows& y = context.output(out_, x.count(), down_.rows());
    if (x.count() == 0) return;

    Rows& hidden = context.workspace.intermediate;
    work_.sort(routing, gate_.experts());
    if (work_.choices.empty()) return finish_deferred(context), combine(context, residual, y);
    hidden.reshape(static_cast<int>(work_.choices.size()), gate_.rows());
    inputs_.prepare(context, x, std::array{&gate_, &up_});
    hidden_inputs_.reserve(context, hidden.count(), hidden.dim(), std::array{&down_}, context.workspace.next_inputs);
    work_.cut(inputs_.batch_tokens());
    read_ahead(context);
    activate(context, x.count(), hidden);
    work_.cut(hidden_inputs_.batch_tokens());
    combine(context, residual, y);
  }

 private:
  using Job = ExpertJobs::Job;

  struct alignas(kCacheLine) Progress {
    std::atomic<int> panels;
  };

  // Page faults would read a few scattered experts in small requests, and with much of their neighbours.
  // A prompt uses most experts, for which Linux's own readahead is faster.
  void read_ahead(const Context& context) const {
    const std::array weights{&gate_, &up_, &down_};
    const int jobs = static_cast<int>(work_.jobs.size());
    if (!gate_.is_mapped() || 2 * jobs > gate_.experts()) return;
    context.pool.for_each(3 * jobs, Pool::kAnySize,
                          [&](int item, int) { weights[item % 3]->read_ahead(work_.jobs[item / 3].expert); });
  }

  static void add_bias(const Context& context, const Matrix& weight, const Floats& bias, const Job& job,
                       const Strip& strip, float* tile) {
    if (bias.empty()) return;
    const float* own = bias.data() + size_t(job.expert) * weight.rows() + strip.first_row();
    for (int i = 0; i < job.count; i++, tile += kStripRows)
      context.kernels.scale_add(tile, 1, own, strip.rows_of(weight), tile);
  }

  void activate(const Context& context, int tokens, const Rows& hidden) {
    const int jobs = static_cast<int>(work_.jobs.size());
    if (std::ssize(progress_) < jobs) progress_ = std::vector<Progress>(jobs);
    for (int job = 0; job < jobs; job++) progress_[job].panels.store(0, std::memory_order_relaxed);
    for_strips(
        context, std::array{gate_.panels()}, jobs, tokens, [&](const Strip& strip, const Strip* next, int worker) {
          const Job& job = work_.jobs[strip.job];
          const auto project = [&](const Matrix& weight, const Floats& bias, int buffer, const std::byte* then) {
            const std::byte* inputs[kMaxBatchTokens];
            for (int i = 0; i < job.count; i++) inputs[i] = inputs_.row(weight, work_.choices[job.first + i].token);
            float* tile = context.scratch<float>(worker, buffer, job.count * kStripRows);
            matmul_strip(context, worker, weight, job.expert, strip, inputs, job.count, tile, then);
            add_bias(context, weight, bias, job, strip, tile);
            return tile;
          };
          const float* gates = project(gate_, options_.gate_bias, 0, up_.start_of(job.expert, strip.first_panel));
          const float* ups = project(up_, options_.up_bias, 1,
                                     next ? gate_.start_of(work_.jobs[next->job].expert, next->first_panel) : nullptr);
          const int rows = strip.rows_of(gate_);
          const auto out = [&](int i) { return hidden[job.first + i] + strip.first_row(); };
          const auto apply = [&](int i) {
            const float *gate = gates + i * kStripRows, *up = ups + i * kStripRows;
            if (saved_) {
              float* row = context.input(*saved_)[job.first + i] + strip.first_row();
              std::copy_n(gate, rows, row), std::copy_n(up, rows, row + gate_.rows());
            }
            kt::activate(context.kernels, options_.activation, gate, up, rows, out(i));
          };
          for_scattered(job.count, rows, apply, out);
          // Whoever completes a job's rows prepares them, which saves a phase.
          if ((progress_[strip.job].panels += strip.panels) < gate_.panels()) return;
          for (int row = job.first; row < job.first + job.count; row++)
            hidden_inputs_.prepare_row(context, row, hidden[row]);
        });
  }

  // A task owns some output columns for all tokens and adds the experts in order. So there is no reduction phase,
  // and the sum does not depend on the threads or on the other tokens.
  void combine(const Context& context, const Rows* residual, const Rows& y) {
    for_strips(context, std::array{down_.panels()}, 1, y.count(),
               [&](const Strip& strip, const Strip* next, int worker) {
                 const int row = strip.first_row(), rows = strip.rows_of(down_);
                 float* tile = context.scratch<float>(worker, 0, kMaxBatchTokens * kStripRows);
                 float* sums = context.scratch<float>(worker, 1, size_t(y.count()) * rows);
                 std::fill_n(sums, size_t(y.count()) * rows, 0.0f);
                 for (size_t j = 0; j < work_.jobs.size(); j++) {
                   const Job& job = work_.jobs[j];
                   const std::byte* inputs[kMaxBatchTokens];
                   for (int i = 0; i < job.count; i++) inputs[i] = hidden_inputs_.row(down_, job.first + i);
                   const std::byte* then = j + 1 < work_.jobs.size()
                                               ? down_.start_of(work_.jobs[j + 1].expert, strip.first_panel)
                                           : next ? down_.start_of(work_.jobs[0].expert, next->first_panel)
                                                  : nullptr;
                   matmul_strip(context, worker, down_, job.expert, strip, inputs, job.count, tile, then);
                   add_bias(context, down_, options_.down_bias, job, strip, tile);
                   for (int i = 0; i < job.count; i++) {
                     const auto [token, rank, weight] = work_.choices[job.first + i];
                     float* sum = sums + size_t(token) * rows;
                     context.kernels.scale_add(tile + i * kStripRows, weight, sum, rows, sum);
                   }
                 }
                 for (int t = 0; t < y.count(); t++, sums += rows) {
                   context.kernels.scale_add(sums, scale_, residual ? (*residual)[t] + row : nullptr, rows, y[t] + row);
                 }
               });
  }

  const Slot x_, routing_, out_;
  const std::optional<Slot> residual_, saved_;
  const Matrix gate_, up_, down_;
  const ExpertOptions options_;
  const float scale_;
  PreparedInputs inputs_, hidden_inputs_;
  std::vector<Progress> progress_;  // of each job
  ExpertJobs work_;
};

}  // namespace

std::unique_ptr<Op> make_experts(Slot x, Slot routing, Matrix gate, Matrix up, Matrix down, ExpertOptions options,
                                 float scale, std::optional<Slot> residual, Slot out) {
  return std::make_unique<Experts>(x, routing, gate, up, down, std::move(options), scale, residual, std::nullopt, out);
}

std::unique_ptr<Op> make_training_experts(Slot x, Slot routing, Matrix gate, Matrix up, Matrix down,
                                          ExpertOptions options, std::optional<Slot> saved, Slot out) {
  return std::make_unique<Experts>(x, routing, gate, up, down, std::move(options), 1, std::nullopt, saved, out);
}

}  // namespace kt
