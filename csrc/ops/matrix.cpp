#include "ops/matrix.h"

#include <numeric>

#include "ops/op.h"

namespace kt {

size_t Matrix::packed_bytes(const Format& format, int experts, int rows, int columns) {
  return share_bytes(format, experts, rows, columns, 1)[0];
}

std::vector<size_t> Matrix::share_bytes(const Format& format, int experts, int rows, int columns, int nodes) {
  expect(experts > 0 && rows > 0 && columns > 0 && nodes > 0, "a matrix cannot be empty");
  expect(columns % format.stored_columns == 0, "a matrix's columns must be whole blocks of its format");
  std::vector<size_t> bytes;
  for (int node = 0; node < nodes; node++) {
    const size_t panels = size_t(experts) * Share::of(divide_up(rows, kPanelRows), node, nodes).count;
    bytes.push_back(round_up(panels * format.panel_bytes(columns), kCacheLine));
  }
  return bytes;
}

Matrix::Matrix(std::shared_ptr<Region> region, std::span<const size_t> offsets, const Format& format, int experts,
               int rows, int columns)
    : region_(std::move(region)),
      format_(&format),
      experts_(experts),
      rows_(rows),
      columns_(columns),
      panel_bytes_(format.panel_bytes(columns)) {
  const std::vector<size_t> bytes = share_bytes(format, experts, rows, columns, static_cast<int>(offsets.size()));
  for (const size_t offset : offsets) {
    expect(offset % kCacheLine == 0 && offset <= region_->size() && bytes[shares_.size()] <= region_->size() - offset,
           "the matrix does not fit its region");
    shares_.push_back(region_->data() + offset);
  }
}

Matrix::Matrix(const Kernels& kernels, const Format& format, std::vector<StoredRows> experts, int columns)
    : format_(&format),
      experts_(static_cast<int>(experts.size())),
      rows_(experts.at(0).count),
      columns_(columns),
      panel_bytes_(format.panel_bytes(columns)),
      mapped_(std::move(experts)),
      packers_(kernels.packers) {
  packed_bytes(format, experts_, rows_, columns_);
  for (const StoredRows& rows : mapped_) expect(rows.count == rows_, "the experts differ in size");
}

void Matrix::pack(const Packers& packers, const StoredRows& stored, int first_row, std::byte* panel,
                  const std::byte* next) const {
  const std::byte* end = stored.data + (stored.count - 1) * stored.stride + format_->stored_row_bytes(columns_);
  const int rows = std::min(kPanelRows, stored.count - first_row);
  packers.pack[format_->index](
      {stored.data + first_row * stored.stride, stored.stride, rows, columns_, end, panel, next});
  if (format_->pack_scales) format_->pack_scales(stored, first_row, columns_, panel);
}

void Matrix::fill(Pool& pool, const Kernels& kernels, const Format& source, int expert, int first_row,
                  const StoredRows& stored) {
  const bool converts = &source != format_;
  expect(!converts || (source.to_floats && format_->from_floats), "no conversion between these formats");
  expect(region_ && expert >= 0 && expert < experts_ && first_row >= 0 && stored.count <= rows_ - first_row,
         "the rows lie outside the matrix");
  expect(first_row % kPanelRows == 0 && (stored.count % kPanelRows == 0 || first_row + stored.count == rows_),
         "the rows must fill whole panels");

  pool.for_ranges(divide_up(stored.count, kPanelRows), Pool::kAnySize, [&](int begin, int end, int) {
    Buffer floats, converted;
    for (int first = begin * kPanelRows; first < end * kPanelRows; first += kPanelRows) {
      std::byte* to = panel(expert, (first_row + first) / kPanelRows);
      if (!converts) {
        pack(*kernels.packers, stored, first, to, stored.data + (first + kPanelRows) * stored.stride);
        continue;
      }
      const int rows = std::min(kPanelRows, stored.count - first);
      const size_t stride = format_->stored_row_bytes(columns_);
      std::byte* quantized = converted.reserve<std::byte>(rows * stride);
      for (int row = 0; row < rows; row++) {
        source.to_floats(stored.data + (first + row) * stored.stride, columns_, floats.reserve<float>(columns_));
        format_->from_floats(floats.data<float>(), columns_, quantized + row * stride);
      }
      pack(*kernels.packers, {quantized, stride, rows, {}}, 0, to);
    }
  });
}

const std::byte* Matrix::panels_at(int expert, int first, int count, Buffer& scratch) const {
  if (region_) {
    const std::byte* start = panel(expert, first);
    expect(panel(expert, first + count - 1) == start + (count - 1) * panel_bytes_, "the matrix is another pool's");
    return start;
  }
  std::byte* packed = scratch.reserve<std::byte>(count * panel_bytes_);
  for (int i = 0; i < count; i++) pack(*packers_, mapped_[expert], (first + i) * kPanelRows, packed + i * panel_bytes_);
  return packed;
}

void Matrix::multiply(const Kernels& kernels, int expert, int first, Matmul matmul, Buffer& scratch) const {
  const auto multiply = kernels.matmuls[format_->index].multiply;
  const int count = matmul.panel_count;
  if (region_) {
    matmul.panels = panels_at(expert, first, count, scratch);
    return multiply(matmul);
  }
  // A few panels at a time stay in cache. Packing and multiplying each prefetch half of some later ones, so that the
  // memory is never idle.
  constexpr int kAhead = 2;
  const int together = matmul.tokens == 1 ? 1 : 2;
  const size_t stored_bytes = kPanelRows * mapped_[expert].stride;
  const std::byte* next = matmul.next ? matmul.next : start_of(expert, first);
  std::byte* packed = scratch.reserve<std::byte>(together * panel_bytes_);
  matmul.panels = packed, matmul.just_packed = true;
  for (int at = 0; at < count; at += together, matmul.out += together * kPanelRows) {
    const int later = at + kAhead;
    matmul.next = later < count ? start_of(expert, first + later) : next + (later - count) * stored_bytes;
    matmul.panel_count = std::min(together, count - at);
    for (int i = 0; i < matmul.panel_count; i++, matmul.next += stored_bytes / 2) {
      pack(*packers_, mapped_[expert], (first + at + i) * kPanelRows, packed + i * panel_bytes_, matmul.next);
    }
    multiply(matmul);
  }
}

void Matrix::read_ahead(int expert) const {
  if (region_) return;
  const StoredRows& stored = mapped_[expert];
  os::read_ahead(stored.data, (rows_ - 1) * stored.stride + format_->stored_row_bytes(columns_));
  if (const Scales& scales = stored.scales; scales.data)
    os::read_ahead(scales.data, scales.of_row(rows_ - 1) - scales.data);
}

void Matrix::copy_panels(Pool& pool, std::span<const int> experts, size_t first, std::span<std::byte> out) const {
  const size_t count = out.size() / panel_bytes_, all = experts.size() * panels();
  expect(out.size() % panel_bytes_ == 0 && first <= all && count <= all - first &&
             std::ranges::all_of(experts, [&](int expert) { return has(expert); }),
         "the panels lie outside the matrix");
  pool.for_ranges(static_cast<int>(count), Pool::kAnySize, [&](size_t begin, size_t end, int) {
    Buffer scratch;
    for (size_t i = begin; i < end; i++) {
      const int expert = experts[(first + i) / panels()], panel = static_cast<int>((first + i) % panels());
      std::copy_n(panels_at(expert, panel, 1, scratch), panel_bytes_, &out[i * panel_bytes_]);
    }
  });
}

Matrix Matrix::as_last_of(int total) const {
  expect(!slots_ && (region_ ? total >= experts_ : total == experts_), "the matrix has the wrong number of experts");
  Matrix whole = *this;
  if (region_) {
    whole.experts_ = total;
    whole.slots_ = std::make_shared<std::vector<int>>(total);
    std::iota(whole.slots_->begin(), whole.slots_->end(), experts_ - total);
  }
  return whole;
}

void Matrix::replace(Pool& pool, int leaving, int arriving, std::span<const std::byte> given) {
  if (!region_) return;
  expect(
      has(leaving) && arriving >= 0 && arriving < experts_ && !has(arriving) && given.size() == panels() * panel_bytes_,
      "these experts cannot change places");
  std::swap((*slots_)[leaving], (*slots_)[arriving]);
  pool.for_each(panels(), Pool::kAnySize, [&](int index, int) {
    std::copy_n(&given[index * panel_bytes_], panel_bytes_, panel(arriving, index));
  });
}

}  // namespace kt
