#include "formats/format.h"

#include <array>
#include <stdexcept>
#include <string>

#include "formats/all.h"

namespace kt {
namespace {

template <class F>
void pack_quantized(const std::byte* stored, int rows, int columns, std::byte* panel) {
  const int blocks = columns / F::Block::kColumns;
  const auto* from = reinterpret_cast<const typename F::Stored*>(stored);
  auto* to = reinterpret_cast<typename F::Block*>(panel);
  for (int block = 0; block < blocks; block++) {
    for (int row = 0; row < rows; row++) F::pack(from[row * blocks + block], to[block], row);
  }
}

template <class Block>
void read_quantized_row(const std::byte* panel, int row, int columns, float* out) {
  constexpr int kGroups = Block::kColumns / Block::kGroup;
  for (const Block& block : std::span(reinterpret_cast<const Block*>(panel), columns / Block::kColumns)) {
    uint8_t codes[Block::kColumns], scales[2 * kGroups] = {1};
    for (int slice = 0; slice < Block::kColumns / kSliceColumns; slice++) {
      block.codes[slice].get_row(row, codes + slice * kSliceColumns);
    }
    if constexpr (Block::kHasScales) block.scales.get_row(row, scales);
    for (int group = 0; group < kGroups; group++) {
      const float step = to_float(block.d[0][row]) * static_cast<int8_t>(scales[group]);
      float depth = 0;
      if constexpr (Block::kHasMins) depth = to_float(block.d[1][row]) * scales[kGroups + group];
      for (int i = 0; i < Block::kGroup; i++) {
        *out++ = step * static_cast<float>(codes[group * Block::kGroup + i] - Block::kZero) - depth;
      }
    }
  }
}

template <class F>
void quantize(const float* weights, size_t count, std::byte* stored) {
  auto* blocks = reinterpret_cast<typename F::Stored*>(stored);
  for (size_t i = 0; i < count; i += F::Block::kColumns) F::quantize(weights + i, *blocks++);
}

template <class Block>
void pack_floats(const std::byte* stored, int rows, int columns, std::byte* panel) {
  const auto* from = reinterpret_cast<const typename Block::Element*>(stored);
  auto* to = reinterpret_cast<Block*>(panel);
  int column = 0;
  for (; column + Block::kColumns <= columns; column += Block::kColumns, to++) {
    for (int row = 0; row < rows; row++) {
      std::memcpy(to->values[row], from + size_t(row) * columns + column, sizeof to->values[row]);
    }
  }
  for (int i = 0; column + i < columns; i++) {
    for (int row = 0; row < rows; row++) to->values[row][i] = from[size_t(row) * columns + column + i];
  }
}

template <class Block>
void read_float_row(const std::byte* panel, int row, int columns, float* out) {
  const auto* blocks = reinterpret_cast<const Block*>(panel);
  for (int i = 0; i < columns; i++) out[i] = to_float(blocks[i / Block::kColumns].values[row][i % Block::kColumns]);
}

template <class Element>
void widen(const std::byte* stored, size_t count, float* out) {
  for (size_t i = 0; i < count; i++) out[i] = to_float(reinterpret_cast<const Element*>(stored)[i]);
}

template <class F>
constexpr Format describe(int index) {
  using Block = typename F::Block;
  Format format{};
  format.name = F::kName;
  format.index = index;
  format.block_columns = Block::kColumns;
  format.block_bytes = sizeof(Block);
  if constexpr (Quantized<F>) {
    static_assert(sizeof(Block) == kPanelRows * sizeof(typename F::Stored), "packing must not grow the weights");
    format.stored_columns = Block::kColumns;
    format.stored_bytes = sizeof(typename F::Stored);
    format.pack = pack_quantized<F>;
    format.read_row = read_quantized_row<Block>;
    if constexpr (requires { F::quantize; }) format.from_floats = quantize<F>;
  } else {
    format.stored_columns = 1;
    format.stored_bytes = sizeof(typename Block::Element);
    format.pack = pack_floats<Block>;
    format.read_row = read_float_row<Block>;
    format.to_floats = widen<typename Block::Element>;
  }
  return format;
}

template <class... Formats>
constexpr auto describe_all(FormatList<Formats...>) {
  int index = 0;
  return std::array{describe<Formats>(index++)...};
}

constexpr auto kFormats = describe_all(AllFormats{});

}  // namespace

std::span<const Format> all_formats() { return kFormats; }

const Format& find_format(std::string_view name) {
  for (const Format& format : kFormats) {
    if (name == format.name) return format;
  }
  throw std::invalid_argument("unknown weight format " + std::string(name));
}

}  // namespace kt
