// How fast memory reads, which bounds the rate of decoding.
#pragma once

#include "runtime/memory.h"
#include "runtime/pool.h"

namespace kt {

// The time that the pool's threads take to read a region once.
double seconds_to_read(Pool& pool, const Region& region);

}  // namespace kt
