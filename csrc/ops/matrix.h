#pragma once

#include <memory>
#include <vector>

#include "formats/format.h"
#include "formats/panel.h"
#include "runtime/pool.h"

namespace kt {

// Weights: one matrix, or a stack of equal ones with one for each expert.
class Matrix {
 public:
  static size_t packed_bytes(const Format& format, int experts, int rows, int columns);

  // Lives in `region` from `offset` on. Neighbours share huge pages that way.
  Matrix(std::shared_ptr<Region> region, size_t offset, const Format& format, int experts, int rows, int columns);

  // Stays in the mapped files that `experts` point into, which must outlive it. Panels are packed as they are used.
  Matrix(const Format& format, std::vector<StoredRows> experts, int columns);

  // Packs whole rows as a file stores them, converting if `source` is another format.
  // They start at a panel's first row, and end at a panel's or the matrix's last.
  void fill(Pool& pool, const Format& source, int expert, int first_row, const StoredRows& stored);

  // `count` panels, which a mapped matrix packs into `scratch`.
  const std::byte* panels_at(int expert, int first, int count, Buffer& scratch) const;

  // Copies whole panels, counted through all the experts, until `out` is full.
  void copy_panels(Pool& pool, size_t first, std::span<std::byte> out) const;

  const Format& format() const { return *format_; }
  int experts() const { return experts_; }
  int rows() const { return rows_; }
  int columns() const { return columns_; }
  int panels() const { return divide_up(rows_, kPanelRows); }
  // Null if the matrix is mapped.
  std::byte* panel(int expert, int index) const {
    return data_ ? data_ + (size_t(expert) * panels() + index) * panel_bytes_ : nullptr;
  }

 private:
  std::shared_ptr<Region> region_;
  const Format* format_;
  int experts_, rows_, columns_;
  size_t panel_bytes_;
  std::byte* data_ = nullptr;
  std::vector<StoredRows> mapped_;
};

}  // namespace kt
