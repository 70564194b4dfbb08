// Expanded MLA, for prefill: each head's keys and values are computed from the latents, a window at a time.
#include <array>

#include "ops/kv_cache_f16.h"
#include "ops/matmul.h"
#include "ops/mla/layer.h"

namespace kt {
namespace {

constexpr int kWindowTokens = 2 * kSegmentTokens;  // 42 MB for DeepSeek-V3, however long the context is
constexpr int kBatchTokens = 2 * kPageTokens;      // expanded together; whole pages, so that no two tasks share a line

class Expanded {
 public:
  Expanded(const Context& context, const MlaLayer& layer, const MlaRows& rows)
      : context_(context), layer_(layer), rows_(rows), w_uk_transposed_(transpose_w_uk()) {
    pages_ = context.workspace.expanded.reserve<Half>(layer.heads * kWindowTokens / kPageTokens * page_halves_);
  }

  void run(int sequence) {
    const int first = context_.step.offsets[sequence], tokens = context_.step.tokens_of(sequence);
    const int depth = context_.step.positions[first], blocks = divide_up(tokens, kBlockRows);
    totals_.reshape(layer_.heads * tokens, partial_dim_);
    for (int start = 0; start < depth + tokens; start += kWindowTokens) {
      expand(sequence, start, std::min(kWindowTokens, depth + tokens - start));
      context_.pool.for_each(layer_.heads * blocks, 1, [&](int task, int worker) {
        const int head = task / blocks, end = tokens - task % blocks * kBlockRows;  // the costliest first
        const int begin = std::max({0, end - kBlockRows, start - depth});
        if (begin < end) attend(worker, head, first + begin, end - begin, start, totals_[head * tokens + begin]);
      });
    }
  }

 private:
  // Transposing W_UK in each step costs 1% of the step, where keeping a transposed copy would cost a gigabyte.
  Matrix transpose_w_uk() const {
    const Format& halves = find_format(F16::kName);
    const Matrix& source = layer_.w_uk;
    const size_t bytes = Matrix::packed_bytes(halves, layer_.heads, layer_.nope_dim, layer_.rank);
    std::shared_ptr<Region>& region = context_.workspace.transposed_w_uk;
    if (!region || region->size() < bytes) region = std::make_shared<Region>(bytes);
    const Matrix transposed(region, std::array{size_t{0}}, halves, layer_.heads, layer_.nope_dim, layer_.rank);

    const auto read_columns = context_.kernels.matmuls[source.format().index].read_columns;
    context_.pool.for_each(layer_.heads * source.panels(), Pool::kAnySize, [&](int item, int worker) {
      constexpr int kSquare = kPanelRows * kPanelRows;
      const int head = item / source.panels(), first = item % source.panels() * kPanelRows;
      Buffer& mapped = context_.workspace.per_worker[worker].panels;
      float* columns = context_.scratch<float>(worker, 0, transposed.panels() * kSquare);
      std::fill(columns + layer_.nope_dim * kPanelRows, columns + transposed.panels() * kSquare, 0.0f);
      read_columns(source.panels_at(head, first / kPanelRows, 1, mapped), 0, layer_.nope_dim, columns);
      for (int panel = 0; panel < transposed.panels(); panel++) {
        float square[kSquare];
        context_.kernels.transpose(columns + panel * kSquare, square);
        context_.kernels.to_halves(square, std::min(kPanelRows, layer_.rank - first) * kPanelRows,
                                   reinterpret_cast<Half*>(transposed.panel(head, panel)) + first * kPanelRows);
      }
    });
    return transposed;
  }

  // `token` counts from the window's start.
  Half* page_of(int head, int token) const {
    return pages_ + (head * kWindowTokens + token) / kPageTokens * page_halves_;
  }

  void expand(int sequence, int start, int count) {
    Rows& latents = context_.workspace.intermediate;
    latents.reshape(count, layer_.rank);
    Half* rope_keys = context_.workspace.rope_keys.reserve<Half>(kWindowTokens * layer_.rope_dim);
    const auto rope_page = [&](int token) { return rope_keys + token / kPageTokens * kPageTokens * layer_.rope_dim; };
    context_.pool.for_each(divide_up(count, kPageTokens), Pool::kAnySize, [&](int page, int worker) {
      float* row = context_.scratch<float>(worker, 0, layer_.row_dim);
      for (int token = page * kPageTokens; token < std::min(count, (page + 1) * kPageTokens); token++) {
        layer_.cache.read(context_, sequence, start + token, row);
        std::copy_n(row, layer_.rank, latents[token]);
        write_key(context_.kernels, row + layer_.rope_column, 0, layer_.rope_dim, token % kPageTokens,
                  rope_page(token));
      }
    });

    const std::array weights{&w_uk_transposed_, &layer_.w_uv};
    PreparedInputs prepared;
    prepared.prepare(context_, latents, weights);
    // A round is one batch of tokens times one head's two matrices.
    const int batches = divide_up(count, kBatchTokens);
    const std::array panels{w_uk_transposed_.panels(), layer_.w_uv.panels()};
    for_strips(context_, panels, layer_.heads * batches, count, [&](const Strip& strip, const Strip*, int worker) {
      const bool are_keys = strip.job % 2 == 0;
      const Matrix& weight = *weights[strip.job % 2];
      const int head = strip.job / 2 / batches, first = strip.job / 2 % batches * kBatchTokens;
      const int tokens = std::min(kBatchTokens, count - first), column = strip.first_row();
      const std::byte* inputs[kBatchTokens];
      for (int t = 0; t < tokens; t++) inputs[t] = prepared.row(weight, first + t);
      float* tile = context_.scratch<float>(worker, 0, tokens * kStripRows);
      matmul_strip(context_, worker, weight, head, strip, inputs, tokens, tile, nullptr);
      for (int token = first; token < first + tokens; token++, tile += kStripRows) {
        Half* page = page_of(head, token);
        const int lane = token % kPageTokens;
        if (are_keys && column == 0 && lane == 0) {
          std::copy_n(rope_page(token), layer_.rope_dim * kPageTokens, page + layer_.nope_dim * kPageTokens);
        }
        (are_keys ? write_key : write_value)(context_.kernels, tile, column, strip.rows_of(weight), lane,
                                             are_keys ? page : page + key_dim_ * kPageTokens);
      }
    });
  }

  // Adds the window from `start` on to the totals of some tokens, and finishes those that see nothing later.
  void attend(int worker, int head, int first_token, int rows, int start, float* totals) const {
    const int first_position = context_.step.positions[first_token], nope_dim = layer_.nope_dim;
    float* queries = context_.scratch<float>(worker, 0, size_t(rows) * key_dim_);
    float* latest = context_.scratch<float>(worker, 1, size_t(rows) * partial_dim_);
    for (int row = 0, token = first_token; row < rows; row++, token++) {
      float* query = queries + row * key_dim_;
      context_.kernels.scale_add(rows_.queries[token] + head * nope_dim, layer_.scale, nullptr, nope_dim, query);
      layer_.rope->apply(token, rows_.rope_queries[token] + head * layer_.rope_dim, layer_.rope_dim, layer_.scale,
                         query + nope_dim);
    }

    const int end = std::min(start + kWindowTokens, first_position + rows);
    for (int from = start; from < end; from += kSegmentTokens) {
      const int first_row = std::max(0, from - first_position);  // earlier rows see none of it
      Visible visible[kBlockRows];
      for (int row = first_row; row < rows; row++) {
        visible[row] = {0, std::min(kSegmentTokens, first_position + row + 1 - from)};
      }
      Segment segment{.pages = {},
                      .head_dim = key_dim_,
                      .value_strips = sum_dim_ / kValueStrip,
                      .queries = queries + first_row * key_dim_,
                      .visible = visible + first_row,
                      .rows = rows - first_row,
                      .partials = (from ? latest : totals) + first_row * partial_dim_};
      for (int page = 0; page < kSegmentPages; page++) {
        segment.pages[page] = page_of(head, from - start + page * kPageTokens);
      }
      context_.kernels.attend(segment);
      for (int row = first_row; from && row < rows; row++) {
        context_.kernels.merge(totals + row * partial_dim_, latest + row * partial_dim_, sum_dim_);
      }
    }
    for (int row = 0; first_position + row < end; row++, totals += partial_dim_) {
      float* out = rows_.out[first_token + row] + head * layer_.value_dim;
      context_.kernels.scale_add(totals, 1 / totals[sum_dim_ + 1], nullptr, layer_.value_dim, out);
    }
  }

  const Context& context_;
  const MlaLayer& layer_;
  const MlaRows& rows_;
  const int key_dim_ = layer_.nope_dim + layer_.rope_dim;
  const int sum_dim_ = round_up(layer_.value_dim, kValueStrip), partial_dim_ = sum_dim_ + kPartialTail;
  const size_t page_halves_ = size_t(key_dim_ + sum_dim_) * kPageTokens;
  const Matrix w_uk_transposed_;
  Rows& totals_ = context_.workspace.latents;  // by head, and then by token
  Half* pages_;
};

}  // namespace

void attend_expanded(const Context& context, const MlaLayer& layer, const MlaRows& rows,
                     std::span<const int> sequences) {
  Expanded expanded(context, layer, rows);
  for (const int sequence : sequences) expanded.run(sequence);
}

}  // namespace kt
