#include "ops/matmul.h"

namespace kt {

void PreparedInputs::prepare(const Context& context, const Rows& x, std::span<const Matrix* const> weights, int parts,
                             std::deque<Buffer>* buffers) {
  reserve(context, x.count() * parts, x.dim() / parts, weights, buffers ? *buffers : context.workspace.inputs);
  context.for_items(x.count() * parts, dim_, [&](int item) { prepare_row(context, item, x[0] + size_t(item) * dim_); });
}

void PreparedInputs::reserve(const Context& context, int rows, int dim, std::span<const Matrix* const> weights,
                             std::deque<Buffer>& buffers) {
  constexpr size_t kInputBudget = 256 << 10;  // half of a small L2 cache
  constexpr size_t kMinTokens = 48;           // enough to pay for unpacking the weights
  std::fill(std::begin(forms_), std::end(forms_), Form{});
  format_count_ = 0, dim_ = dim;
  size_t max_stride = 0;
  for (const Matrix* weight : weights) {
    const int format = weight->format().index;
    Form& form = forms_[format];
    if (form.stride) continue;
    // An odd number of cache lines, so that the rows of a tile fall into different sets.
    form.stride = (divide_up(context.kernels.matmuls[format].input_bytes(dim), kCacheLine) | 1) * kCacheLine;
    if (std::ssize(buffers) <= format_count_) buffers.emplace_back();
    form.data = buffers[format_count_].reserve<std::byte>(form.stride * rows);
    formats_[format_count_++] = format;
    max_stride = std::max(max_stride, form.stride);
  }
  batch_tokens_ = static_cast<int>(std::clamp<size_t>(kInputBudget / max_stride, kMinTokens, kMaxBatchTokens));
}

void PreparedInputs::prepare_row(const Context& context, int index, const float* row) const {
  for (const int format : std::span(formats_, format_count_)) {
    const auto& [data, stride] = forms_[format];
    context.kernels.matmuls[format].prepare(row, dim_, data + index * stride);
  }
}

}  // namespace kt
