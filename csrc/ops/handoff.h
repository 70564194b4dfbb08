// The CPU's side of a hybrid step: the routed experts that are in RAM, and sampling.
// csrc/cuda/kernels/moe.cuh has the GPU's side of the hand-off.
#pragma once

#include <chrono>
#include <span>

#include "ops/ops.h"
#include "ops/sample.h"

namespace kt {

class Handoff {
 public:
  // Pinned memory that the GPU writes and reads. It must outlive the hand-off.
  struct Buffers {
    std::span<float> x, routing, y;
  };
  struct Flags {
    std::span<int32_t> ready;  // one for each row
    int32_t* done;
  };

  Handoff(std::shared_ptr<Pool> pool, const Kernels& kernels);
  ~Handoff();

  // Returns the layer's number. Its y is the weighted sum of the experts that are not -1 in its routing.
  int add(Matrix gate, Matrix up, Matrix down, ExpertOptions options, int top_k, Buffers buffers);
  void run(int layer, int rows);

  // Call before a CUDA graph is launched. The pool then runs each of these layers when the graph asks for it, by the
  // layer's number plus one. That is not this thread's job, since a launch may block until its graph has ended.
  void serve(int first_layer, int end_layer, Flags flags);
  // Call once the graph has ended, or has failed. Throws the first failure of a layer.
  void finish();

  // Overwrites the logits of the rows that have a draw.
  std::vector<int> sample(std::span<const std::optional<Draw>> draws, std::span<float> logits);

  double seconds();  // in the experts, so far
  // For tests: each layer starts this late.
  void delay(double seconds) { delay_ = std::chrono::duration<double>(seconds); }

 private:
  struct Layer {
    std::unique_ptr<Op> experts;
    int top_k, in_dim, out_dim;
    Buffers buffers;
  };

  void compute(const Layer& layer, size_t rows);
  bool wait_for(std::span<int32_t> ready, int ticket) const;
  Context context() { return {*pool_, kernels_, no_step_, 0, no_caches_, workspace_}; }

  std::shared_ptr<Pool> pool_;
  const Kernels& kernels_;
  const Step no_step_{};
  const Caches no_caches_{};
  Workspace workspace_;
  std::vector<Layer> layers_;
  std::atomic<bool> finishing_{false};
  std::chrono::duration<double> delay_{0}, spent_{0};
};

}  // namespace kt
