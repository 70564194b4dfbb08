#include "formats/format.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <stdexcept>
#include <string>

#include "formats/all.h"

namespace kt {
namespace {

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
concept TakesScales = requires(typename F::Block block) { F::set_scale(block, 0, 0, 1.0f); };

template <size_t Groups>
bool has_nan(const E4M3 (&values)[Groups][kPanelRows]) {
  const auto* bytes = reinterpret_cast<const uint8_t*>(values);
  uint8_t largest = 0;
  for (size_t i = 0; i < sizeof values; i++) largest = std::max<uint8_t>(largest, bytes[i] & 0x7f);
  return is_nan({largest});
}

template <class F, class Scale>
void pack_scales_of(const StoredRows& stored, int first, int columns, typename F::Block* block) {
  constexpr int kColumns = F::Block::kColumns;
  int group_columns = kColumns, rows = kPanelRows;
  if constexpr (requires { F::kScaleColumns; }) group_columns = F::kScaleColumns;
  if constexpr (EightBitFloats<F>) rows = F::Block::kScales;
  const std::byte* of_row[kPanelRows];  // rows past the last repeat it
  for (int row = 0; row < rows; row++) of_row[row] = stored.scales.of_row(std::min(first + row, stored.count - 1));
  for (int start = 0; start < columns; start += kColumns, block++) {
    for (int group = 0; group < kColumns / group_columns; group++) {
      const int index = std::min(start + group * group_columns, columns - 1) / stored.scales.tile_columns;
      for (int row = 0; row < rows; row++) F::set_scale(*block, group, row, value_at<Scale>(of_row[row], index));
    }
    if constexpr (std::is_same_v<F, NVFP4_PAIRS>) block->scale = has_nan(block->d) ? NAN : stored.scales.second;
    if constexpr (EightBitFloats<F>) {
      if (!has_nan(block->values)) continue;
      for (int i = 0; i < kColumns * kPanelRows; i++) {
        if (is_nan(block->values[i / kPanelRows][i % kPanelRows])) F::set_scale(*block, 0, i % kPanelRows, NAN);
      }
    }
  }
}

template <class F>
void pack_scales(const StoredRows& stored, int first, int columns, std::byte* panel) {
  constexpr std::array kByType{pack_scales_of<F, float>, pack_scales_of<F, Half>, pack_scales_of<F, BFloat>,
                               pack_scales_of<F, E8M0>, pack_scales_of<F, E4M3>};
  kByType[static_cast<int>(stored.scales.type)](stored, first, columns, reinterpret_cast<typename F::Block*>(panel));
}

template <class F>
void quantize(const float* weights, size_t count, std::byte* stored) {
  auto* blocks = reinterpret_cast<typename F::Stored*>(stored);
  for (size_t i = 0; i < count; i += F::Block::kColumns) F::quantize(weights + i, *blocks++);
}

template <class Element>
void widen(const std::byte* stored, size_t count, float* out) {
  for (size_t i = 0; i < count; i++) out[i] = to_float(value_at<Element>(stored, i));
}

template <class F>
constexpr Format describe(int index) {
  using Block = typename F::Block;
  Format format{};
  format.name = F::kName;
  format.index = index;
  format.block_columns = Block::kColumns;
  format.block_bytes = sizeof(Block);
  if constexpr (TakesScales<F>) format.pack_scales = pack_scales<F>;
  if constexpr (Quantized<F>) {
    static_assert(TakesScales<F> || HasRowScale<F> || sizeof(Block) == kPanelRows * sizeof(typename F::Stored),
                  "packing must not grow the weights");
    format.stored_columns = Block::kColumns;
    format.stored_bytes = sizeof(typename F::Stored);
    if constexpr (HasRowScale<F>) format.row_scale_bytes = sizeof(typename F::RowScale);
    if constexpr (requires { F::quantize; }) format.from_floats = quantize<F>;
    if constexpr (requires { typename F::Book; }) {
      format.codebook_entries = F::Book::kEntries;
      format.set_codebook = F::Book::set;
    }
  } else if constexpr (EightBitFloats<F>) {
    format.stored_columns = format.stored_bytes = 1;
  } else {
    format.stored_columns = 1;
    format.stored_bytes = sizeof(typename Block::Element);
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

Scales::Type Scales::type_named(std::string_view name) {
  constexpr std::array<std::string_view, 5> kNames{"F32", "F16", "BF16", "E8M0", "F8_E4M3"};
  const auto found = std::ranges::find(kNames, name);
  if (found == kNames.end()) throw std::invalid_argument("unknown type of scales " + std::string(name));
  return static_cast<Type>(found - kNames.begin());
}

std::span<const Format> all_formats() { return kFormats; }

const Format& find_format(std::string_view name) {
  for (const Format& format : kFormats) {
    if (name == format.name) return format;
  }
  throw std::invalid_argument("unknown weight format " + std::string(name));
}

}  // namespace kt
