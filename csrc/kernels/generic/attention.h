// GQA: the attention of some query rows to one segment of one KV head's pages.
// A lane is a key while scoring and a value column while summing, so neither needs a horizontal sum.
#pragma once

#include "kernels/generic/tiles.h"
#include "kernels/generic/vectors.h"

namespace kt {

template <class S>
class AttentionKernels {
  using Floats = typename S::Floats;
  static constexpr int kWidth = 32;  // of both kinds of matrix in a page
  static_assert(kPageTokens == kWidth && kValueStrip == kWidth);

  // sums += left[R][depth] * right[depth][16 * N], prefetching as much of `upcoming` as it reads.
  template <int R, int N, class Right>
  static KT_INLINE void multiply_add(Floats (&sums)[R][N], const float* left, size_t left_stride, int depth,
                                     const void* upcoming, size_t row_bytes, Right right) {
    for (size_t k = 0; k < size_t(depth); k++) {
      __builtin_prefetch(static_cast<const char*>(upcoming) + k * row_bytes);
      Floats row[N];
      KT_UNROLL(n, N, { row[n] = right(k, 16 * n); });
      KT_UNROLL(r, R, {
        const auto factor = S::splat(left[r * left_stride + k]);
        KT_UNROLL(n, N, { sums[r][n] = S::fma(factor, row[n], sums[r][n]); });
      });
    }
  }

  // One for each KvDtype. Each multiplies by a page's keys or by a strip of its values, from a lane on.
  struct F16Pages {
    static KT_INLINE const Half* matrix(const Segment& segment, int strip, int page) {
      return segment.pages[page] + (strip < 0 ? 0 : (segment.head_dim + strip * kPageTokens) * kWidth);
    }
    template <bool Keys>
    static KT_INLINE void add(auto& sums, const float* left, size_t stride, int depth, const Half* right, int lane,
                              const Half* upcoming) {
      multiply_add(sums, left, stride, depth, upcoming, kWidth * sizeof(Half),
                   [&](size_t k, int more) KT_INLINED { return S::load(right + lane + k * kWidth + more); });
    }
  };

  struct Int8Pages {
    static KT_INLINE const Int8Block* matrix(const Segment& segment, int strip, int page) {
      return reinterpret_cast<const Int8Block*>(segment.pages[page]) + (strip < 0 ? 0 : segment.value_strips + strip);
    }
    template <bool Keys>
    static KT_INLINE void add(auto& sums, const float* left, size_t stride, int depth, const Int8Block* right, int lane,
                              const Int8Block* upcoming) {
      for (; depth > 0; depth -= kWidth, left += kWidth, right++, upcoming++) {
        multiply_add(sums, left, stride, S::min(depth, kWidth), upcoming, sizeof(Int8Block) / kWidth,
                     [&](size_t k, int more) KT_INLINED {
                       const Floats scales = Keys ? S::load(right->scales + lane + more) : S::splat(right->scales[k]);
                       return load_codes<S>(right->codes[k] + lane + more, scales);
                     });
      }
    }
  };

  // Starts R x N sums at zero, lets `body` add to them, and stores them.
  template <int R, int N, class Body>
  static KT_INLINE void accumulate(float* out, size_t stride, Body body) {
    Floats sums[R][N];
    KT_UNROLL(I, R * N, { sums[I / N][I % N] = S::splat(0); });
    body(sums);
    KT_UNROLL(I, R * N, { S::store(out + I / N * stride + I % N * 16, sums[I / N][I % N]); });
  }

  // Turns the scores that a row sees into unnormalised weights, and the rest up to `tokens` into zeros.
  static void softmax(float* scores, Visible visible, int tokens, float* tail) {
    const int padded = (tokens + 15) / 16 * 16;
    for (int i = 0; i < visible.begin; i++) scores[i] = -kInfinity;
    for (int i = visible.end; i < padded; i++) scores[i] = -kInfinity;
    Floats largest = S::load(scores), sum = S::splat(0);
    for (int i = 16; i < padded; i += 16) largest = S::max(largest, S::load(scores + i));
    tail[0] = S::reduce_max(largest);
    largest = S::splat(tail[0]);
    for (int i = 0; i < padded; i += 16) {
      const Floats weights = exp_of_negative<S>(S::load(scores + i) - largest);
      S::store(scores + i, weights);
      sum = sum + weights;
    }
    tail[1] = S::sum(sum);
  }

  template <int R, class Page>
  [[gnu::noinline]] static void tile(const Segment& segment, int first_row) {
    constexpr int N = 2 * R <= S::kFloatTile * S::kPanelTile ? 2 : 1;
    const int head_dim = segment.head_dim, value_dim = segment.value_strips * kValueStrip;
    const int tokens = segment.visible[first_row + R - 1].end, pages = (tokens + kPageTokens - 1) / kPageTokens;
    const int first_page = segment.visible[first_row].begin / kPageTokens;
    const size_t partial_dim = value_dim + kPartialTail;
    const float* queries = segment.queries + size_t(first_row) * head_dim;
    float* partials = segment.partials + first_row * partial_dim;
    // The segment's matrices in the order that they are read: every page's keys, then every page's first strip...
    const auto matrix = [&](int strip, int page) KT_INLINED {
      if (page == pages) page = first_page, strip = S::min(strip + 1, segment.value_strips - 1);
      return Page::matrix(segment, strip, page);
    };

    alignas(64) float scores[R][kSegmentTokens];
    const bool only_scores = segment.only_page >= 0, only_sums = segment.only_strip >= 0;
    float* found = segment.scores ? segment.scores + first_row * kSegmentTokens : scores[0];
    for (int page = first_page; page < pages && !only_sums; page++) {
      if (only_scores && page != segment.only_page) continue;
      for (int lane = 0; lane < kWidth && page * kPageTokens + lane < tokens; lane += 16 * N) {
        accumulate<R, N>(found + page * kPageTokens + lane, kSegmentTokens, [&](auto& sums) KT_INLINED {
          Page::template add<true>(sums, queries, head_dim, head_dim, matrix(-1, page), lane, matrix(-1, page + 1));
        });
      }
    }
    if (only_scores) return;
    if (only_sums) std::memcpy(scores, found, sizeof scores);
    const int begin = only_sums ? segment.only_strip * kWidth : 0, end = only_sums ? begin + kWidth : value_dim;
    for (int r = 0; r < R; r++) {
      float unused[2];
      softmax(scores[r], segment.visible[first_row + r], tokens,
              begin ? unused : partials + r * partial_dim + value_dim);
    }
    for (int column = begin; column < end; column += 16 * N) {
      const int strip = column / kWidth;
      accumulate<R, N>(partials + column, partial_dim, [&](auto& sums) KT_INLINED {
        for (int page = first_page; page < pages; page++) {
          Page::template add<false>(sums, scores[0] + page * kPageTokens, kSegmentTokens,
                                    S::min(kPageTokens, tokens - page * kPageTokens), matrix(strip, page),
                                    column % kWidth, matrix(strip, page + 1));
        }
      });
    }
  }

 public:
  static void attend(const Segment& segment) {
    Tiles<S, S::kAttentionTile>(segment.rows).for_each([&]<int R>(int row) KT_INLINED {
      (segment.kv_dtype == KvDtype::kInt8 ? tile<R, Int8Pages> : tile<R, F16Pages>)(segment, row);
    });
  }

  static void merge(float* earlier, const float* later, int value_dim) {
    float* tail = earlier + value_dim;
    const float* later_tail = later + value_dim;
    const float largest = tail[0] > later_tail[0] ? tail[0] : later_tail[0];
    const Floats keep = exp_of_negative<S>(S::splat(tail[0] - largest));
    const Floats take = exp_of_negative<S>(S::splat(later_tail[0] - largest));
    for (int i = 0; i < value_dim; i += 16) {
      S::store(earlier + i, S::fma(S::load(earlier + i), keep, S::load(later + i) * take));
    }
    tail[1] = tail[1] * S::reduce_max(keep) + later_tail[1] * S::reduce_max(take);
    tail[0] = largest;
  }
};

}  // namespace kt
