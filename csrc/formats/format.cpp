#include "formats/format.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <stdexcept>
#include <string>

#include "formats/all.h"

namespace kt {
namespace {

int rows_from(const StoredRows& stored, int first) { return std::min(kPanelRows, stored.count - first); }

// A kernel would read it as 480, so packing makes a NaN of its scale.
bool is_nan(E4M3 value) { return (value.bits & 0x7f) == 0x7f; }

// A file promises no alignment.
template <class Value>
Value value_at(const std::byte* bytes, size_t index) {
  Value value;
  std::memcpy(&value, bytes + index * sizeof value, sizeof value);
  return value;
}

template <class F>
concept TakesScales = requires(typename F::Stored stored, typename F::Block block) { F::pack(stored, 1.0f, block, 0); };

template <class F>
concept HasRowScale = requires { typename F::RowScale; };

// The scales of one panel's rows.
class PanelScales {
 public:
  PanelScales(const StoredRows& stored, int first) : scales_(stored.scales) {
    for (int row = 0; scales_.data && row < rows_from(stored, first); row++) rows_[row] = scales_.of_row(first + row);
  }

  void move_to(int column) { index_ = column / scales_.tile_columns; }
  float operator[](int row) const { return scales_.read(rows_[row], index_); }
  E4M3 e4m3(int row) const { return value_at<E4M3>(rows_[row], index_); }

 private:
  const Scales& scales_;
  const std::byte* rows_[kPanelRows] = {};
  int index_ = 0;
};

template <class F>
void pack_quantized(const StoredRows& stored, int first, int columns, std::byte* panel) {
  const int rows = rows_from(stored, first);
  const size_t stride = stored.stride;
  const std::byte* data = stored.data + first * stride;
  auto* to = reinterpret_cast<typename F::Block*>(panel);
  PanelScales scales(stored, first);
  for (int block = 0; block < columns / F::Block::kColumns; block++) {
    if constexpr (TakesScales<F>) scales.move_to(block * F::Block::kColumns);
    for (int row = 0; row < rows; row++) {
      const std::byte* blocks = data + row * stride;
      if constexpr (HasRowScale<F>) {
        to[block].d[row] = value_at<typename F::RowScale>(blocks, 0);
        blocks += sizeof(typename F::RowScale);
      }
      const auto& from = reinterpret_cast<const typename F::Stored*>(blocks)[block];
      if constexpr (TakesScales<F>) {
        F::pack(from, scales[row], to[block], row);
      } else {
        F::pack(from, to[block], row);
      }
    }
  }
}

void pack_nvfp4_pairs(const StoredRows& stored, int first, int columns, std::byte* panel) {
  using Block = NVFP4_PAIRS::Block;
  pack_quantized<NVFP4_PAIRS>(stored, first, columns, panel);
  const int rows = rows_from(stored, first);
  auto* to = reinterpret_cast<Block*>(panel);
  PanelScales scales(stored, first);
  for (int column = 0; column < columns; column += Block::kColumns, to++) {
    bool has_nan = false;
    for (int group = 0; group < Block::kGroups; group++) {
      scales.move_to(column + group * Block::kGroup);
      for (int row = 0; row < rows; row++) has_nan |= is_nan(to->d[group][row] = scales.e4m3(row));
    }
    to->scale = has_nan ? NAN : stored.scales.second;
  }
}

template <class F>
void quantize(const float* weights, size_t count, std::byte* stored) {
  auto* blocks = reinterpret_cast<typename F::Stored*>(stored);
  for (size_t i = 0; i < count; i += F::Block::kColumns) F::quantize(weights + i, *blocks++);
}

// Interleaves the rows' bytes, in four rounds that each pair row i with row i + 8. Each round vectorises.
template <int Columns>
void transpose(uint8_t (&tile)[kPanelRows * Columns], uint8_t* __restrict out) {
  constexpr int kHalf = kPanelRows * Columns / 2;
  const auto zip = [](const uint8_t* __restrict from, uint8_t* __restrict to) {
    for (int i = 0; i < kHalf; i++) to[2 * i] = from[i], to[2 * i + 1] = from[kHalf + i];
  };
  uint8_t other[2 * kHalf];
  zip(tile, other), zip(other, tile), zip(tile, other), zip(other, out);
}

template <class Block>
void pack_fp8(const StoredRows& stored, int first, int columns, std::byte* panel) {
  const int rows = rows_from(stored, first);
  auto* to = reinterpret_cast<Block*>(panel);
  PanelScales scales(stored, first);
  for (int column = 0; column < columns; column += Block::kColumns, to++) {
    uint8_t tile[kPanelRows * Block::kColumns] = {};
    for (int at = 0; at < std::min(Block::kColumns, columns - column); at += Block::kGroup) {
      scales.move_to(column + at);
      for (int row = 0; row < std::min(rows, Block::kScales); row++)
        to->set_scale(at / Block::kGroup, row, scales[row]);
    }
    for (int row = 0; row < rows; row++) {
      const auto* from = reinterpret_cast<const uint8_t*>(stored.data + (first + row) * stored.stride) + column;
      uint8_t *codes = tile + row * Block::kColumns, largest = 0;
      std::copy_n(from, std::min(Block::kColumns, columns - column), codes);
      for (int i = 0; i < Block::kColumns; i++) largest = std::max<uint8_t>(largest, codes[i] & 0x7f);
      if (is_nan({largest})) to->set_scale(0, row, NAN);
    }
    transpose<Block::kColumns>(tile, reinterpret_cast<uint8_t*>(to->values));
  }
}

template <class Block>
void pack_floats(const StoredRows& stored, int first, int columns, std::byte* panel) {
  constexpr size_t kSize = sizeof(typename Block::Element);
  const int rows = rows_from(stored, first);
  const size_t stride = stored.stride;
  const std::byte* from = stored.data + first * stride;
  auto* to = reinterpret_cast<Block*>(panel);
  for (; columns >= Block::kColumns; columns -= Block::kColumns, from += Block::kColumns * kSize, to++) {
    for (int row = 0; row < rows; row++) std::memcpy(to->values[row], from + row * stride, Block::kColumns * kSize);
  }
  for (int row = 0; columns > 0 && row < rows; row++)
    std::memcpy(to->values[row], from + row * stride, columns * kSize);
}

template <class Element>
void widen(const std::byte* stored, size_t count, float* out) {
  for (size_t i = 0; i < count; i++) out[i] = to_float(value_at<Element>(stored, i));
}

template <class Element>
float read_scale(const std::byte* row, int index) {
  return to_float(value_at<Element>(row, index));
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
    constexpr bool kTwoScales = std::is_same_v<F, NVFP4_PAIRS>, kTakesScales = TakesScales<F> || kTwoScales;
    static_assert(kTakesScales || HasRowScale<F> || sizeof(Block) == kPanelRows * sizeof(typename F::Stored),
                  "packing must not grow the weights");
    format.stored_columns = Block::kColumns;
    format.stored_bytes = sizeof(typename F::Stored);
    if constexpr (HasRowScale<F>) format.row_scale_bytes = sizeof(typename F::RowScale);
    format.takes_scales = kTakesScales;
    format.pack = kTwoScales ? pack_nvfp4_pairs : pack_quantized<F>;
    if constexpr (requires { F::quantize; }) format.from_floats = quantize<F>;
    if constexpr (requires { typename F::Book; }) {
      format.codebook_entries = F::Book::kEntries;
      format.set_codebook = F::Book::set;
    }
  } else if constexpr (EightBitFloats<F>) {
    format.stored_columns = format.stored_bytes = 1;
    format.takes_scales = true;
    format.pack = pack_fp8<Block>;
  } else {
    format.stored_columns = 1;
    format.stored_bytes = sizeof(typename Block::Element);
    format.pack = pack_floats<Block>;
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

Scales::Read Scales::reader(std::string_view type) {
  if (type == "F32") return read_scale<float>;
  if (type == "F16") return read_scale<Half>;
  if (type == "BF16") return read_scale<BFloat>;
  if (type == "E8M0") return read_scale<E8M0>;
  if (type == "F8_E4M3") return read_scale<E4M3>;
  throw std::invalid_argument("unknown type of scales " + std::string(type));
}

std::span<const Format> all_formats() { return kFormats; }

const Format& find_format(std::string_view name) {
  for (const Format& format : kFormats) {
    if (name == format.name) return format;
  }
  throw std::invalid_argument("unknown weight format " + std::string(name));
}

}  // namespace kt
