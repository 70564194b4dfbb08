// Pools each run of tokens into one row. The softmax is online, so the state is a few sums and not the tokens, and the
// chunking changes no bit.
#include <utility>

#include "ops/ops.h"

namespace kt {
namespace {

constexpr int kRun = 32;  // columns in a task

struct WeightedMean {
  float largest, weights, sum;  // empty while the weights are zero

  void add(float logit, float value) {
    if (weights == 0) largest = logit;
    const float smaller = std::exp(-std::abs(logit - largest)) + (logit - logit);  // an infinity must not vanish
    if (logit > largest) {
      largest = logit, weights = weights * smaller + 1, sum = sum * smaller + value;
    } else {
      weights += smaller, sum += smaller * value;
    }
  }
};

struct Column {
  WeightedMean current, next;
};

class Compress : public Op {
 public:
  Compress(Slot x, std::optional<Slot> logits, CompressOptions options, Slot out)
      : x_(x), out_(out), logits_(logits), options_(std::move(options)) {
    expect(options_.dim > 0 && options_.ratio > 0, "there is nothing to compress");
    expect(options_.bias.empty() || options_.bias.size() == size_t(options_.ratio) * width_,
           "a bias has the wrong length");
  }

  void declare_state(Pages& states) override { state_offset_ = states.declare(options_.dim * sizeof(Column)); }

  void run(const Context& context) override {
    const Rows &x = context.input(x_, context.tokens(), width_), *logits = context.input_if(logits_, x.count(), width_);
    const Rows& y = context.output(out_, x.count(), options_.dim);
    const int runs = divide_up(y.dim(), kRun), sequences = context.step.sequences();
    constexpr int kCost = 8;  // of an exponential, in light operations
    context.for_items(sequences * runs, kCost * kRun * x.count() / sequences, [&](int task) {
      const int sequence = task / runs, first = task % runs * kRun, count = std::min(kRun, y.dim() - first);
      Column* columns = context.state_of<Column>(sequence, state_offset_, first, count);
      for (int token = context.step.offsets[sequence]; token < context.step.offsets[sequence + 1]; token++) {
        const int place = context.step.positions[token] % options_.ratio;
        const auto add = [&](WeightedMean& mean, int column) {
          const float bias = options_.bias.empty() ? 0 : options_.bias[place * width_ + column];
          mean.add((logits ? (*logits)[token][column] : 0) + bias, x[token][column]);
        };
        for (int i = 0; i < count; i++) {
          auto& [current, next] = columns[i];
          if (options_.overlaps) add(next, first + i);
          add(current, width_ - y.dim() + first + i);
          y[token][first + i] = current.sum / current.weights;
          if (place + 1 == options_.ratio) current = std::exchange(next, {});
        }
      }
    });
  }

 private:
  const Slot x_, out_;
  const std::optional<Slot> logits_;
  const CompressOptions options_;
  const int width_ = options_.dim * (1 + options_.overlaps);
  size_t state_offset_ = 0;
};

}  // namespace

std::unique_ptr<Op> make_compress(Slot x, std::optional<Slot> logits, CompressOptions options, Slot out) {
  return std::make_unique<Compress>(x, logits, std::move(options), out);
}

}  // namespace kt
