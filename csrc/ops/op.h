// What an op is, and what it can reach while it runs. ktransformers/graph/ops defines what each one computes.
#pragma once

#include <cmath>
#include <deque>
#include <stdexcept>
#include <vector>

#include "kernels/kernels.h"
#include "runtime/pages.h"
#include "runtime/pool.h"
#include "runtime/step.h"

namespace kt {

// Names one of the plan's activation buffers.
using Slot = unsigned;

inline void expect(bool condition, const char* message) {
  if (!condition) throw std::invalid_argument(message);
}

// A row of floats for each token.
class Rows {
 public:
  Rows() = default;
  // A view of the caller's memory, which it uses until it is given another shape.
  Rows(float* data, int count, int dim) : data_(data), count_(count), dim_(dim) {}

  void reshape(int count, int dim) {
    if (count != count_ || dim != dim_) data_ = buffer_.reserve<float>(size_t(count) * dim);
    count_ = count;
    dim_ = dim;
  }

  int count() const { return count_; }
  int dim() const { return dim_; }
  float* operator[](size_t row) const { return data_ + row * dim_; }

 private:
  Buffer buffer_;
  float* data_ = nullptr;
  int count_ = 0, dim_ = 0;
};

// Memory that is only needed while one op runs, so all ops share it.
struct Scratch {
  static constexpr int kBuffers = 3;
  Buffer buffers[kBuffers];
  Buffer panels;  // of a mapped matrix
};

struct DeferredMatmul;

struct Workspace {
  std::vector<Rows> slots;
  std::vector<Scratch> per_worker;
  // Activations in the form that the matmuls take: for the running one, for the one after it, and for a deferred one.
  std::deque<Buffer> inputs, next_inputs, deferred_inputs;
  DeferredMatmul* deferred = nullptr;
  Rows intermediate;
  Buffer scores;  // of attention, or of an indexer
  // For MLA.
  Rows latents;
  Buffer expanded, rope_keys;
  std::shared_ptr<Region> transposed_w_uk;
};

struct Context {
  Pool& pool;
  const Kernels& kernels;
  const Step& step;
  uint64_t step_number;
  const Caches& caches;
  Workspace& workspace;

  const Rows& input(Slot slot) const { return workspace.slots.at(slot); }

  const Rows& input(Slot slot, int count, int dim) const {
    const Rows& rows = input(slot);
    expect(rows.count() == count && rows.dim() == dim, "an op's input has the wrong shape");
    return rows;
  }

  const Rows& input(Slot slot, int dim) const { return input(slot, input(slot).count(), dim); }

  const Rows* input_if(std::optional<Slot> slot, int count, int dim) const {
    return slot ? &input(*slot, count, dim) : nullptr;
  }

  int tokens() const { return static_cast<int>(step.tokens.size()); }

  Rows& output(Slot slot, int count, int dim) const {
    Rows& rows = workspace.slots.at(slot);
    rows.reshape(count, dim);
    return rows;
  }

  // A cache's part of the page that holds a position of a sequence.
  std::byte* page_of(int sequence, int position, const SharedCache& cache) const {
    const int at = step.page_offsets[sequence] + position / kPageTokens;
    return (cache.slides ? caches.window_pages.page(step.window_pages[at]) : caches.pages.page(step.pages[at])) +
           cache.offset();
  }

  // Some elements of an op's recurrent state. A slot still holds what its last sequence left, so position 0 clears it.
  template <class T>
  T* state_of(int sequence, size_t offset, size_t first, size_t count) const {
    T* state = reinterpret_cast<T*>(caches.states.page(step.states[sequence]) + offset) + first;
    if (step.positions[step.offsets[sequence]] == 0) std::fill_n(state, count, T{});
    return state;
  }

  template <class T>
  T* scratch(int worker, int buffer, size_t count) const {
    return workspace.per_worker[worker].buffers[buffer].reserve<T>(count);
  }

  // Calls body(item) for light work on `dim` floats each: in parallel, unless that would cost more than it saves.
  template <class Body>
  void for_items(int count, int dim, const Body& body) const {
    constexpr size_t kWorthAPhase = 16384;  // floats: a few microseconds
    if (size_t(count) * dim >= kWorthAPhase) {
      return pool.for_each(count, Pool::kAnySize, [&](int item, int) { body(item); });
    }
    for (int item = 0; item < count; item++) body(item);
  }

  template <class Body>
  void for_rows(const Rows& rows, const Body& body) const {
    for_items(rows.count(), rows.dim(), body);
  }
};

class Op {
 public:
  virtual ~Op() = default;
  virtual void declare_cache(Caches&) {}
  virtual void declare_state(Pages&) {}
  virtual void run(const Context& context) = 0;
};

// An op that is only a function of its inputs.
template <class Run>
std::unique_ptr<Op> stateless(Run run) {
  struct Stateless : Op {
    explicit Stateless(Run body) : body(std::move(body)) {}
    void run(const Context& context) override { body(context); }
    Run body;
  };
  return std::make_unique<Stateless>(std::move(run));
}

// x - x makes a NaN of an infinity, which would otherwise become a plausible number.
inline float softplus(float x) { return std::max(x, 0.0f) + std::log1p(std::exp(-std::abs(x))) + (x - x); }

}  // namespace kt
