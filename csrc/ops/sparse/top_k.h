// The highest of many scores, in time that is proportional to their number.
#pragma once

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>
#include <span>

namespace kt {

// Calls take(index) for the `count` highest, in ascending order of index. Ties go to the lower index, and minus
// infinity is never taken. No score may be NaN. `scratch` has room for all of them.
template <class Take>
void take_highest(std::span<const float> scores, int count, float* scratch, Take take) {
  float lowest = -INFINITY;
  int ties = 0;
  if (count < std::ssize(scores)) {
    // A histogram of the leading bits leaves only one bucket to search.
    constexpr int kBits = 11;
    const auto bucket_of = [](float score) {
      const auto bits = std::bit_cast<uint32_t>(score + 0.0f);
      return (bits ^ (static_cast<uint32_t>(static_cast<int32_t>(bits) >> 31) | 1u << 31)) >> (32 - kBits);
    };
    int sizes[1 << kBits] = {};
    for (const float score : scores) sizes[bucket_of(score)]++;
    uint32_t bucket = std::size(sizes) - 1;
    for (; sizes[bucket] < count; bucket--) count -= sizes[bucket];
    float* end =
        std::copy_if(scores.begin(), scores.end(), scratch, [&](float score) { return bucket_of(score) == bucket; });
    std::nth_element(scratch, scratch + count - 1, end, std::greater{});
    lowest = scratch[count - 1];
    ties = lowest == -INFINITY ? 0 : static_cast<int>(std::count(scratch, scratch + count, lowest));
  }
  for (int index = 0; index < std::ssize(scores); index++) {
    if (scores[index] > lowest || (scores[index] == lowest && ties-- > 0)) take(index);
  }
}

}  // namespace kt
