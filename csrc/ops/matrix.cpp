#include "ops/matrix.h"

#include "ops/op.h"

namespace kt {

size_t Matrix::packed_bytes(const Format& format, int experts, int rows, int columns) {
  expect(experts > 0 && rows > 0 && columns > 0, "a matrix cannot be empty");
  expect(columns % format.stored_columns == 0, "a matrix's width must be whole blocks of its format");
  return round_up(size_t(experts) * divide_up(rows, kPanelRows) * format.panel_bytes(columns), kCacheLine);
}

Matrix::Matrix(std::shared_ptr<Region> region, size_t offset, const Format& format, int experts, int rows, int columns)
    : region_(std::move(region)),
      format_(&format),
      experts_(experts),
      rows_(rows),
      columns_(columns),
      panel_bytes_(format.panel_bytes(columns)) {
  expect(offset % kCacheLine == 0 && offset <= region_->size() &&
             packed_bytes(format, experts, rows, columns) <= region_->size() - offset,
         "the matrix does not fit its region");
  data_ = region_->data() + offset;
}

void Matrix::fill(Pool& pool, const Format& source, int expert, int first_row, std::span<const std::byte> stored) {
  const bool converts = &source != format_;
  expect(!converts || (source.to_floats && format_->from_floats), "no conversion between these formats");
  const size_t row_bytes = source.stored_row_bytes(columns_), row_count = stored.size() / row_bytes;
  expect(expert >= 0 && expert < experts_ && first_row >= 0 && first_row + row_count <= size_t(rows_),
         "the rows lie outside the matrix");
  const int count = static_cast<int>(row_count);
  expect(stored.size() % row_bytes == 0 && first_row % kPanelRows == 0 &&
             (count % kPanelRows == 0 || first_row + count == rows_),
         "the rows must fill whole panels");

  pool.for_ranges(divide_up(count, kPanelRows), Pool::kAnySize, [&](int begin, int end, int) {
    Buffer floats, converted;
    for (int index = begin; index < end; index++) {
      const int rows = std::min(kPanelRows, count - index * kPanelRows);
      const std::byte* from = stored.data() + index * kPanelRows * row_bytes;
      if (converts) {
        const size_t values = size_t(rows) * columns_;
        std::byte* to = converted.reserve<std::byte>(rows * format_->stored_row_bytes(columns_));
        source.to_floats(from, values, floats.reserve<float>(values));
        format_->from_floats(floats.data<float>(), values, to);
        from = to;
      }
      format_->pack(from, rows, columns_, panel(expert, first_row / kPanelRows + index));
    }
  });
}

void Matrix::read_row(int expert, int row, float* out) const {
  expect(expert >= 0 && expert < experts_ && row >= 0 && row < rows_, "no such row in the matrix");
  format_->read_row(panel(expert, row / kPanelRows), row % kPanelRows, columns_, out);
}

}  // namespace kt
