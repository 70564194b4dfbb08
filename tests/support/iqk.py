"""The types of ik_llama.cpp, read one group at a time. It shares nothing with the product's reader."""

import numpy as np

NUMBERS = {
    **{f"IQ{bits}_K": 135 + bits for bits in range(2, 7)},
    "IQ4_KS": 144,
    "IQ2_KS": 145,
    "IQ4_KSS": 146,
    "IQ5_KS": 152,
    "IQ3_KS": 156,
}
# The float before a row, and the bytes before each block's codes.
HEADS = {
    "IQ2_K": (0, 12),
    "IQ3_K": (0, 14),
    "IQ4_K": (0, 16),
    "IQ5_K": (0, 16),
    "IQ6_K": (0, 20),
    "IQ2_KS": (2, 6),
    "IQ3_KS": (2, 6),
    "IQ4_KS": (4, 8),
    "IQ5_KS": (4, 8),
    "IQ4_KSS": (4, 0),
}
# The lowest level, and then the gap to each next one.
GAPS = {
    2: "-31 18 14 16",
    3: "-63 23 17 13 11 12 15 19",
    4: "-127 23 21 18 16 14 13 12 11 12 12 13 15 16 20 24",
    5: "-126 12 11 11 9 9 9 8 7 7 7 6 6 6 6 6 5 6 6 6 6 6 7 7 8 8 9 9 10 10 12 12",
    6: "-127 6 6 6 5 6 5 5 4 5 5 4 4 4 4 4 3 4 3 4 3 3 3 3 3 3 3 3 3 2 3 3 "
    "3 2 3 3 3 3 2 3 3 3 4 3 3 3 4 4 3 4 4 4 4 5 4 5 5 5 5 6 5 6 6 6",
}
SHIFTS = {2: 5, 3: 4, 4: 4, 5: 2, 6: 1}


def field(block, byte, index, bits):
    """Number `index` of those that start at this byte."""
    return block[:, byte + index * bits // 8] >> index * bits % 8 & 2**bits - 1


def scale_and_flag(type, block, group):
    if type == "IQ4_KSS":
        byte = sum((block[:, 16 * group + 2 * bit] & 1) << bit for bit in range(8))
        return byte // 2 * 2 - 127, byte % 2
    if type in ("IQ4_KS", "IQ5_KS"):
        return block[:, group] // 2 * 2 - 127, block[:, group] % 2
    if type == "IQ2_KS":
        return field(block, 2, group, 4) + 16 * field(block, 1, group, 1) - 16, field(block, 0, group, 1)
    if type == "IQ3_KS":
        low = field(block, 2 + group % 4, group // 4, 4)
        return low + 16 * field(block, 0, group, 1) - 16, field(block, 1, group, 1)
    if type == "IQ2_K":
        scale = field(block, 4, group, 4) - 8
    elif type == "IQ3_K":
        scale = (2 * field(block, 6, group, 4) + 1) * (-1) ** field(block, 4, group, 1)
    elif type == "IQ6_K":
        scale = (block[:, 4 + group] + 128) % 256 - 128
    else:
        scale = field(block, 8, group, 4) + 16 * field(block, 4, group, 2) - 32
    return scale, field(block, 2, group, 1)


def code(type, codes, column):
    bits, (run, at) = int(type[2]), divmod(column, 32)
    if type == "IQ4_KSS":
        word = codes[:, 16 * run + at % 16 // 2 * 2] // 2 * 2 + 256 * codes[:, 16 * run + at % 16 // 2 * 2 + 1]
        return (word ^ word >> 1) >> at % 2 * 8 + at // 16 * 4 & 15
    if bits == 4:
        return field(codes, 16 * run + at % 16, at // 16, 4)
    if bits < 4:
        low = field(codes, run // 4 * 32 + at, run % 4, 2)
        return low + 4 * field(codes, 64 + at, run, 1) if bits == 3 else low
    high = field(codes, 128 + at, run, 1) if bits == 5 else field(codes, 128 + run // 4 * 32 + at, run % 4, 2)
    return field(codes, run // 2 * 32 + at, run % 2, 4) + 16 * high


def row_bytes(type, columns):
    return HEADS[type][0] + columns // 256 * (HEADS[type][1] + 32 * int(type[2]))


def dequantize(type, rows):
    bits, (row_head, head) = int(type[2]), HEADS[type]
    levels, size = np.cumsum([int(gap) for gap in GAPS[bits].split()]), head + 32 * bits
    columns = []
    for start in range(row_head, rows.shape[1], size):
        block = rows[:, start : start + size].astype(np.int64)
        stored = rows[:, :row_head] if row_head else rows[:, start : start + 2]
        factor = np.frombuffer(stored.tobytes(), np.float32 if row_head == 4 else np.float16).astype(np.float32)
        for column in range(256):
            scale, flag = scale_and_flag(type, block, column // (32 if row_head else 16))
            level = levels[code(type, block[:, head:], column)] + SHIFTS[bits] * flag
            columns.append(factor * scale.astype(np.float32) * level.astype(np.float32))
    return np.stack(columns, axis=1)
