// What the rest of the runtime knows of a weight format, without knowing which one it is.
#pragma once

#include <cstddef>
#include <span>
#include <string_view>

namespace kt {

struct Format {
  const char* name;
  int index;
  int stored_columns, stored_bytes;  // one block of one row in a file
  int block_columns, block_bytes;    // one block of a panel

  // Packs up to 16 consecutive rows into a zeroed panel.
  void (*pack)(const std::byte* stored, int rows, int columns, std::byte* panel);
  void (*read_row)(const std::byte* panel, int row, int columns, float* out);
  // Null unless the format is a float type.
  void (*to_floats)(const std::byte* stored, size_t count, float* out);
  // Null unless weights can be converted to this format.
  void (*from_floats)(const float* weights, size_t count, std::byte* stored);

  size_t stored_row_bytes(int columns) const { return size_t(columns / stored_columns) * stored_bytes; }
  size_t panel_bytes(int columns) const { return size_t((columns + block_columns - 1) / block_columns) * block_bytes; }
};

std::span<const Format> all_formats();

// Throws std::invalid_argument for an unknown name.
const Format& find_format(std::string_view name);

}  // namespace kt
