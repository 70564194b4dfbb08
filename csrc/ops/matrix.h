#pragma once

#include <memory>
#include <vector>

#include "formats/format.h"
#include "kernels/kernels.h"
#include "runtime/pool.h"

namespace kt {

// Weights: one matrix, or a stack of equal ones with one for each expert.
class Matrix {
 public:
  static size_t packed_bytes(const Format& format, int experts, int rows, int columns);

  // What each of several nodes holds: a run of every expert's panels.
  static std::vector<size_t> share_bytes(const Format& format, int experts, int rows, int columns, int nodes);

  // Lives in `region`, so that neighbours share huge pages: whole from one offset, or a share from each node's.
  Matrix(std::shared_ptr<Region> region, std::span<const size_t> offsets, const Format& format, int experts, int rows,
         int columns);

  // Stays in the mapped files that `experts` point into, which must outlive it. Panels are packed as they are used.
  Matrix(const Kernels& kernels, const Format& format, std::vector<StoredRows> experts, int columns);

  // Packs whole rows as a file stores them, converting if `source` is another format.
  // They start at a panel's first row, and end at a panel's or the matrix's last.
  void fill(Pool& pool, const Kernels& kernels, const Format& source, int expert, int first_row,
            const StoredRows& stored);

  // `count` panels of one share, which a mapped matrix packs into `scratch`.
  const std::byte* panels_at(int expert, int first, int count, Buffer& scratch) const;

  // Runs a matmul whose panels are this expert's from `first` on, in one share. Its `next` is some start_of().
  void multiply(const Kernels& kernels, int expert, int first, Matmul matmul, Buffer& scratch) const;

  // Has a mapped expert read from the disk in large requests, and not page fault by page fault.
  void read_ahead(int expert) const;

  // Copies whole panels, counted through these experts, until `out` is full.
  void copy_panels(Pool& pool, std::span<const int> experts, size_t first, std::span<std::byte> out) const;

  // The same weights, as the last of `total` experts. The others, which a GPU has, must not be read.
  Matrix as_last_of(int total) const;
  // Gives an expert's memory to one that it lacks, in every copy of such a matrix. A mapped one lacks none.
  void replace(Pool& pool, int leaving, int arriving, std::span<const std::byte> panels);

  const Format& format() const { return *format_; }
  int experts() const { return experts_; }
  int rows() const { return rows_; }
  int columns() const { return columns_; }
  int panels() const { return divide_up(rows_, kPanelRows); }
  bool is_mapped() const { return !region_; }
  // What a matmul reads first of a panel.
  const std::byte* start_of(int expert, int index) const {
    return region_ ? panel(expert, index) : mapped_[expert].data + index * kPanelRows * mapped_[expert].stride;
  }
  // Null if the matrix is mapped.
  std::byte* panel(int expert, int index) const {
    if (shares_.empty()) return nullptr;
    if (slots_) expert = (*slots_)[expert];
    if (shares_.size() == 1) return shares_[0] + (size_t(expert) * panels() + index) * panel_bytes_;
    const int nodes = static_cast<int>(shares_.size()), node = Share::part_with(index, panels(), nodes);
    const Share share = Share::of(panels(), node, nodes);
    return shares_[node] + (size_t(expert) * share.count + index - share.first) * panel_bytes_;
  }

 private:
  void pack(const Packers& packers, const StoredRows& stored, int first_row, std::byte* panel,
            const std::byte* next = nullptr) const;
  bool has(int expert) const { return expert >= 0 && expert < experts_ && (!slots_ || (*slots_)[expert] >= 0); }

  std::shared_ptr<Region> region_;
  const Format* format_;
  int experts_, rows_, columns_;
  size_t panel_bytes_;
  std::vector<std::byte*> shares_;
  std::vector<StoredRows> mapped_;
  const Packers* packers_ = nullptr;         // for those
  std::shared_ptr<std::vector<int>> slots_;  // where each expert is, if some are lacking
};

}  // namespace kt
