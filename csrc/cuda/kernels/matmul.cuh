// What the two matmul kernels share: which matrix and rows a block has, and what becomes of its sums.
#pragma once

#include "cuda/kernels/lane.cuh"

namespace kt::cuda {

inline constexpr int kMaxParts = 4;

// A stack of matrices of one shape, in the panel layout that the CPU's kernels read too, and where its results go.
struct Part {
  const std::byte* panels;
  const float* bias;  // or null
  void* y;
  int format, rows, panel_bytes, y_stride;
};

enum MatmulMode {
  kDense,   // y = scale * (weights @ x + bias) + residual, for each part. Job j has matrix j, as for MLA's heads
  kGateUp,  // of experts: the first part's y = activation(the first part, the second)
  kDown,    // of experts: y = the choice's weight * (weights @ x + bias)
};

// blockIdx.y is a job, which multiplies one matrix by some items. A dense job's items are the tokens. An expert's are
// choices, of which each token has top_k: either one, whose matrix is in `places`, or a run of the sorted `order`.
struct Matmul {
  Part parts[kMaxParts];  // those that are unused have no rows
  const void* x;          // rows that are padded with zeros to whole slices
  const float* x_scales;  // of each row, if x is float16
  const float* residual;  // or null
  const int* adapters;    // if given, only the tokens whose adapter is `adapter` are written
  const float* routing;
  const int *places, *order, *offsets;
  float* partials;  // with `arrivals`, for a matmul whose columns are split among blocks
  unsigned* arrivals;
  int mode, tokens, columns, x_stride, x_job_stride, adapter, top_k, matrices, splits, half_output;
  float scale;
  Activation activation;
};

struct Job {
  int matrix, first, end;
};

KT_DEVICE Job job_of(const Matmul& a) {
  const int job = blockIdx.y;
  if (a.mode == kDense) return {job, 0, a.tokens};
  if (a.order) return {job, a.offsets[job], a.offsets[job + 1]};
  const int place = a.places[job];
  return {place, job, job + (place >= 0 && place < a.matrices)};
}

KT_DEVICE int choice_of(const Matmul& a, int item) { return a.order ? a.order[item] : item; }

KT_DEVICE int x_row_of(const Matmul& a, int item) { return a.mode == kGateUp ? choice_of(a, item) / a.top_k : item; }

KT_DEVICE bool is_written(const Matmul& a, int item) { return !a.adapters || a.adapters[item] == a.adapter; }

KT_DEVICE int panels_of(const Part& part) { return divide_up(part.rows, kPanelRows); }

KT_DEVICE const std::byte* panel_of(const Part& part, int matrix, int panel) {
  return part.panels + (size_t(matrix) * panels_of(part) + panel) * part.panel_bytes;
}

struct Tile {
  int part, first_row;
};

// blockIdx.x counts tiles of `rows` through all the parts.
KT_DEVICE Tile tile_of(const Matmul& a, int rows) {
  int part = 0, tile = blockIdx.x;
#pragma unroll 1
  for (; tile >= divide_up(a.parts[part].rows, rows); part++) tile -= divide_up(a.parts[part].rows, rows);
  return {part, tile * rows};
}

// `up` is the second part's sum, in kGateUp.
KT_DEVICE void store(const Matmul& a, const Part& part, int item, int row, float sum, float up) {
  if (row >= part.rows || !is_written(a, item)) return;
  if (a.mode == kDense) {
    const size_t at = size_t(item) * part.y_stride + size_t(blockIdx.y) * part.rows + row;
    const float y = a.scale * (sum + (part.bias ? part.bias[row] : 0)) + (a.residual ? a.residual[at] : 0);
    if (a.half_output) {
      static_cast<__half*>(part.y)[at] = __float2half_rn(y);
    } else {
      static_cast<float*>(part.y)[at] = y;
    }
    return;
  }
  const int choice = choice_of(a, item), token = choice / a.top_k;
  const float* routing = a.routing + size_t(token) * a.top_k + choice;
  const auto bias = [&](const Part& own) { return own.bias ? own.bias[int(routing[0]) * own.rows + row] : 0; };
  float* y = static_cast<float*>(part.y) + row;
  sum += bias(part);
  if (a.mode == kGateUp) {
    y[size_t(item) * part.y_stride] = a.activation(sum, up + bias(a.parts[1]));
  } else if (a.order) {  // a row for each choice would take top_k times the memory
    atomicAdd(y + size_t(token) * part.y_stride, routing[a.top_k] * sum);
  } else {
    y[size_t(item) * part.y_stride] = routing[a.top_k] * sum;
  }
}

}  // namespace kt::cuda
