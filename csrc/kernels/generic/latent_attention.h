// Attention of 16 heads of one token to one segment of the compressed cache.
// A lane is a head while scoring and a column while summing, so one layout serves as both keys and values.
#pragma once

#include "kernels/generic/tiles.h"
#include "kernels/generic/vectors.h"

namespace kt {

template <class S>
class LatentKernels {
  using Floats = typename S::Floats;
  using Scores = float[kSegmentTokens][kLatentHeads];
  static constexpr int kStripHalves = kPageTokens * kValueStrip;

  static KT_INLINE const Half* first_strip(const LatentSegment& segment, int token) {
    return segment.pages[token / kPageTokens] + token % kPageTokens * kValueStrip;
  }

  template <int T>
  [[gnu::noinline]] static void score(const LatentSegment& segment, int first_token, Scores& scores) {
    Floats sums[T];
    KT_UNROLL(t, T, { sums[t] = S::splat(0); });
    for (int strip = 0; strip < segment.key_strips; strip++) {
      alignas(64) float keys[T][kValueStrip];
      KT_UNROLL(t, T, {
        const Half* key = first_strip(segment, first_token + t) + strip * kStripHalves;
        __builtin_prefetch(first_strip(segment, S::smaller(first_token + T + t, segment.tokens - 1)) +
                           strip * kStripHalves);
        S::store(keys[t], S::load(key)), S::store(keys[t] + 16, S::load(key + 16));
      });
      const float* queries = segment.queries + strip * kValueStrip * kLatentHeads;
#pragma GCC unroll 2
      for (size_t column = 0; column < kValueStrip; column++) {
        const Floats heads = S::load(queries + column * kLatentHeads);
        KT_UNROLL(t, T, { sums[t] = S::fma(heads, S::splat(keys[t][column]), sums[t]); });
      }
    }
    KT_UNROLL(t, T, { S::store(scores[first_token + t], sums[t]); });
  }

  template <int R>
  [[gnu::noinline]] static void sum(const LatentSegment& segment, const Scores& weights, int first_head, int column,
                                    size_t partial_width) {
    Floats sums[R];
    KT_UNROLL(r, R, { sums[r] = S::splat(0); });
    for (int first = 0; first < segment.tokens; first += kPageTokens) {
      const Half* values = first_strip(segment, first) + column / kValueStrip * kStripHalves + column % kValueStrip;
      for (size_t token = 0; token < size_t(S::smaller(kPageTokens, segment.tokens - first)); token++) {
        const Floats value = S::load(values + token * kValueStrip);
        KT_UNROLL(r, R, { sums[r] = S::fma(S::splat(weights[first + token][first_head + r]), value, sums[r]); });
      }
    }
    KT_UNROLL(r, R, { S::store(segment.partials + (first_head + r) * partial_width + column, sums[r]); });
  }

 public:
  static void attend(const LatentSegment& segment) {
    alignas(64) Scores scores;
    Tiles<S, S::kFloatTile>(segment.tokens).for_each([&]<int T>(int token) KT_INLINED {
      score<T>(segment, token, scores);
    });

    Floats largest = S::splat(-kInfinity), total = S::splat(0);
    for (int token = 0; token < segment.tokens; token++) largest = S::larger(largest, S::load(scores[token]));
    for (int token = 0; token < segment.tokens; token++) {
      const Floats weights = exp_of_negative<S>(S::load(scores[token]) - largest);
      S::store(scores[token], weights);
      total = total + weights;
    }

    const int value_width = segment.value_strips * kValueStrip;
    const size_t partial_width = value_width + kPartialTail;
    float tails[2][kLatentHeads];
    S::store(tails[0], largest), S::store(tails[1], total);
    for (int head = 0; head < kLatentHeads; head++) {
      for (int i = 0; i < 2; i++) segment.partials[head * partial_width + value_width + i] = tails[i][head];
    }
    const Tiles<S, S::kFloatTile> heads(kLatentHeads);
    for (int column = 0; column < value_width; column += 16) {
      heads.for_each([&]<int R>(int head) KT_INLINED { sum<R>(segment, scores, head, column, partial_width); });
    }
  }
};

}  // namespace kt
