#pragma once

#include <memory>
#include <span>

#include "formats/format.h"
#include "formats/panel.h"
#include "runtime/pool.h"

namespace kt {

// Packed weights: one matrix, or a stack of equal ones with one for each expert.
class Matrix {
 public:
  static size_t packed_bytes(const Format& format, int experts, int rows, int columns);

  // Lives in `region` from `offset` on. Neighbours share huge pages that way.
  Matrix(std::shared_ptr<Region> region, size_t offset, const Format& format, int experts, int rows, int columns);

  // Packs whole rows as a file stores them, converting if `source` is another format.
  // They start at a panel's first row, and end at a panel's or the matrix's last.
  void fill(Pool& pool, const Format& source, int expert, int first_row, std::span<const std::byte> stored);

  void read_row(int expert, int row, float* out) const;

  const Format& format() const { return *format_; }
  int experts() const { return experts_; }
  int rows() const { return rows_; }
  int columns() const { return columns_; }
  int panels() const { return divide_up(rows_, kPanelRows); }
  std::byte* panel(int expert, int index) const { return data_ + (size_t(expert) * panels() + index) * panel_bytes_; }

 private:
  std::shared_ptr<Region> region_;
  const Format* format_;
  int experts_, rows_, columns_;
  size_t panel_bytes_;
  std::byte* data_;
};

}  // namespace kt
