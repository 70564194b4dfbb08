// Hyper-connections. ktransformers/graph/ops/streams.py defines the ops. An optional View is empty if it is missing.
#pragma once

#include "cuda/kernels/common.cuh"

namespace kt::cuda {

struct SumStreams {
  View x, weights;
  float* y;
  int dim, first, count;
};

// blockIdx.x is the row, and blockIdx.y a run of its columns.
KT_KERNEL(sum_streams, SumStreams, 256) {
  const int row = blockIdx.x, column = blockIdx.y * blockDim.x + threadIdx.x;
  if (column >= a.dim) return;
  float sum = 0;
  for (int i = 0; i < a.count; i++) {
    sum += (a.weights.dim ? a.weights.at(row, i) : 1.0f / a.count) * a.x.at(row, (a.first + i) * a.dim + column);
  }
  a.y[size_t(row) * a.dim + column] = sum;
}

struct AddToStreams {
  View x, weights, mixing, residual;
  float* y;
  int count;
};

// Likewise.
KT_KERNEL(add_to_streams, AddToStreams, 256) {
  const int row = blockIdx.x, at = blockIdx.y * blockDim.x + threadIdx.x, stream = at / a.x.dim, column = at % a.x.dim;
  if (stream >= a.count) return;
  float sum = a.x.at(row, column) * (a.weights.dim ? a.weights.at(row, stream) : 1);
  if (a.residual.dim && !a.mixing.dim) sum += a.residual.at(row, at);
  for (int i = 0; i < a.count && a.mixing.dim; i++) {
    sum += a.mixing.at(row, i * a.count + stream) * a.residual.at(row, i * a.x.dim + column);
  }
  a.y[size_t(row) * a.count * a.x.dim + at] = sum;
}

struct Mhc {
  View logits;
  const float *scales, *bias;
  float *reading, *writing, *mixing;  // the last two may be null
  int count, iterations;
  float epsilon;
};

// A block for each row, with a thread for each element of the mixing matrix, which it keeps in shared memory.
KT_KERNEL(mhc, Mhc, 1024) {
  const int row = blockIdx.x, thread = threadIdx.x, count = a.count;
  const auto logit = [&](int part) {
    return a.logits.at(row, part * count + thread) * a.scales[part] + a.bias[part * count + thread];
  };
  const auto gate = [&](int part) { return sigmoid(logit(part)) + nan_unless_finite(logit(part)); };
  if (thread < count) a.reading[row * count + thread] = gate(0) + a.epsilon;
  if (!a.mixing) return;
  if (thread < count) a.writing[row * count + thread] = 2 * gate(1);

  float* matrix = reinterpret_cast<float*>(dynamic_shared);
  const bool is_real = thread < count * count;
  float own = is_real ? logit(2) : 0;
  // Over this element's row, or else over its column.
  const auto reduce = [&](bool of_row, bool max) {
    __syncthreads();
    if (is_real) matrix[thread] = own;
    __syncthreads();
    float result = max ? -INFINITY : 0;
    for (int i = 0; i < count && is_real; i++) {
      const float value = matrix[of_row ? thread / count * count + i : i * count + thread % count];
      result = max ? fmaxf(result, value) : result + value;
    }
    return result;
  };
  own = __expf(own - reduce(true, true)) + nan_unless_finite(own);
  own = own / reduce(true, false) + a.epsilon;
#pragma unroll 1
  for (int pass = 1; pass < 2 * a.iterations; pass++) own /= reduce(pass % 2 == 0, false) + a.epsilon;
  if (is_real) a.mixing[row * count * count + thread] = own;
}

struct StreamGates {
  View queries, keys;
  float* y;
};

// blockIdx.x is the row, and blockIdx.y the stream.
KT_KERNEL(stream_gates, StreamGates, 256) {
  constexpr float kSmallest = 1e-6f;
  const int row = blockIdx.x, dim = a.keys.dim / gridDim.y, first = blockIdx.y * dim;
  float sum = 0;
  for (int i = threadIdx.x; i < dim; i += blockDim.x) sum += a.queries.at(row, first + i) * a.keys.at(row, first + i);
  const float score = block_reduce<false>(sum) * rsqrtf(dim), root = square_root(fmaxf(fabsf(score), kSmallest));
  if (threadIdx.x == 0)
    a.y[row * gridDim.y + blockIdx.y] = sigmoid(score < 0 ? -root : root) + nan_unless_finite(score);
}

}  // namespace kt::cuda
