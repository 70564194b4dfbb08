// The thread pool. One thread leads: it runs the serial parts of a step, and works as worker 0 in each phase.
// A phase ends when its tasks are done. A worker that is asleep or descheduled has claimed none and delays nobody.
#pragma once

#include <atomic>
#include <chrono>
#include <climits>
#include <condition_variable>
#include <deque>
#include <exception>
#include <functional>
#include <mutex>
#include <thread>
#include <vector>

#include "runtime/schedule.h"
#include "runtime/topology.h"

namespace kt {

class Pool {
 public:
  static constexpr int kAnySize = INT_MAX;

  // The leader counts as one of the first node's threads.
  explicit Pool(std::vector<Node> nodes);
  ~Pool();

  int threads() const { return threads_; }
  const std::vector<Node>& nodes() const { return nodes_; }
  // Since a phase last began. Any thread may ask.
  double quiet_seconds() const { return std::chrono::duration<double>(Clock::now() - phase_time_.load()).count(); }

  // Runs a job with the calling thread as the leader. Only such a job may call for_ranges().
  template <class Job>
  void lead(Job&& job) {
    const std::lock_guard lock(leadership_);
    const ScopedAffinity affinity(nodes_[0].cpus);
    job();
  }

  // Queues a job for a leader thread of the pool's own, and returns at once. Jobs run in order.
  void submit(std::function<void()> job);
  // Blocks until every submitted job has ended, and rethrows the first exception among them.
  void wait();

  // One phase: calls body(begin, end, worker) over [0, count), in ranges of at most `largest` items.
  // Each node starts on an equal, contiguous share, so the same items meet the same node's memory every time.
  template <class Body>
  void for_ranges(int count, int largest, const Body& body) {
    if (count <= 0) return;
    if (count == 1) return body(0, 1, 0);
    run_phase(count, largest, &body, [](const void* erased, int begin, int end, int worker) {
      (*static_cast<const Body*>(erased))(begin, end, worker);
    });
  }

  // One phase: calls body(item, worker) for each item.
  template <class Body>
  void for_each(int count, int largest, const Body& body) {
    for_ranges(count, largest, [&](int begin, int end, int worker) {
      for (int item = begin; item < end; item++) body(item, worker);
    });
  }

 private:
  using Clock = std::chrono::steady_clock;
  using Call = void (*)(const void* body, int begin, int end, int worker);

  // A successful claim keeps the phase alive, so the other fields are read only after one.
  struct alignas(kCacheLine) Queue {
    std::atomic<int> unclaimed{0};
    int tasks = 0;
    Schedule schedule;
    Call call = nullptr;
    const void* body = nullptr;
  };

  void run_phase(int count, int largest, const void* body, Call call);
  void drain(size_t home, int worker);
  void work(size_t home, int worker);
  void run_submitted();
  void stop();

  const std::vector<Node> nodes_;
  int threads_ = 0;
  std::vector<Queue> queues_;
  alignas(kCacheLine) std::atomic<unsigned> phase_{0};
  std::atomic<bool> stopping_{false};
  alignas(kCacheLine) std::atomic<int> unfinished_{0};
  alignas(kCacheLine) std::atomic<int> sleepers_{0};
  alignas(kCacheLine) std::atomic<Clock::time_point> phase_time_{Clock::now()};
  std::mutex mutex_, leadership_;
  std::condition_variable phase_began_, jobs_changed_;
  std::exception_ptr task_error_, job_error_;
  std::deque<std::function<void()>> jobs_;
  std::atomic<bool> has_jobs_{false};
  std::vector<std::thread> workers_;
  std::thread job_leader_;
};

}  // namespace kt
