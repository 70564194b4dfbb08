#include "ops/training_experts.h"

#include <cmath>

namespace kt {
namespace {

enum : Slot { kX, kRouting, kY, kSaved, kSlots };

// Given the gradient of one choice's hidden values before its weight, writes those of its gate and up.
// Returns that of the weight.
float activation_backward(const Kernels& kernels, const ExpertOptions& options, float weight, int count,
                          const float* gate, const float* up, const float* dhidden, float* dgate, float* dup) {
  const auto [alpha, cubic, limit, added] = options.activation;
  float sigmoids[kStripRows] = {}, terms[kStripRows];
  for (int i = 0; i < count; i++) {
    const float g = std::min(gate[i], limit);
    sigmoids[i] = g * (alpha + cubic * g * g);
  }
  kernels.sigmoid(sigmoids, count, sigmoids);
  for (int i = 0; i < count; i++) {
    const float g = std::min(gate[i], limit), u = std::max(std::min(up[i], limit), -limit) + added, s = sigmoids[i];
    const float weighted = weight * dhidden[i];
    terms[i] = dhidden[i] * g * s * u;
    dgate[i] = gate[i] > limit ? 0 : weighted * u * s * (1 + (alpha + 3 * cubic * g * g) * g * (1 - s));
    dup[i] = std::abs(up[i]) > limit ? 0 : weighted * g * s;
  }
  return std::reduce(terms, terms + count);
}

}  // namespace

TrainingExperts::TrainingExperts(std::shared_ptr<Pool> pool, const Kernels& kernels, bool may_round)
    : pool_(std::move(pool)),
      context_{*pool_, kernels, no_step_, 0, no_caches_, workspace_},
      matmul_(context_, may_round) {
  workspace_.slots.resize(kSlots);
  workspace_.per_worker.resize(pool_->threads());
}

int TrainingExperts::add(Matrix gate, Matrix up, Matrix down, ExpertOptions options) {
  const auto op = [&](std::optional<Slot> saved) {
    return make_training_experts(kX, kRouting, gate, up, down, options, saved, kY);
  };
  layers_.push_back({gate, up, down, options, op({}), op(kSaved)});
  return static_cast<int>(layers_.size()) - 1;
}

void TrainingExperts::forward(int number, const Rows& x, const Rows& routing, const Rows& y, const Rows& saved) {
  const Layer& layer = layers_.at(number);
  expect(y.count() == x.count() && y.dim() == layer.down.rows(), "the result has the wrong shape");
  expect(
      saved.count() == 0 || (saved.count() == x.count() * (routing.dim() / 2) && saved.dim() == 2 * layer.gate.rows()),
      "the saved activations have the wrong shape");
  pool_->lead([&] {
    workspace_.slots = {x, routing, y, saved};
    (saved.count() ? layer.saving : layer.plain)->run(context_);
  });
}

void TrainingExperts::backward(int number, const Rows& routing, const Rows& saved, const Rows& dy, const Rows& dx,
                               const Rows& dweights) {
  const Layer& layer = layers_.at(number);
  const int tokens = routing.count(), top_k = routing.dim() / 2;
  const auto has_shape = [](const Rows& rows, int count, int dim) {
    return rows.count() == count && rows.dim() == dim;
  };
  expect(has_shape(saved, tokens * top_k, 2 * layer.gate.rows()) && has_shape(dy, tokens, layer.down.rows()) &&
             has_shape(dx, tokens, layer.gate.columns()) && has_shape(dweights, tokens, top_k),
         "a gradient has the wrong shape");
  pool_->lead([&] {
    work_.sort(routing, layer.gate.experts());
    work_.cut(4 * kMaxBatchTokens);  // each job unpacks its weights again
    down_backward(layer, saved, dy, dweights);
    gate_up_backward(layer, dx);
  });
}

// Leaves the gradients of the saved gate and up in the workspace's intermediate rows.
void TrainingExperts::down_backward(const Layer& layer, const Rows& saved, const Rows& dy, const Rows& dweights) {
  const int dim = layer.gate.rows(), strips = divide_up(dim, kStripRows);
  Rows& dsaved = workspace_.intermediate;
  dsaved.reshape(saved.count(), saved.dim());
  shares_.reshape(saved.count(), strips);
  pool_->for_each(static_cast<int>(work_.jobs.size()) * strips, 1, [&](int task, int worker) {
    const ExpertJobs::Job& job = work_.jobs[task / strips];
    const ExpertJobs::Choice* choices = &work_.choices[job.first];
    const int strip = task % strips, first = strip * kStripRows, columns = std::min(kStripRows, dim - first);
    float* dhidden = context_.scratch<float>(worker, 0, job.count * kStripRows);
    std::fill_n(dhidden, job.count * kStripRows, 0.0f);
    matmul_.add(
        worker, layer.down, job.expert, first, columns, job.count, [&](int i) { return dy[choices[i].token]; },
        [&](int i) { return dhidden + i * kStripRows; });
    for (int i = 0, row = job.first; i < job.count; i++, row++) {
      const float* gate = saved[row] + first;
      float& share = shares_[row][strip];
      share = activation_backward(context_.kernels, layer.options, choices[i].weight, columns, gate, gate + dim,
                                  dhidden + i * kStripRows, dsaved[row] + first, dsaved[row] + dim + first);
      if (strip == 0 && !layer.options.down_bias.empty()) {
        const float* bias = layer.options.down_bias.data() + size_t(job.expert) * dy.dim();
        share += std::transform_reduce(bias, bias + dy.dim(), dy[choices[i].token], 0.0f);
      }
    }
  });
  std::fill_n(dweights[0], size_t(dweights.count()) * dweights.dim(), 0.0f);
  for (size_t row = 0; const ExpertJobs::Choice& choice : work_.choices) {
    dweights[choice.token][choice.rank] = std::reduce(shares_[row], shares_[row] + strips);
    row++;
  }
}

// As in the forward pass, a task owns some columns for all tokens, and adds the experts in order.
void TrainingExperts::gate_up_backward(const Layer& layer, const Rows& dx) {
  const Rows& dsaved = workspace_.intermediate;
  const int task_columns = std::clamp(dx.dim() / (2 * pool_->threads()) / 32 * 32, 32, kStripRows);
  pool_->for_each(divide_up(dx.dim(), task_columns), 1, [&](int task, int worker) {
    const int first = task * task_columns, columns = std::min(task_columns, dx.dim() - first);
    float* sums = context_.scratch<float>(worker, 0, size_t(dx.count()) * columns);
    std::fill_n(sums, size_t(dx.count()) * columns, 0.0f);
    for (const ExpertJobs::Job& job : work_.jobs) {
      for (const int part : {0, 1}) {
        matmul_.add(
            worker, part ? layer.up : layer.gate, job.expert, first, columns, job.count,
            [&](int i) { return dsaved[job.first + i] + part * layer.gate.rows(); },
            [&](int i) { return sums + size_t(work_.choices[job.first + i].token) * columns; });
      }
    }
    for (int token = 0; token < dx.count(); token++, sums += columns) std::copy_n(sums, columns, dx[token] + first);
  });
}

}  // namespace kt
