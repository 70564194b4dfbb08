// Two helpers of every product: cutting rows into register tiles, and prefetching weights.
// Both take the instruction set S, so that no copy compiled for one set can be linked into another.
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

// Runs a fixed distance ahead of the weights being read, and crosses over to `Product::next` at their end.
// One core's hardware prefetcher alone does not reach its share of the memory bandwidth, and it restarts at each jump.
template <class S>
class Prefetcher {
 public:
  Prefetcher(const Product& product, size_t panel_bytes, size_t distance)
      : at_(address(product.panels) + distance),
        end_(address(product.panels) + product.panel_count * panel_bytes),
        jump_(product.next ? address(product.next) - end_ : 0) {
    cross();
  }

  template <size_t Bytes>
  KT_INLINE void advance() {
    KT_UNROLL(I, (Bytes + 63) / 64, { fetch(at_ + 64 * I); });
    at_ += Bytes;
    cross();
  }

  // Plans to advance by `bytes` over `shares` calls of advance_share().
  void spread(size_t bytes, int shares) {
    owed_ = bytes;
    share_ = (bytes / shares / 64 + 1) * 64;
  }

  KT_INLINE void advance_share() {
    const size_t bytes = S::smaller(owed_, share_);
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
  size_t owed_ = 0, share_ = 0;
};

}  // namespace kt
