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

#include "runtime/os.h"
#include "runtime/schedule.h"

namespace kt {

// A NUMA node's share of the pool. Python reads the topology and passes in what to use.
struct Node {
  int id;  // negative if memory may not be bound to it
  int threads;
  std::vector<int> cpus;  // empty: the threads may run anywhere
};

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

  // Runs a job with the calling thread as the leader. Only such a job may begin a phase.
  template <class Job>
  void lead(Job&& job) {
    const std::lock_guard lock(leadership_);
    const os::ScopedAffinity affinity(nodes_[0].cpus);
    phase_items_.clear();
    job();
  }

  // The number of items in each phase of the last job. Each phase ends in a synchronisation.
  std::vector<int> phases() {
    const std::lock_guard lock(leadership_);
    return phase_items_;
  }

  // Queues a job for a leader thread of the pool's own, and returns at once. Jobs run in order.
  void submit(std::function<void()> job);
  // Blocks until every submitted job has ended, and rethrows the first exception among them.
  void wait();

  // One phase: calls body(node, begin, end, worker) over [0, count_of(node)) for each node, in ranges of at most
  // `largest` items. A node's own workers take its items, and others help once they have none left.
  template <class CountOf, class Body>
  void for_shares(const CountOf& count_of, int largest, const Body& body) {
    int total = 0;
    for (size_t node = 0; node < nodes_.size(); node++) total += counts_[node] = count_of(static_cast<int>(node));
    if (total == 1) return body(static_cast<int>(std::ranges::find(counts_, 1) - counts_.begin()), 0, 1, 0);
    if (total == 0) return;
    phase_items_.push_back(total);
    run_phase(largest, &body, [](const void* erased, int node, int begin, int end, int worker) {
      (*static_cast<const Body*>(erased))(node, begin, end, worker);
    });
  }

  // One phase: calls body(begin, end, worker) over [0, count). Each node starts on an equal, contiguous share.
  template <class Body>
  void for_ranges(int count, int largest, const Body& body) {
    const auto share = [&](int node) { return Share::of(count, node, static_cast<int>(nodes_.size())); };
    for_shares([&](int node) { return share(node).count; }, largest,
               [&](int node, int begin, int end, int worker) {
                 body(share(node).first + begin, share(node).first + end, worker);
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
  using Call = void (*)(const void* body, int node, int begin, int end, int worker);

  // Claims on one cache line take turns, at tens of nanoseconds each. With a line for a whole node of 64 cores, a
  // decode phase's claims alone would last about as long as its work.
  static constexpr int kThreadsPerQueue = 8;

  // A successful claim keeps the phase alive, so the other fields are read only after one.
  struct alignas(kCacheLine) Queue {
    std::atomic<int> unclaimed{0};
    int tasks = 0;
    Schedule schedule;
    Call call = nullptr;
    const void* body = nullptr;
    int node = 0;
    alignas(kCacheLine) std::atomic<int> unfinished{0};  // apart, because the leader spins on it
    Share threads{};                                     // among its node's
  };

  void run_phase(int largest, const void* body, Call call);
  void drain(Queue& queue, int worker);
  void drain_all(size_t home, int worker);
  void work(size_t home, int worker);
  void run_submitted();
  void stop();

  const std::vector<Node> nodes_;
  int threads_ = 0;
  std::vector<int> counts_;  // of the current phase, by node
  std::vector<int> phase_items_;
  std::vector<Queue> queues_;  // in the order of their nodes
  alignas(kCacheLine) std::atomic<unsigned> phase_{0};
  std::atomic<bool> stopping_{false};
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
