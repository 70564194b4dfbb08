// The formats see a GPU as one more instruction set, whose vector is a single lane: threadIdx.x is the panel's row.
// So half a warp reads a whole line, and any format unpacks here by the code that it has for the CPU.
#pragma once

#include "cuda/kernels/common.cuh"
#include "formats/all.h"

// By format. The host fills in those that a model needs.
extern "C" {
__device__ uint32_t codebooks[kt::AllFormats::kCount][2048];
}

namespace kt::cuda {

struct Lane {
  using Ints = uint32_t;
  using Floats = float;

  static KT_DEVICE Ints zero_ints() { return 0; }
  static KT_DEVICE Ints splat_int(uint32_t value) { return value; }
  static KT_DEVICE float splat(float value) { return value; }
  static KT_DEVICE float as_floats(Ints bits) { return __uint_as_float(bits); }
  static KT_DEVICE float to_floats(Ints v) { return static_cast<float>(static_cast<int>(v)); }

  static KT_DEVICE Ints load_words(const void* from) { return __ldg(static_cast<const uint32_t*>(from) + threadIdx.x); }
  static KT_DEVICE Ints load_shorts(const void* from) {
    return __ldg(static_cast<const uint16_t*>(from) + threadIdx.x);
  }
  static KT_DEVICE Ints load_bytes(const void* from) { return __ldg(static_cast<const uint8_t*>(from) + threadIdx.x); }
  static KT_DEVICE float load(const float* from) { return as_floats(load_words(from)); }
  static KT_DEVICE float load(const Half* from) { return from_half(load_shorts(from)); }
  // Each value over E4M3::kHalfScale. No card needs an FP8 instruction for this.
  static KT_DEVICE float load(const E4M3* from) {
    return from_half(static_cast<int8_t>(load_bytes(from)) * 128 & 0xbfff);
  }

  template <int Shift, uint32_t Mask>
  static KT_DEVICE Ints bits(Ints v) {
    return v >> (Shift > 0 ? Shift : 0) << (Shift < 0 ? -Shift : 0) & Mask;
  }

  static KT_DEVICE Ints shift_right(Ints v, int count) { return v >> count; }

  template <const auto& Table>
  static KT_DEVICE Ints lookup(Ints v) {
    return lookup_among<Table, 0, sizeof(Table)>(v);
  }

  template <class Book>
  static KT_DEVICE Ints gather(Ints index) {
    return __ldg(entries_of(static_cast<Book*>(nullptr)) + index);
  }

 private:
  template <int Count>
  struct Words {
    uint32_t at[Count];
  };

  // __byte_perm picks from eight bytes, so both halves of a larger table are looked up and a bit chooses between them.
  template <const auto& Table, int First, int Count>
  static KT_DEVICE Ints lookup_among(Ints v) {
    // Bits of each byte of v, from `shift` up, as the four nibbles that __byte_perm takes.
    const auto nibbles = [&](int shift) {
      const uint32_t bytes = shift || sizeof Table > 16 ? v >> shift & 0x0f0f0f0f : v;
      return __byte_perm(bytes | bytes >> 4, 0, 0x4420);
    };
    if constexpr (Count == 8) {
      constexpr auto kWords = std::bit_cast<Words<sizeof Table / 4>>(Table);
      constexpr uint32_t kLow = kWords.at[First / 4], kHigh = kWords.at[First / 4 + 1];
      return __byte_perm(kLow, kHigh, nibbles(0) & 0x7777);
    } else {
      constexpr int kHalf = Count / 2;
      return __byte_perm(lookup_among<Table, First, kHalf>(v), lookup_among<Table, First + kHalf, kHalf>(v),
                         0x3210 | (nibbles(Count / 32) & 0x8888) >> 1);
    }
  }

  template <class Format, int Entries, int Values>
  static KT_DEVICE const uint32_t* entries_of(Codebook<Format, Entries, Values>*) {
    static_assert(sizeof(uint32_t) * Entries <= sizeof codebooks[0]);
    constexpr int kIndex = AllFormats::index_of<Format>();
    return codebooks[kIndex];
  }
};

using Slice = float[kSliceColumns];

// An index that is not a constant would move the array out of its registers.
template <class T, int Count>
KT_DEVICE T pick(const T (&values)[Count], int index) {
  T result = values[0];
#pragma unroll
  for (int i = 1; i < Count; i++) result = index == i ? values[i] : result;
  return result;
}

// Each of these gives this lane's weights in one slice of a panel, with zeros beyond the last column.
template <class Block>
  requires requires { typename Block::Shape; }
KT_DEVICE void unpack(const Block* panel, int slice, int, Slice& weights) {
  constexpr int kGroups = kSliceColumns / Block::kGroup, kSteps = Block::kGroup / kStepColumns;
  const Block& block = panel[slice / Block::kSlices];
  const auto factors = block.template factors<Lane>();
  const auto codes = block.template slice<Lane>(slice % Block::kSlices);
  const auto byte = [&](int i) { return float(static_cast<int8_t>(pick(factors.bytes, i / 4) >> i % 4 * 8)); };
  KT_UNROLL(Group, kGroups, {
    [[maybe_unused]] const int group = slice % Block::kSlices * kGroups + Group;
    float step = pick(factors.d, Block::kHasFloats ? group : 0), offset = 0;
    if constexpr (Block::kHasScales) step *= byte(group);
    if constexpr (Block::kHasMins) offset = -factors.d[1] * byte(Block::kGroups + group);
    if constexpr (Block::kHasOffset) offset = factors.d[1];
    KT_UNROLL(Step, kSteps, {
      const uint32_t four = codes.template step<Group * kSteps + Step>();
      KT_UNROLL(I, kStepColumns, {
        // As the low byte of 2^23, a code becomes a float without the slow conversion instruction.
        const float value = Lane::as_floats(__byte_perm(four, 0x4b000000, 0x7440 + I)) - (0x1p23f + Block::kZero);
        weights[(Group * kSteps + Step) * kStepColumns + I] = fmaf(step, value, offset);
      });
    });
  });
}

template <class Block>
  requires requires { Block::kScales; }
KT_DEVICE void unpack(const Block* panel, int slice, int, Slice& weights) {
  constexpr int kSlices = Block::kColumns / kSliceColumns;
  const Block& block = panel[slice / kSlices];
  const float scale = block.template factor<Lane>(slice % kSlices * kSliceColumns / Block::kGroup);
#pragma unroll
  for (int i = 0; i < kSliceColumns; i++)
    weights[i] = scale * Lane::load(block.values[slice % kSlices * kSliceColumns + i]);
}

template <class Value, int Columns>
KT_DEVICE void unpack(const FloatBlock<Value, Columns>* panel, int slice, int columns, Slice& weights) {
#pragma unroll
  for (int i = 0; i < kSliceColumns; i += Columns) {
    const int column = slice * kSliceColumns + i;
    if constexpr (Columns == 2) {
      const uint32_t pair = column < columns ? Lane::load_words(panel + column / 2) : 0;
      weights[i] = Lane::as_floats(pair << 16), weights[i + 1] = Lane::as_floats(pair & 0xffff0000);
    } else {
      weights[i] = column < columns ? Lane::load(panel[column].values[0]) : 0;
    }
  }
}

template <class... Formats>
KT_DEVICE void unpack_any(FormatList<Formats...>, int format, const std::byte* panel, int slice, int columns,
                          Slice& weights) {
  int index = 0;
  const auto in = [&]<class Block>(const Block*) {
    if (format != index++) return false;
    unpack(reinterpret_cast<const Block*>(panel), slice, columns, weights);
    return true;
  };
  if (!(in(static_cast<const typename Formats::Block*>(nullptr)) || ...)) __builtin_unreachable();
}

// The branch is the same for a whole warp. It lets one kernel serve every format, and one launch several formats.
KT_DEVICE void unpack(int format, const std::byte* panel, int slice, int columns, Slice& weights) {
  unpack_any(AllFormats{}, format, panel, slice, columns, weights);
}

}  // namespace kt::cuda
