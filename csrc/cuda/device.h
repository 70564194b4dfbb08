// What the CUDA extension can do, with none of CUDA's types. Nothing here allocates or waits, so all of it can be
// captured in a graph. A failure of the runtime throws std::runtime_error, and a bad size std::invalid_argument.
#pragma once

#include <cstddef>
#include <cstdint>
#include <stdexcept>
#include <string_view>
#include <vector>

#include "formats/half.h"

namespace kt::cuda {

inline void expect(bool condition, const char* message) {
  if (!condition) throw std::invalid_argument(message);
}

struct Queue {
  int device;
  uintptr_t stream;
};

int runtime_version();  // 1000 * major + 10 * minor. It needs no driver

// Calls function(argument) on a thread of the driver's, after the queue's earlier work and before its later work.
void call_in_order(Queue queue, void (*function)(void*), void* argument);

// Equal matrices, in the panels that the CPU's kernels read.
struct Panels {
  const std::byte* data;
  int matrices, per_matrix, columns;
  size_t panel_bytes;
  const uint32_t* book;  // for a format that has one
  size_t book_entries;
};

// y[token, job] = matrix @ x[token, job / (jobs / inputs)], where a row of x is padded with zeros to whole slices.
struct Product {
  Panels panels;
  const int32_t* choices;  // each job's matrix, or null for its own number. A missing matrix gives zeros
  const float* x;
  float* y;
  int tokens, inputs, jobs, rows;
};

enum class Element { kFloat, kHalf, kBFloat };

// Every row of every panel, padded with zeros to whole slices.
struct Dequantization {
  Panels panels;
  void* out;
  Element element;
};

void multiply(Queue queue, std::string_view format, const Product& product);
void dequantize(Queue queue, std::string_view format, const Dequantization& work);

// One token of each sequence attends to its pages. A head's value is `value_width` columns of its cached row: the
// first, if the row is a latent, and otherwise those after the key.
struct Attention {
  static constexpr int kPageTokens = 32, kPartialTail = 2;
  static constexpr int kColumnStep = 8, kWidestHead = 256, kWidestLatent = 576;

  const float* queries;  // [sequences, heads, key_width], turned and scaled
  const Half* cache;     // [page_count, kPageTokens, kv_heads, row_width]
  const int32_t *positions, *pages, *page_offsets;
  const float* sinks;  // or null
  float* partials;     // [sequences, heads, splits, value_width + kPartialTail]
  float* out;          // [sequences, heads, value_width]
  int sequences, heads, kv_heads, key_width, value_width, row_width, splits;
  int window;  // zero for none
};

void attend(Queue queue, const Attention& attention);

}  // namespace kt::cuda
