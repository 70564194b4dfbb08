// Packs rows as a file stores them into a panel, fast enough to do so each time that a mapped expert is used.
// The rows are transposed first. A vector then has the same word of many rows, and a format moves its bits in all at
// once. Here S has `Words`, one register of uint32_t, and load(from, stride), which fills each 128 bits from another
// row.
#pragma once

#include "kernels/kernels.h"

namespace kt {

// Some of a panel's rows, a lane for each. A field of a stored block stands for that field in every one of them.
template <class S>
struct RowWords {
  using Words = typename S::Words;
  static constexpr int kLanes = sizeof(Words) / sizeof(uint32_t);

  const Line* lines;        // the transposed bytes
  size_t block_offset;      // where the stored block starts among those
  const std::byte* stored;  // and where the first row has it
  int first_row;

  KT_INLINE Words word(const uint8_t* bytes) const { return read<sizeof(uint32_t)>(bytes); }

  template <class Field>
  KT_INLINE Words get(const Field& field) const {
    return read<sizeof field>(&field) & (~0u >> (32 - 8 * sizeof field));
  }

  // Keeps the low bits of each word.
  template <class Value>
  KT_INLINE void put(Words words, Value (&to)[kPanelRows]) const {
    using Bits =
        std::conditional_t<sizeof(Value) == 1, uint8_t, std::conditional_t<sizeof(Value) == 2, uint16_t, uint32_t>>;
    typedef Bits Narrow __attribute__((vector_size(kLanes * sizeof(Bits))));
    const Narrow narrow = __builtin_convertvector(words, Narrow);
    std::memcpy(static_cast<void*>(to + first_row), &narrow, sizeof narrow);
  }

  template <class Field, class Value>
  KT_INLINE void copy(const Field& field, Value (&to)[kPanelRows]) const {
    static_assert(sizeof(Field) == sizeof(Value));
    put(read<sizeof field>(&field), to);
  }

 private:
  template <size_t Bytes>
  KT_INLINE Words read(const void* field) const {
    const size_t offset = block_offset + (static_cast<const std::byte*>(field) - stored);
    const int shift = offset % 4 * 8;
    const Words low = line(offset / 4) >> shift;
    return shift + 8 * Bytes <= 32 ? low : low | line(offset / 4 + 1) << (32 - shift);
  }

  KT_INLINE Words line(size_t index) const {
    Words words;
    std::memcpy(&words, lines[index].row + first_row, sizeof words);
    return words;
  }
};

// Gives the float types a stored block and its pack function too.
template <class F>
struct Packable : F {};

template <class F>
  requires requires { typename F::Block::Element; }
struct Packable<F> : F {
  using Block = typename F::Block;
  using Stored = std::conditional_t<sizeof(Block) == sizeof(Line), uint32_t, uint16_t>;

  static KT_INLINE void pack(const Stored& stored, const auto& rows, Block& block) {
    rows.copy(stored, reinterpret_cast<Stored(&)[kPanelRows]>(block));
  }
};

template <EightBitFloats F>
struct Packable<F> : F {
  using Stored = E4M3[F::Block::kColumns];

  static KT_INLINE void pack(const Stored& stored, const auto& rows, typename F::Block& block) {
    for (int column = 0; column < F::Block::kColumns; column += 4) {
      KT_UNROLL(I, 4, { rows.copy(stored[column + I], block.values[column + I]); });
    }
  }
};

template <class S>
class PackKernels {
  using Words = typename S::Words;
  static constexpr int kLanes = RowWords<S>::kLanes;
  static constexpr size_t kChunk = 16;  // bytes of each row that are transposed at once

  // Within each 128 bits, alternates runs of `Run` words from one half of a and of b.
  template <int Run, int Half, int... I>
  static KT_INLINE Words zip(Words a, Words b, std::integer_sequence<int, I...>) {
    constexpr auto source = [](int i) {
      return i / 4 * 4 + 2 * Half + (Run == 1 ? i % 4 / 2 : i % 2) + i / Run % 2 * kLanes;
    };
#ifdef __clang__
    return __builtin_shufflevector(a, b, source(I)...);
#else
    return __builtin_shuffle(a, b, Words{source(I)...});
#endif
  }

  static KT_INLINE void transpose(const std::byte* from, size_t stride, Line* to) {
    constexpr std::make_integer_sequence<int, kLanes> kAll;
    KT_UNROLL(Part, kPanelRows / kLanes, {
      Words rows[4];
      KT_UNROLL(I, 4, { rows[I] = S::load(from + (Part * kLanes + I) * stride, 4 * stride); });
      KT_UNROLL(I, 4, {
        const Words words =
            zip<2, I % 2>(zip<1, I / 2>(rows[0], rows[1], kAll), zip<1, I / 2>(rows[2], rows[3], kAll), kAll);
        std::memcpy(to[I].row + Part * kLanes, &words, sizeof words);
      });
    });
  }

  // `bytes` of each row from `at` on.
  [[gnu::noinline]] static void transpose_run(const Pack& pack, size_t at, size_t bytes, Line* to) {
    const std::byte *from = pack.rows + at, *next = pack.next ? pack.next + at * kPanelRows / 2 : from;
    const size_t readable = pack.count == kPanelRows ? pack.end - (from + (kPanelRows - 1) * pack.stride) : 0;
    size_t done = 0;
    for (; done < bytes && done + kChunk <= readable; done += kChunk, to += 4) {
      KT_UNROLL(I, 2, { __builtin_prefetch(next + done * kPanelRows / 2 + I * sizeof(Line), 0, 2); });
      transpose(from + done, pack.stride, to);
    }
    for (; done < bytes; done += kChunk, to += 4) {
      std::byte padded[kPanelRows][kChunk] = {};
      for (int row = 0; row < pack.count; row++) {
        std::memcpy(padded[row], from + row * pack.stride + done, bytes - done < kChunk ? bytes - done : kChunk);
      }
      transpose(padded[0], kChunk, to);
    }
  }

  // For a row that ends inside a block.
  static void clear(Line* lines, size_t from, size_t to) {
    for (size_t at = from; at < to; at++) {
      for (uint32_t& word : lines[at / 4].row) word &= (1u << at % 4 * 8) - 1;
    }
  }

 public:
  template <class F>
  [[gnu::flatten]] static void pack(const Pack& pack) {
    using Block = typename F::Block;
    using Stored = typename F::Stored;
    constexpr size_t kBlocks = sizeof(Stored) >= 64 ? 1 : sizeof(Stored) > 4 ? 8 : 64, kRun = kBlocks * sizeof(Stored);
    size_t at = 0;
    if constexpr (HasRowScale<F>) at = sizeof(typename F::RowScale);
    const size_t end = at + pack.columns * sizeof(Stored) / Block::kColumns;
    alignas(sizeof(Line)) Line lines[(kRun + kChunk - 1) / kChunk * 4];
    auto* block = reinterpret_cast<Block*>(pack.panel);
    for (; at < end; at += kRun) {
      const size_t bytes = end - at < kRun ? end - at : kRun,
                   blocks = kBlocks == 1 ? 1 : (bytes - 1) / sizeof(Stored) + 1;
      transpose_run(pack, at, bytes, lines);
      if (bytes % sizeof(Stored)) clear(lines, bytes, blocks * sizeof(Stored));
      for (size_t offset = 0; offset < blocks * sizeof(Stored); offset += sizeof(Stored), block++) {
        const std::byte* stored = pack.rows + at + offset;
#pragma GCC unroll 1
        for (int row = 0; row < kPanelRows; row += kLanes) {
          F::pack(*reinterpret_cast<const Stored*>(stored), RowWords<S>{lines, offset, stored, row}, *block);
        }
      }
    }
    if constexpr (HasRowScale<F>) {
      typename F::RowScale d[kPanelRows] = {};
      for (int row = 0; row < pack.count; row++) std::memcpy(d + row, pack.rows + row * pack.stride, sizeof d[0]);
      while (block != reinterpret_cast<Block*>(pack.panel)) std::memcpy((--block)->d, d, sizeof d);
    }
  }
};

template <class S, class... Formats>
constexpr Packers packer_table(FormatList<Formats...>) {
  return {{PackKernels<S>::template pack<Packable<Formats>>...}};
}

}  // namespace kt
