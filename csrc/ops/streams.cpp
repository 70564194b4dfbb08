// Hyper-connections: the ops that read and write several residual streams, which lie side by side in one row.
#include <numeric>

#include "ops/ops.h"

namespace kt {
namespace {

// Divides each of the `count` lines of a square matrix by its sum. Rows have `along` 1, and columns `across` 1.
void normalize_lines(float* matrix, int count, int along, int across, float epsilon) {
  for (int line = 0; line < count; line++, matrix += across) {
    float sum = 0;
    for (int i = 0; i < count; i++) sum += matrix[i * along];
    for (int i = 0; i < count; i++) matrix[i * along] /= sum + epsilon;
  }
}

// Sinkhorn-Knopp: from logits to a matrix whose rows and columns all sum to one.
void sinkhorn(const Kernels& kernels, const MhcOptions& options, float* matrix) {
  const int count = options.streams;
  for (float* row = matrix; row < matrix + count * count; row += count) {
    const float sum = kernels.exponentiate(row, kernels.max_finite(row, count), 1, count, row);
    for (int i = 0; i < count; i++) row[i] = row[i] / sum + options.epsilon;
  }
  for (int iteration = 0; iteration < options.iterations; iteration++) {
    if (iteration) normalize_lines(matrix, count, 1, count, options.epsilon);
    normalize_lines(matrix, count, count, 1, options.epsilon);
  }
}

}  // namespace

std::unique_ptr<Op> make_sum_streams(Slot x, std::optional<Slot> weights, int dim, int first, int count, Slot out) {
  return stateless([=](const Context& context) {
    const Rows& rows = context.input(x);
    expect(dim > 0 && first >= 0 && count > 0 && first + count <= rows.dim() / dim, "there are not so many streams");
    const Rows* factors = context.input_if(weights, rows.count(), count);
    const Rows& y = context.output(out, rows.count(), dim);
    context.for_items(y.count(), dim * count, [&](int row) {
      for (int i = 0; i < count; i++) {
        const float factor = factors ? (*factors)[row][i] : 1 / static_cast<float>(count);
        context.kernels.scale_add(rows[row] + (first + i) * dim, factor, i ? y[row] : nullptr, dim, y[row]);
      }
    });
  });
}

std::unique_ptr<Op> make_add_to_streams(Slot x, int streams, std::optional<Slot> weights, std::optional<Slot> mixing,
                                        std::optional<Slot> residual, Slot out) {
  expect(streams > 0 && (residual || !mixing), "there are no streams to mix");
  return stateless([=](const Context& context) {
    const Rows& rows = context.input(x);
    const int count = rows.count(), dim = rows.dim();
    const Rows *factors = context.input_if(weights, count, streams),
               *base = context.input_if(residual, count, streams * dim);
    const Rows* matrices = context.input_if(mixing, count, streams * streams);
    const Rows& y = context.output(out, count, streams * dim);
    context.for_items(count * streams, dim, [&](int item) {
      const int row = item / streams, stream = item % streams;
      float* to = y[row] + stream * dim;
      const float* own = base && !matrices ? (*base)[row] + stream * dim : nullptr;
      context.kernels.scale_add(rows[row], factors ? (*factors)[row][stream] : 1, own, dim, to);
      for (int i = 0; matrices && i < streams; i++) {
        context.kernels.scale_add((*base)[row] + i * dim, (*matrices)[row][i * streams + stream], to, dim, to);
      }
    });
  });
}

std::unique_ptr<Op> make_mhc(Slot logits, MhcOptions options, std::vector<Slot> outs) {
  const int streams = options.streams, parts = static_cast<int>(outs.size());
  const int dim = parts == 1 ? streams : (2 + streams) * streams;
  expect(streams > 0 && (parts == 1 || parts == 3) && std::ssize(options.scales) == parts &&
             std::ssize(options.bias) == dim,
         "the weights of a hyper-connection have the wrong length");
  return stateless([=, options = std::move(options)](const Context& context) {
    const Rows& rows = context.input(logits, dim);
    for (int part = 0; part < parts; part++)
      context.output(outs[part], rows.count(), part < 2 ? streams : streams * streams);
    context.for_items(rows.count(), dim * options.iterations, [&](int row) {
      for (int part = 0; part < parts; part++) {
        const Rows& y = context.input(outs[part]);
        float* to = y[row];
        context.kernels.scale_add(rows[row] + part * streams, options.scales[part], &options.bias[part * streams],
                                  y.dim(), to);
        if (part == 2) return sinkhorn(context.kernels, options, to);
        context.kernels.sigmoid(to, streams, to);
        for (int i = 0; i < streams; i++) to[i] = part == 0 ? to[i] + options.epsilon : 2 * to[i];
      }
    });
  });
}

std::unique_ptr<Op> make_stream_gates(Slot queries, Slot keys, int streams, Slot out) {
  expect(streams > 0, "there are no streams");
  return stateless([=](const Context& context) {
    constexpr float kSmallest = 1e-6f;
    const int count = context.input(queries).count(), dim = context.input(queries).dim() / streams;
    const Rows &left = context.input(queries, count, streams * dim), &right = context.input(keys, count, streams * dim);
    const Rows& y = context.output(out, count, streams);
    context.for_items(count * streams, dim, [&](size_t item) {
      const float* query = left[0] + item * dim;
      const float score =
          std::transform_reduce(query, query + dim, right[0] + item * dim, 0.0f) / std::sqrt(float(dim));
      const float root = std::copysign(std::sqrt(std::max(std::abs(score), kSmallest)), score);
      context.kernels.sigmoid(&root, 1, y[0] + item);
    });
  });
}

}  // namespace kt
