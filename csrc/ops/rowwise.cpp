// The ops that treat each row alone and have no matrix product.
#include <numeric>

#include "ops/ops.h"

namespace kt {
namespace {

template <class Run>
std::unique_ptr<Op> stateless(Run run) {
  struct Stateless : Op {
    explicit Stateless(Run body) : body(std::move(body)) {}
    void run(const Context& context) override { body(context); }
    Run body;
  };
  return std::make_unique<Stateless>(std::move(run));
}

}  // namespace

std::unique_ptr<Op> make_embed(Matrix table, float scale, Slot out) {
  expect(table.panel(0, 0), "an embedding cannot be mapped");
  return stateless([=](const Context& context) {
    const auto tokens = context.step.tokens;
    const Rows& y = context.output(out, static_cast<int>(tokens.size()), table.columns());
    context.for_rows(y, [&](int row) {
      const int token = tokens[row];
      expect(token >= 0 && token < table.rows(), "no such row in the matrix");
      const auto read_columns = context.kernels.products[table.format().index].read_columns;
      float columns[256][kPanelRows];
      for (int first = 0; first < y.width(); first += std::size(columns)) {
        const int count = std::min<int>(std::size(columns), y.width() - first);
        read_columns(table.panel(0, token / kPanelRows), first, count, columns[0]);
        for (int i = 0; i < count; i++) y[row][first + i] = columns[i][token % kPanelRows] * scale;
      }
    });
  });
}

std::unique_ptr<Op> make_rms_norm(Slot x, Floats weight, float epsilon, Slot out) {
  return stateless([=, weight = std::move(weight)](const Context& context) {
    const Rows& rows = context.input(x);
    const int width = static_cast<int>(weight.size());
    expect(width > 0 && rows.width() % width == 0, "a norm's weight does not divide its input");
    const Rows& y = context.output(out, rows.count(), rows.width());
    context.for_rows(y, [&](int row) {
      for (int at = 0; at < y.width(); at += width) {
        context.kernels.rms_norm(rows[row] + at, weight.data(), epsilon, width, y[row] + at);
      }
    });
  });
}

std::unique_ptr<Op> make_glu(Slot gate, Slot up, Slot out) {
  return stateless([=](const Context& context) {
    const Rows &gates = context.input(gate), &ups = context.input(up, gates.count(), gates.width());
    const Rows& y = context.output(out, gates.count(), gates.width());
    context.for_rows(y, [&](int row) { context.kernels.swiglu(gates[row], ups[row], y.width(), y[row]); });
  });
}

std::unique_ptr<Op> make_gate(Slot x, Slot logits, std::optional<Slot> residual, Slot out) {
  return stateless([=](const Context& context) {
    const Rows& rows = context.input(x);
    const Rows& gates = context.input(logits, rows.count(), context.input(logits).width() == 1 ? 1 : rows.width());
    const Rows* base = residual ? &context.input(*residual, rows.count(), rows.width()) : nullptr;
    const Rows& y = context.output(out, rows.count(), rows.width());
    context.for_rows(y, [&](int row) {
      float* to = y[row];
      context.kernels.sigmoid(gates[row], gates.width(), to);
      std::fill(to + gates.width(), to + y.width(), float{to[0]});
      std::transform(to, to + y.width(), rows[row], to, std::multiplies{});
      if (base) context.kernels.scale_add(to, 1, (*base)[row], y.width(), to);
    });
  });
}

std::unique_ptr<Op> make_split(Slot x, std::vector<int> widths, std::vector<Slot> outs) {
  expect(!widths.empty() && widths.size() == outs.size() && std::ranges::min(widths) > 0, "each part needs a width");
  return stateless([=](const Context& context) {
    const Rows& rows = context.input(x);
    const int period = std::reduce(widths.begin(), widths.end()), groups = rows.width() / period;
    expect(rows.width() % period == 0, "the parts do not divide the input");
    for (size_t part = 0; part < outs.size(); part++) context.output(outs[part], rows.count(), groups * widths[part]);
    context.for_rows(rows, [&](int row) {
      const float* from = rows[row];
      for (int group = 0; group < groups; group++) {
        for (size_t part = 0; part < outs.size(); from += widths[part++]) {
          std::copy_n(from, widths[part], context.input(outs[part])[row] + group * widths[part]);
        }
      }
    });
  });
}

std::unique_ptr<Op> make_select_rows(Slot x, Slot out) {
  return stateless([=](const Context& context) {
    const auto chosen = context.step.output_rows;
    const Rows& rows = context.input(x, static_cast<int>(context.step.tokens.size()), context.input(x).width());
    const Rows& y = context.output(out, static_cast<int>(chosen.size()), rows.width());
    context.for_rows(y, [&](int row) { std::copy_n(rows[chosen[row]], y.width(), y[row]); });
  });
}

}  // namespace kt
