// Helpers of every matmul: cutting rows into register tiles, and prefetching the weights.
// All take the instruction set S, so that no copy compiled for one set can be linked into another.
#pragma once

#include "kernels/kernels.h"

namespace kt {

// Cuts rows into the fewest tiles of at most `Largest`, as evenly as possible: a small last tile would be slow.
template <class S, int Largest>
struct Tiles {
  int count, size, larger;

  explicit Tiles(int rows) : count((rows + Largest - 1) / Largest), size(rows / count), larger(rows % count) {}

  // Calls body.operator()<size>(first_row) for each tile.
  template <class Body>
  KT_INLINE void for_each(Body body) const {
    for (int tile = 0, first = 0; tile < count; tile++) {
      const int rows = size + (tile < larger);
      KT_UNROLL(I, Largest, {
        if (rows == I + 1) body.template operator()<I + 1>(first);
      });
      first += rows;
    }
  }
};

// Runs a fixed distance ahead of the weights being read, and crosses over to `Matmul::next` at their end.
// One core's hardware prefetcher alone does not reach its share of the memory bandwidth, and it restarts at each jump.
template <class S>
class Prefetcher {
 public:
  Prefetcher() = default;

  // For one of `parts` equal runs of the panels, which share the distance. The next panels are taken to be cut alike.
  Prefetcher(const Matmul& matmul, size_t panel_bytes, size_t distance, int part = 0, int parts = 1) {
    const size_t bytes = matmul.panel_count / parts * panel_bytes;
    const uintptr_t begin = address(matmul.panels) + part * bytes;
    at_ = begin + distance / parts;
    end_ = begin + bytes;
    jump_ = matmul.next ? address(matmul.next) + part * bytes - end_ : 0;
    if (matmul.just_packed && matmul.next)
      at_ = address(matmul.next) + part * bytes / 2, end_ = UINTPTR_MAX, pace_ /= 2;
    cross();
  }

  template <size_t Bytes>
  KT_INLINE void advance() {
    KT_UNROLL(I, (Bytes + 63) / 64, { fetch(at_ + pace_ * I); });
    at_ += Bytes % 64 ? Bytes * pace_ / 64 : Bytes / 64 * pace_;
    cross();
  }

  // By at most a line.
  KT_INLINE void creep(size_t bytes) {
    fetch(at_);
    at_ += bytes * pace_ / 64;
    cross();
  }

  // Plans to advance by `bytes` over `shares` calls of advance_share().
  void spread(size_t bytes, int shares) {
    owed_ = bytes * pace_ / 64;
    share_ = (owed_ / shares / 64 + 1) * 64;
  }

  KT_INLINE void advance_share() {
    const size_t bytes = S::min(owed_, share_);
    for (size_t i = 0; i < bytes; i += 64) fetch(at_ + i);
    owed_ -= bytes;
    at_ += bytes;
    cross();
  }

 private:
  // Addresses are integers here because they run past the end of the weights, which a prefetch may do.
  static uintptr_t address(const std::byte* pointer) { return reinterpret_cast<uintptr_t>(pointer); }
  static KT_INLINE void fetch(uintptr_t at) { __builtin_prefetch(reinterpret_cast<const void*>(at)); }

  KT_INLINE void cross() {
    if (at_ >= end_) [[unlikely]] {
      at_ += jump_;
      end_ = UINTPTR_MAX;
    }
  }

  uintptr_t at_, end_, jump_;
  size_t pace_ = 64;  // bytes fetched for each line that is read
  size_t owed_ = 0, share_ = 0;
};

// `several` takes a multiple of Runs panels, and multiplies that many equal runs of them side by side.
template <class S, int Runs>
KT_INLINE void in_runs(Matmul matmul, size_t panel_bytes, void (*one)(const Matmul&), void (*several)(const Matmul&)) {
  if (const int odd = matmul.panel_count % Runs) {
    Matmul first = matmul;
    first.panel_count = odd;
    matmul.panels += odd * panel_bytes, matmul.out += odd * kPanelRows, matmul.panel_count -= odd;
    if (matmul.panel_count && !matmul.just_packed) first.next = matmul.panels;
    one(first);
  }
  if (matmul.panel_count) several(matmul);
}

}  // namespace kt
