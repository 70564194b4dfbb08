// Table lookups: by token, and by the hashes of the n-grams that end in a token.
#include "ops/ops.h"

namespace kt {
namespace {

// `scratch` is for a mapped table's panel.
void read_row(const Kernels& kernels, const Matrix& table, int row, float scale, Buffer& scratch, float* out) {
  const std::byte* panel = table.panels_at(0, row / kPanelRows, 1, scratch);
  float columns[256][kPanelRows];
  for (int first = 0; first < table.columns(); first += std::size(columns)) {
    const int count = std::min<int>(std::size(columns), table.columns() - first);
    kernels.matmuls[table.format().index].read_columns(panel, first, count, columns[0]);
    for (int i = 0; i < count; i++) out[first + i] = columns[i][row % kPanelRows] * scale;
  }
}

class NgramEmbed : public Op {
 public:
  NgramEmbed(std::vector<Matrix> tables, NgramHash hash, Slot out)
      : tables_(std::move(tables)), hash_(std::move(hash)), out_(out) {
    expect(!tables_.empty() && past_ > 0 && heads_ > 0 && heads_ % past_ == 0 && std::ssize(hash_.offsets) == heads_,
           "each length of n-gram needs the same number of hashes");
    for (const Matrix& table : tables_) {
      expect(table.columns() == tables_[0].columns(), "the tables' rows differ in length");
      starts_.push_back(starts_.back() + table.rows());
    }
    for (int head = 0; head < heads_; head++) {
      const uint64_t size = hash_.sizes[head], all = starts_.back();
      expect(size > 0 && size <= all && hash_.offsets[head] <= all - size, "a hash's rows lie outside the tables");
    }
  }

  void declare_state(Pages& states) override { state_offset_ = states.declare(past_ * sizeof(int32_t)); }

  void run(const Context& context) override {
    const int dim = tables_[0].columns();
    const Rows& y = context.output(out_, context.tokens(), heads_ * dim);
    rows_.clear();
    for (int sequence = 0; sequence < context.step.sequences(); sequence++) find_rows(context, sequence);
    // Always in parallel, since each row may wait for the disk.
    context.pool.for_each(static_cast<int>(rows_.size()), Pool::kAnySize, [&](size_t item, int worker) {
      const size_t table = std::ranges::upper_bound(starts_, rows_[item]) - starts_.begin() - 1;
      read_row(context.kernels, tables_[table], static_cast<int>(rows_[item] - starts_[table]), 1,
               context.workspace.per_worker[worker].panels, y[0] + item * dim);
    });
  }

 private:
  uint64_t id_of(int token) const { return hash_.token_map.empty() ? token : hash_.token_map.at(token); }

  void find_rows(const Context& context, int sequence) {
    // The earlier tokens plus one, latest first. Zero stands for none.
    int32_t* earlier = context.state_of<int32_t>(sequence, state_offset_, 0, past_);
    for (const int token :
         context.step.tokens.subspan(context.step.offsets[sequence], context.step.tokens_of(sequence))) {
      uint64_t mixed = id_of(token) * hash_.multipliers[0];
      for (int back = 0, head = 0; back < past_; back++) {
        mixed ^= id_of(earlier[back] ? earlier[back] - 1 : hash_.pad) * hash_.multipliers[back + 1];
        for (; head < (back + 1) * (heads_ / past_); head++)
          rows_.push_back(hash_.offsets[head] + mixed % hash_.sizes[head]);
      }
      std::shift_right(earlier, earlier + past_, 1);
      earlier[0] = token + 1;
      if (token == hash_.boundary) std::fill_n(earlier, past_, 0);
    }
  }

  const std::vector<Matrix> tables_;
  const NgramHash hash_;
  const Slot out_;
  const int past_ = static_cast<int>(hash_.multipliers.size()) - 1, heads_ = static_cast<int>(hash_.sizes.size());
  std::vector<uint64_t> starts_{0}, rows_;
  size_t state_offset_ = 0;
};

}  // namespace

std::unique_ptr<Op> make_embed(Matrix table, float scale, Slot out) {
  expect(!table.is_mapped(), "an embedding cannot be mapped");
  return stateless([=](const Context& context) {
    const Rows& y = context.output(out, context.tokens(), table.columns());
    context.for_rows(y, [&](int row) {
      const int token = context.step.tokens[row];
      expect(token >= 0 && token < table.rows(), "no such row in the matrix");
      Buffer unused;
      read_row(context.kernels, table, token, scale, unused, y[row]);
    });
  });
}

std::unique_ptr<Op> make_ngram_embed(std::vector<Matrix> tables, NgramHash hash, Slot out) {
  return std::make_unique<NgramEmbed>(std::move(tables), std::move(hash), out);
}

}  // namespace kt
