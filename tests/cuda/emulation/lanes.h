// Runs the lanes of a thread block on the CPU. With KT_LANE_THREADS each is a thread, which the sanitizers understand.
// Otherwise they take turns on one thread, which is fast enough for whole models.
#pragma once

#include <ucontext.h>

#include <barrier>
#include <functional>
#include <memory>
#include <thread>
#include <vector>

namespace emulation {

#ifdef KT_LANE_THREADS

inline thread_local unsigned this_lane;

using Barrier = std::barrier<>;

inline void run_lanes(unsigned count, const std::function<void()>& body) {
  std::vector<std::jthread> threads;
  for (unsigned lane = 0; lane < count; lane++) threads.emplace_back([&, lane] { this_lane = lane, body(); });
}

#else

inline unsigned this_lane;
inline ucontext_t scheduler;
inline std::vector<ucontext_t> contexts;

class Barrier {
 public:
  explicit Barrier(unsigned count) : count_(count) {}

  void arrive_and_wait() {
    const unsigned long goal = (arrivals_++ / count_ + 1) * count_;
    while (arrivals_ < goal) swapcontext(&contexts[this_lane], &scheduler);
  }

 private:
  unsigned long count_, arrivals_ = 0;
};

inline void run_lanes(unsigned count, const std::function<void()>& body) {
  constexpr size_t kStack = 64 << 10, kMostLanes = 1024;
  static const auto stacks = std::make_unique_for_overwrite<char[]>(kStack * kMostLanes);
  static const std::function<void()>* task;
  static std::vector<bool> ended;
  task = &body, ended.assign(count, false), contexts.resize(count);
  for (unsigned lane = 0; lane < count; lane++) {
    getcontext(&contexts[lane]);
    contexts[lane].uc_stack = {.ss_sp = &stacks[lane * kStack], .ss_flags = 0, .ss_size = kStack};
    contexts[lane].uc_link = &scheduler;
    makecontext(&contexts[lane], [] { (*task)(), ended[this_lane] = true; }, 0);
  }
  for (unsigned left = count; left > 0;) {
    for (this_lane = 0; this_lane < count; this_lane++) {
      if (!ended[this_lane]) swapcontext(&scheduler, &contexts[this_lane]), left -= ended[this_lane];
    }
  }
}

#endif

}  // namespace emulation
