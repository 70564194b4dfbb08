// Quantizes to Q4_K. Each group of 32 weights gets a grid of 16 values, fitted by alternating least squares.
#include "formats/q4_k.h"

#include <algorithm>
#include <cmath>

namespace kt {
namespace {

constexpr int kGroups = 8, kGroupSize = 32, kTopCode = 15, kTopScale = 63;

// The groups lie side by side, so that every loop over them vectorises without reordering a sum.
struct Groups {
  float weight[kGroupSize][kGroups];
};

// weight = step * code - depth, for each group.
struct Grids {
  float step[kGroups], depth[kGroups];
};

struct Fit {
  float error[kGroups];
  Grids refined;  // the best grids for the codes just chosen
};

float clamp_positive(float value, float top) {
  value = value > 0 ? value : 0;
  return value < top ? value : top;
}

int nearest(float value, float top) { return static_cast<int>(clamp_positive(value + 0.5f, top)); }

float inverse(float value) { return value > 1e-30f ? 1 / value : 0; }

Fit fit(const Groups& groups, const Grids& grids) {
  float per_step[kGroups], error[kGroups] = {};
  float codes[kGroups] = {}, squares[kGroups] = {}, weights[kGroups] = {}, products[kGroups] = {};
  for (int g = 0; g < kGroups; g++) per_step[g] = inverse(grids.step[g]);
  for (const auto& weight : groups.weight) {
#pragma GCC unroll 1
    for (int g = 0; g < kGroups; g++) {
      const float code = static_cast<float>(nearest((weight[g] + grids.depth[g]) * per_step[g], kTopCode));
      const float miss = code * grids.step[g] - grids.depth[g] - weight[g];
      error[g] += miss * miss;
      codes[g] += code;
      squares[g] += code * code;
      weights[g] += weight[g];
      products[g] += code * weight[g];
    }
  }
  Fit result{{}, grids};
  for (int g = 0; g < kGroups; g++) {
    result.error[g] = error[g];
    const float spread = kGroupSize * squares[g] - codes[g] * codes[g];
    if (spread <= 0) continue;
    const float step = (kGroupSize * products[g] - codes[g] * weights[g]) / spread;
    const float depth = (step * codes[g] - weights[g]) / kGroupSize;
    // The format has no negative depth: such a grid starts at zero.
    result.refined.step[g] = depth >= 0 ? step : products[g] / squares[g];
    result.refined.depth[g] = std::max(depth, 0.0f);
  }
  return result;
}

// Keeps, for each group, the best of the grids that it is shown.
struct Best {
  Grids grids{};
  float error[kGroups] = {INFINITY, INFINITY, INFINITY, INFINITY, INFINITY, INFINITY, INFINITY, INFINITY};

  void consider(const Groups& groups, const Grids& candidate) {
    const Fit result = fit(groups, candidate);
    for (int g = 0; g < kGroups; g++) {
      if (result.error[g] >= error[g]) continue;
      error[g] = result.error[g];
      grids.step[g] = candidate.step[g];
      grids.depth[g] = candidate.depth[g];
    }
  }
};

Grids search(const Groups& groups) {
  float low[kGroups] = {}, high[kGroups];
  std::copy_n(groups.weight[0], kGroups, high);
  for (const auto& weight : groups.weight) {
    for (int g = 0; g < kGroups; g++) low[g] = std::min(low[g], weight[g]), high[g] = std::max(high[g], weight[g]);
  }
  // Least squares finds only the nearest minimum, so start with each end of the grid on, and just inside, the range.
  constexpr float kInsets[][2] = {{0, 0}, {0.4f, 0}, {0, 0.4f}, {0.4f, 0.4f}, {-0.3f, 0.2f}, {0.2f, -0.3f}};
  Best best;
  for (const auto& [below, above] : kInsets) {
    Grids start;
    for (int g = 0; g < kGroups; g++) {
      start.step[g] = (high[g] - low[g]) / (kTopCode + below + above);
      start.depth[g] = std::max(-low[g] - below * start.step[g], 0.0f);
    }
    best.consider(groups, fit(groups, start).refined);
  }
  return fit(groups, best.grids).refined;
}

}  // namespace

void Q4_K::quantize(const float* weights, Stored& stored) {
  stored = {};
  Groups groups;
  for (int g = 0; g < kGroups; g++) {
    for (int i = 0; i < kGroupSize; i++) groups.weight[i][g] = weights[g * kGroupSize + i];
  }
  if (!std::all_of(weights, weights + Block::kColumns, [](float weight) { return std::isfinite(weight); })) {
    stored.header.d = to_half(NAN);  // a damaged weight must not turn into a plausible one
    return;
  }

  const Grids ideal = search(groups);
  stored.header.d = to_half(*std::max_element(ideal.step, ideal.step + kGroups) / kTopScale);
  stored.header.dmin = to_half(*std::max_element(ideal.depth, ideal.depth + kGroups) / kTopScale);
  const float d = to_float(stored.header.d), dmin = to_float(stored.header.dmin);

  // Steps and depths are 6-bit multiples of those two. Rounding each to nearest is not always the best pair.
  Best best;
  for (const float step_up : {-0.5f, 0.5f}) {
    for (const float depth_up : {-0.5f, 0.5f}) {
      Grids rounded;
      for (int g = 0; g < kGroups; g++) {
        rounded.step[g] = d * static_cast<float>(nearest(ideal.step[g] * inverse(d) + step_up, kTopScale));
        rounded.depth[g] = dmin * static_cast<float>(nearest(ideal.depth[g] * inverse(dmin) + depth_up, kTopScale));
      }
      best.consider(groups, rounded);
    }
  }

  int scales[kGroups], mins[kGroups];
  for (int g = 0; g < kGroups; g++) {
    scales[g] = nearest(best.grids.step[g] * inverse(d), kTopScale);
    mins[g] = nearest(best.grids.depth[g] * inverse(dmin), kTopScale);
    const float per_step = inverse(best.grids.step[g]), depth = best.grids.depth[g];
    for (int i = 0; i < kGroupSize; i++) {
      const int code = nearest((weights[g * kGroupSize + i] + depth) * per_step, kTopCode);
      stored.nibbles[g / 2][i] |= static_cast<uint8_t>(code << g % 2 * 4);
    }
  }
  stored.header.set(scales, mins);
}

}  // namespace kt
