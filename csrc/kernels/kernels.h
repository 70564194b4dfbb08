// The table of kernels that each instruction set fills in. Kernels neither allocate nor start threads.
// Every kernel gives a token the same bits whichever tokens are computed beside it.
#pragma once

#include <cstddef>

#include "formats/all.h"

namespace kt {

// out[token][16 * panel + lane] = that row of the weights times that token's input.
struct Product {
  const std::byte* panels;
  int panel_count, columns;
  const std::byte* const* inputs;  // one prepared row for each token
  int tokens;
  float* out;
  size_t out_stride;
  const std::byte* next;  // the panels that the caller will want afterwards, to prefetch
};

struct ProductKernel {
  size_t (*input_bytes)(int columns);
  // Converts one row of activations to what `multiply` reads.
  void (*prepare)(const float* row, int columns, std::byte* input);
  void (*multiply)(const Product& product);
};

inline constexpr int kPageTokens = 32;
inline constexpr int kValueStrip = 32;
inline constexpr int kSegmentPages = 8;  // the keys under one softmax maximum, and the unit that threads share
inline constexpr int kSegmentTokens = kSegmentPages * kPageTokens;

// One head's share of a page is keys[head_width][kPageTokens], then values[strips][kPageTokens][kValueStrip].
struct Segment {
  const Half* pages[kSegmentPages];
  int head_width, value_strips;
  const float* queries;  // [rows][head_width], already scaled
  const int* visible;    // for each row, how many of the segment's tokens it sees: at least one, never decreasing
  int rows;
  float* partials;  // [rows][partial_width]
};

// A partial result is the unnormalised sum of values, then the softmax's maximum and its sum, padded to a cache line.
inline constexpr int kPartialTail = 16;

struct Kernels {
  ProductKernel products[AllFormats::kCount];
  void (*attend)(const Segment& segment);
  // Folds the partial result of later tokens into that of earlier ones.
  void (*merge)(float* earlier, const float* later, int value_width);
  void (*to_halves)(const float* x, int count, Half* out);
  void (*rms_norm)(const float* x, const float* weight, float epsilon, int count, float* out);
  void (*swiglu)(const float* gate, const float* up, int count, float* out);
  // out = scale * x + base, where base may be null, or out itself.
  void (*scale_add)(const float* x, float scale, const float* base, int count, float* out);
  // out = exp(scale * (x - largest)), for scale > 0. Returns their sum.
  float (*exponentiate)(const float* x, float largest, float scale, int count, float* out);
  // The largest value, or NaN if any is not finite.
  float (*largest_finite)(const float* x, int count);
};

}  // namespace kt
