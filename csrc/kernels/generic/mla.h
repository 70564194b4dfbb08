// Absorbed MLA: the attention of 16 heads of one token to one segment of the latent KV cache.
// A lane is a head while scoring and a column while summing, so one layout serves as both keys and values.
#pragma once

#include "kernels/generic/tiles.h"
#include "kernels/generic/vectors.h"

namespace kt {

template <class S>
class MlaKernels {
  using Floats = typename S::Floats;
  using Scores = float[kSegmentTokens][kMlaHeads];

  static KT_INLINE const Half* halves_at(const MlaSegment& segment, int page, int strip, size_t token) {
    return segment.pages[page] + (strip * kPageTokens + token) * kValueStrip;
  }
  static KT_INLINE const Int8Block& block_at(const MlaSegment& segment, int page, int strip) {
    return reinterpret_cast<const Int8Block*>(segment.pages[page])[strip];
  }

  // 16 columns of one token of a page.
  template <bool Int8>
  static KT_INLINE Floats load(const MlaSegment& segment, int page, int strip, size_t token, int lane) {
    if constexpr (!Int8) return S::load(halves_at(segment, page, strip, token) + lane);
    const Int8Block& block = block_at(segment, page, strip);
    return load_codes<S>(block.codes[token] + lane, S::splat(block.scales[token]));
  }

  template <bool Int8>
  static KT_INLINE void prefetch(const MlaSegment& segment, int page, int strip, size_t token) {
    if constexpr (!Int8) return __builtin_prefetch(halves_at(segment, page, strip, token));
    __builtin_prefetch(block_at(segment, page, strip).codes[token]);
  }

  template <int T, bool Int8>
  [[gnu::noinline]] static void score(const MlaSegment& segment, int first_token, Scores& scores) {
    Floats sums[T];
    KT_UNROLL(t, T, { sums[t] = S::splat(0); });
    for (int strip = 0; strip < segment.key_strips; strip++) {
      const int stored = segment.first_key_strip + strip;
      alignas(64) float keys[T][kValueStrip];
      KT_UNROLL(t, T, {
        const unsigned token = first_token + t, later = S::min(first_token + T + t, segment.tokens - 1);
        prefetch<Int8>(segment, later / kPageTokens, stored, later % kPageTokens);
        for (int lane = 0; lane < kValueStrip; lane += 16) {
          S::store(keys[t] + lane, load<Int8>(segment, token / kPageTokens, stored, token % kPageTokens, lane));
        }
      });
      const float* queries = segment.queries + strip * kValueStrip * kMlaHeads;
#pragma GCC unroll 2
      for (size_t column = 0; column < kValueStrip; column++) {
        const Floats heads = S::load(queries + column * kMlaHeads);
        KT_UNROLL(t, T, { sums[t] = S::fma(heads, S::splat(keys[t][column]), sums[t]); });
      }
    }
    KT_UNROLL(t, T, { S::store(scores[first_token + t], sums[t]); });
  }

  template <int R, bool Int8>
  [[gnu::noinline]] static void sum(const MlaSegment& segment, const Scores& weights, int first_head, int column,
                                    size_t partial_dim) {
    Floats sums[R];
    KT_UNROLL(r, R, { sums[r] = S::splat(0); });
    for (int first = 0; first < segment.tokens; first += kPageTokens) {
      for (size_t token = 0; token < size_t(S::min(kPageTokens, segment.tokens - first)); token++) {
        const Floats value =
            load<Int8>(segment, first / kPageTokens, column / kValueStrip, token, column % kValueStrip);
        KT_UNROLL(r, R, { sums[r] = S::fma(S::splat(weights[first + token][first_head + r]), value, sums[r]); });
      }
    }
    KT_UNROLL(r, R, { S::store(segment.partials + (first_head + r) * partial_dim + column, sums[r]); });
  }

 public:
  static void attend(const MlaSegment& segment) {
    alignas(64) Scores scores;
    Tiles<S, S::kFloatTile>(segment.tokens).for_each([&]<int T>(int token) KT_INLINED {
      (segment.kv_dtype == KvDtype::kInt8 ? score<T, true> : score<T, false>)(segment, token, scores);
    });

    Floats largest = S::splat(-kInfinity), total = S::splat(0);
    for (int token = 0; token < segment.tokens; token++) largest = S::max(largest, S::load(scores[token]));
    for (int token = 0; token < segment.tokens; token++) {
      const Floats weights = exp_of_negative<S>(S::load(scores[token]) - largest);
      S::store(scores[token], weights);
      total = total + weights;
    }

    const int value_dim = segment.value_strips * kValueStrip;
    const size_t partial_dim = value_dim + kPartialTail;
    float tails[2][kMlaHeads];
    S::store(tails[0], largest), S::store(tails[1], total);
    for (int head = 0; head < kMlaHeads; head++) {
      for (int i = 0; i < 2; i++) segment.partials[head * partial_dim + value_dim + i] = tails[i][head];
    }
    const Tiles<S, S::kFloatTile> heads(kMlaHeads);
    for (int column = 0; column < value_dim; column += 16) {
      heads.for_each([&]<int R>(int head) KT_INLINED {
        (segment.kv_dtype == KvDtype::kInt8 ? sum<R, true> : sum<R, false>)(segment, scores, head, column, partial_dim);
      });
    }
  }
};

}  // namespace kt
