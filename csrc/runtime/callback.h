#pragma once

namespace kt {

// What one extension hands the other, in a capsule, to be called from a CUDA stream. It never throws or takes the GIL.
struct Callback {
  static constexpr const char* kName = "ktransformers.callback";
  void (*function)(void*);
  void* argument;
};

}  // namespace kt
