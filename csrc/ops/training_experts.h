// Routed experts for LoRA training: their weights are frozen, but gradients pass through them.
#pragma once

#include "ops/expert_jobs.h"
#include "ops/ops.h"
#include "ops/transposed_matmul.h"

namespace kt {

class TrainingExperts {
 public:
  // `may_round` is TransposedMatmul's.
  TrainingExperts(std::shared_ptr<Pool> pool, const Kernels& kernels, bool may_round);

  // Returns the layer's number.
  int add(Matrix gate, Matrix up, Matrix down, ExpertOptions options);

  // `saved` receives what backward() needs: for each choice, the gate's result and then up's. It may have no rows.
  void forward(int layer, const Rows& x, const Rows& routing, const Rows& y, const Rows& saved);

  // From the gradient of y to those of x and of the routing's weights. No sum depends on the threads.
  void backward(int layer, const Rows& routing, const Rows& saved, const Rows& dy, const Rows& dx,
                const Rows& dweights);

 private:
  struct Layer {
    Matrix gate, up, down;
    ExpertOptions options;
    std::unique_ptr<Op> plain, saving;
  };

  void down_backward(const Layer& layer, const Rows& saved, const Rows& dy, const Rows& dweights);
  void gate_up_backward(const Layer& layer, const Rows& dx);

  std::shared_ptr<Pool> pool_;
  const Step no_step_{};
  const Caches no_caches_{};
  Workspace workspace_;
  const Context context_;
  const TransposedMatmul matmul_;
  std::vector<Layer> layers_;
  ExpertJobs work_;
  Rows shares_;  // partial gradients of each choice's routing weight, one for each strip
};

}  // namespace kt
