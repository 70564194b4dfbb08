#include "ops/frozen_experts.h"

#include <cmath>

namespace kt {
namespace {

enum : Slot { kX, kRouting, kY, kKept, kSlots };

// Given the gradient of one choice's hidden values before its weight, writes those of its gate and up.
// Returns that of the weight. SiLU is the clamped activation with alpha 1, no limit and nothing added.
float through_activation(const Kernels& kernels, const ExpertOptions& options, float weight, int count,
                         const float* gate, const float* up, const float* dhidden, float* dgate, float* dup) {
  const bool clamps = options.limit > 0;
  const float limit = clamps ? options.limit : INFINITY, alpha = clamps ? options.alpha : 1, added = clamps ? 1 : 0;
  float sigmoids[kStripRows] = {}, terms[kStripRows];
  for (int i = 0; i < count; i++) sigmoids[i] = alpha * std::min(gate[i], limit);
  kernels.sigmoid(sigmoids, count, sigmoids);
  for (int i = 0; i < count; i++) {
    const float g = std::min(gate[i], limit), u = std::max(std::min(up[i], limit), -limit) + added, s = sigmoids[i];
    const float weighted = weight * dhidden[i];
    terms[i] = dhidden[i] * g * s * u;
    dgate[i] = gate[i] > limit ? 0 : weighted * u * s * (1 + alpha * g * (1 - s));
    dup[i] = std::abs(up[i]) > limit ? 0 : weighted * g * s;
  }
  return std::reduce(terms, terms + count);
}

}  // namespace

FrozenExperts::FrozenExperts(std::shared_ptr<Pool> pool, const Kernels& kernels, bool may_round)
    : pool_(std::move(pool)),
      context_{*pool_, kernels, no_step_, 0, no_pages_, no_pages_, workspace_},
      product_(context_, may_round) {
  workspace_.slots.resize(kSlots);
  workspace_.per_worker.resize(pool_->threads());
}

int FrozenExperts::add(Matrix gate, Matrix up, Matrix down, ExpertOptions options) {
  const auto op = [&](std::optional<Slot> kept) {
    return make_keeping_experts(kX, kRouting, gate, up, down, options, kept, kY);
  };
  layers_.push_back({gate, up, down, options, op({}), op(kKept)});
  return static_cast<int>(layers_.size()) - 1;
}

void FrozenExperts::forward(int number, const Rows& x, const Rows& routing, const Rows& y, const Rows& kept) {
  const Layer& layer = layers_.at(number);
  expect(y.count() == x.count() && y.width() == layer.down.rows(), "the result has the wrong shape");
  expect(
      kept.count() == 0 || (kept.count() == x.count() * (routing.width() / 2) && kept.width() == 2 * layer.gate.rows()),
      "what is kept has the wrong shape");
  pool_->lead([&] {
    workspace_.slots = {x, routing, y, kept};
    (kept.count() ? layer.keeping : layer.plain)->run(context_);
  });
}

void FrozenExperts::backward(int number, const Rows& routing, const Rows& kept, const Rows& dy, const Rows& dx,
                             const Rows& dweights) {
  const Layer& layer = layers_.at(number);
  const int tokens = routing.count(), chosen = routing.width() / 2;
  const auto has_shape = [](const Rows& rows, int count, int width) {
    return rows.count() == count && rows.width() == width;
  };
  expect(has_shape(kept, tokens * chosen, 2 * layer.gate.rows()) && has_shape(dy, tokens, layer.down.rows()) &&
             has_shape(dx, tokens, layer.gate.columns()) && has_shape(dweights, tokens, chosen),
         "a gradient has the wrong shape");
  pool_->lead([&] {
    work_.sort(routing, layer.gate.experts());
    work_.cut(4 * kMostTokensAtOnce);  // each job unpacks its weights again
    through_down(layer, kept, dy, dweights);
    through_gate_and_up(layer, dx);
  });
}

// Leaves the gradients of what was kept in the workspace's intermediate rows.
void FrozenExperts::through_down(const Layer& layer, const Rows& kept, const Rows& dy, const Rows& dweights) {
  const int width = layer.gate.rows(), strips = divide_up(width, kStripRows);
  Rows& dkept = workspace_.intermediate;
  dkept.reshape(kept.count(), kept.width());
  shares_.reshape(kept.count(), strips);
  pool_->for_each(static_cast<int>(work_.jobs.size()) * strips, 1, [&](int task, int worker) {
    const ExpertJobs::Job& job = work_.jobs[task / strips];
    const ExpertJobs::Choice* choices = &work_.choices[job.first];
    const int strip = task % strips, first = strip * kStripRows, columns = std::min(kStripRows, width - first);
    float* dhidden = context_.scratch<float>(worker, 0, job.count * kStripRows);
    std::fill_n(dhidden, job.count * kStripRows, 0.0f);
    product_.add(
        worker, layer.down, job.expert, first, columns, job.count, [&](int i) { return dy[choices[i].token]; },
        [&](int i) { return dhidden + i * kStripRows; });
    for (int i = 0, row = job.first; i < job.count; i++, row++) {
      const float* gate = kept[row] + first;
      float& share = shares_[row][strip];
      share = through_activation(context_.kernels, layer.options, choices[i].weight, columns, gate, gate + width,
                                 dhidden + i * kStripRows, dkept[row] + first, dkept[row] + width + first);
      if (strip == 0 && !layer.options.down_bias.empty()) {
        const float* bias = layer.options.down_bias.data() + size_t(job.expert) * dy.width();
        share += std::transform_reduce(bias, bias + dy.width(), dy[choices[i].token], 0.0f);
      }
    }
  });
  std::fill_n(dweights[0], size_t(dweights.count()) * dweights.width(), 0.0f);
  for (size_t row = 0; const ExpertJobs::Choice& choice : work_.choices) {
    dweights[choice.token][choice.rank] = std::reduce(shares_[row], shares_[row] + strips);
    row++;
  }
}

// As in the forward pass, a task owns some columns for all tokens, and adds the experts in order.
void FrozenExperts::through_gate_and_up(const Layer& layer, const Rows& dx) {
  const Rows& dkept = workspace_.intermediate;
  const int widest = std::clamp(dx.width() / (2 * pool_->threads()) / 32 * 32, 32, kStripRows);
  pool_->for_each(divide_up(dx.width(), widest), 1, [&](int task, int worker) {
    const int first = task * widest, columns = std::min(widest, dx.width() - first);
    float* sums = context_.scratch<float>(worker, 0, size_t(dx.count()) * columns);
    std::fill_n(sums, size_t(dx.count()) * columns, 0.0f);
    for (const ExpertJobs::Job& job : work_.jobs) {
      for (const int part : {0, 1}) {
        product_.add(
            worker, part ? layer.up : layer.gate, job.expert, first, columns, job.count,
            [&](int i) { return dkept[job.first + i] + part * layer.gate.rows(); },
            [&](int i) { return sums + size_t(work_.choices[job.first + i].token) * columns; });
      }
    }
    for (int token = 0; token < dx.count(); token++, sums += columns) std::copy_n(sums, columns, dx[token] + first);
  });
}

}  // namespace kt
