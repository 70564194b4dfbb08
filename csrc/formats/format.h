// What the rest of the runtime knows of a weight format, without knowing which one it is.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>

namespace kt {

// A tensor of scales beside the codes, with one for each tile of the matrix.
struct Scales {
  enum class Type { kF32, kF16, kBF16, kE8M0, kE4M3 };
  // Throws std::invalid_argument for an unknown name.
  static Type type_named(std::string_view name);

  const std::byte* data = nullptr;
  size_t stride = 0;
  Type type = Type::kF32;
  int tile_rows = 1, tile_columns = 1;
  int first_row = 0;  // how far into its tile the first row of codes lies
  float second = 1;   // NVFP4's second scale, of the whole matrix

  const std::byte* of_row(int row) const { return data + (first_row + row) / tile_rows * stride; }
};

// Rows of a matrix as a file has them.
struct StoredRows {
  const std::byte* data;
  size_t stride;
  int count;
  Scales scales;
};

struct Format {
  const char* name;
  int index;
  int stored_columns, stored_bytes;  // one block of one row in a file
  int row_scale_bytes;               // before the blocks of each row in a file
  int block_columns, block_bytes;    // one block of a panel

  // A format that has a codebook needs it before its first use. See codebook.h.
  size_t codebook_entries;
  void (*set_codebook)(const uint32_t* entries);

  // Null unless the scales are a tensor of their own. Adds those of up to 16 rows, from `first` on, to packed codes.
  void (*pack_scales)(const StoredRows& stored, int first, int columns, std::byte* panel);
  // Null unless the format is a float type.
  void (*to_floats)(const std::byte* stored, size_t count, float* out);
  // Null unless weights can be converted to this format.
  void (*from_floats)(const float* weights, size_t count, std::byte* stored);

  size_t stored_row_bytes(int columns) const {
    return row_scale_bytes + size_t(columns / stored_columns) * stored_bytes;
  }
  size_t panel_bytes(int columns) const { return size_t((columns + block_columns - 1) / block_columns) * block_bytes; }
};

std::span<const Format> all_formats();

// Throws std::invalid_argument for an unknown name.
const Format& find_format(std::string_view name);

}  // namespace kt
