// Finds the op in which a sequence first had a NaN or an infinity.
#pragma once

#include "ops/op.h"

namespace kt {

// No op hides such a value, so only the last result of a block is read, unless that has one.
class Watch {
 public:
  static constexpr int kSound = -1;

  struct Result {
    int op;
    Slot slot;
  };

  // The results of a block's ops, in order. All of them must still be in their slots.
  explicit Watch(std::vector<Result> results) : results_(std::move(results)) {}

  // Notes the op in origins[sequence], for each sequence that was sound until this block.
  void check(const Context& context, std::span<int> origins) const;

 private:
  std::vector<Result> results_;
};

}  // namespace kt
