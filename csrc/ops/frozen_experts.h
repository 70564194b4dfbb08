// Routed experts for training: they do not change, but gradients pass through them.
#pragma once

#include "ops/expert_jobs.h"
#include "ops/ops.h"
#include "ops/transposed_product.h"

namespace kt {

class FrozenExperts {
 public:
  // `may_round` is TransposedProduct's.
  FrozenExperts(std::shared_ptr<Pool> pool, const Kernels& kernels, bool may_round);

  // Returns the layer's number.
  int add(Matrix gate, Matrix up, Matrix down, ExpertOptions options);

  // `kept` takes what backward() needs: for each choice, the gate's result and then up's. It may have no rows.
  void forward(int layer, const Rows& x, const Rows& routing, const Rows& y, const Rows& kept);

  // From the gradient of y to those of x and of the routing's weights. No sum depends on the threads.
  void backward(int layer, const Rows& routing, const Rows& kept, const Rows& dy, const Rows& dx, const Rows& dweights);

 private:
  struct Layer {
    Matrix gate, up, down;
    ExpertOptions options;
    std::unique_ptr<Op> plain, keeping;
  };

  void through_down(const Layer& layer, const Rows& kept, const Rows& dy, const Rows& dweights);
  void through_gate_and_up(const Layer& layer, const Rows& dx);

  std::shared_ptr<Pool> pool_;
  const Step no_step_{};
  const Pages no_pages_{};
  Workspace workspace_;
  const Context context_;
  const TransposedProduct product_;
  std::vector<Layer> layers_;
  ExpertJobs work_;
  Rows shares_;  // of each choice's weight's gradient, one for each strip
};

}  // namespace kt
