#include "runtime/pool.h"

#include <chrono>
#include <stdexcept>
#include <utility>

namespace kt {
namespace {

// Longer than the gap between two steps, so that a busy engine never pays for a wake-up.
constexpr std::chrono::milliseconds kSpinTime{2};
// A few microseconds: the usual gap between two phases. After that, other threads are offered the core.
constexpr int kSpinsBeforeYield = 256;

void relax() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("isb");
#endif
}

// Spins until `ready`, or gives up after kSpinTime.
template <class Ready>
bool spin_until(Ready ready) {
  for (int spin = 0; spin < kSpinsBeforeYield; spin++) {
    if (ready()) return true;
    relax();
  }
  const auto deadline = std::chrono::steady_clock::now() + kSpinTime;
  while (!ready()) {
    if (std::chrono::steady_clock::now() > deadline) return false;
    std::this_thread::yield();
  }
  return true;
}

}  // namespace

Pool::Pool(std::vector<Node> nodes) : nodes_(std::move(nodes)), queues_(nodes_.size()) {
  if (nodes_.empty() || std::any_of(nodes_.begin(), nodes_.end(), [](const Node& n) { return n.threads < 1; })) {
    throw std::invalid_argument("a pool needs a node, and each node a thread");
  }
  try {
    for (size_t home = 0; home < nodes_.size(); home++) {
      for (int i = 0; i < nodes_[home].threads; i++, threads_++) {
        if (threads_ > 0) workers_.emplace_back(&Pool::work, this, home, threads_);
      }
    }
  } catch (...) {
    stop();
    throw;
  }
}

Pool::~Pool() { stop(); }

void Pool::stop() {
  {
    const std::lock_guard lock(mutex_);
    stopping_ = true;
  }
  phase_began_.notify_all();
  jobs_changed_.notify_all();
  if (job_leader_.joinable()) job_leader_.join();
  for (std::thread& worker : workers_) worker.join();
}

void Pool::run_phase(int count, int largest, const void* body, Call call) {
  const auto share = [&](size_t node) { return static_cast<int>(count * node / nodes_.size()); };
  unfinished_.store(count, std::memory_order_relaxed);
  for (size_t node = 0; node < nodes_.size(); node++) {
    Queue& queue = queues_[node];
    queue.schedule = Schedule(share(node), share(node + 1), nodes_[node].threads, largest);
    queue.tasks = queue.schedule.tasks();
    queue.call = call;
    queue.body = body;
    queue.unclaimed.store(queue.tasks, std::memory_order_release);
  }
  phase_++;
  if (sleepers_ > 0) {
    const std::lock_guard lock(mutex_);
    phase_began_.notify_all();
  }
  phase_time_.store(Clock::now(), std::memory_order_relaxed);
  drain(0, 0);
  while (!spin_until([&] { return unfinished_.load(std::memory_order_acquire) == 0; })) {
  }
  if (task_error_) std::rethrow_exception(std::exchange(task_error_, nullptr));
}

// Takes the home node's tasks first, then helps the others: remote memory is slow, but not as slow as idling.
void Pool::drain(size_t home, int worker) {
  int finished = 0;
  for (size_t i = 0; i < queues_.size(); i++) {
    Queue& queue = queues_[(home + i) % queues_.size()];
    for (int unclaimed; (unclaimed = queue.unclaimed.fetch_sub(1, std::memory_order_acquire)) > 0;) {
      const auto [begin, end] = queue.schedule.task(queue.tasks - unclaimed);
      try {
        queue.call(queue.body, begin, end, worker);
      } catch (...) {
        const std::lock_guard lock(mutex_);
        task_error_ = std::current_exception();
      }
      finished += end - begin;
    }
  }
  if (finished) unfinished_.fetch_sub(finished, std::memory_order_release);
}

void Pool::work(size_t home, int worker) {
  const ScopedAffinity affinity(nodes_[home].cpus);
  for (unsigned seen = 0; !stopping_;) {
    const auto called = [&] { return phase_ != seen || stopping_; };
    if (!spin_until(called)) {
      std::unique_lock lock(mutex_);
      sleepers_++;
      phase_began_.wait(lock, called);
      sleepers_--;
    }
    seen = phase_;
    drain(home, worker);
  }
}

void Pool::submit(std::function<void()> job) {
  const std::lock_guard lock(mutex_);
  if (!job_leader_.joinable()) job_leader_ = std::thread(&Pool::run_submitted, this);
  jobs_.push_back(std::move(job));
  has_jobs_ = true;
  jobs_changed_.notify_all();
}

void Pool::wait() {
  std::unique_lock lock(mutex_);
  jobs_changed_.wait(lock, [&] { return jobs_.empty(); });
  if (job_error_) std::rethrow_exception(std::exchange(job_error_, nullptr));
}

void Pool::run_submitted() {
  std::unique_lock lock(mutex_);
  while (true) {
    jobs_changed_.wait(lock, [&] { return !jobs_.empty() || stopping_; });
    if (jobs_.empty()) return;
    const std::function<void()>& job = jobs_.front();  // stays queued, so that wait() sees it running
    lock.unlock();
    std::exception_ptr error;
    try {
      lead(job);
    } catch (...) {
      error = std::current_exception();
    }
    lock.lock();
    if (!job_error_) job_error_ = std::move(error);
    error = nullptr;
    jobs_.pop_front();
    has_jobs_ = !jobs_.empty();
    jobs_changed_.notify_all();
    // A step submits a job for each layer, and this thread's core has nothing else to do until the next.
    lock.unlock();
    spin_until([&] { return has_jobs_ || stopping_; });
    lock.lock();
  }
}

}  // namespace kt
