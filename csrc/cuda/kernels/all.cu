// Every kernel, in the one fatbin that the extension embeds. Each takes one struct, which
// ktransformers/backends/cuda/kernels.py fills field by field.
// No anonymous namespace here: nvcc names it after the file's path, and builds would differ.
#include "cuda/kernels/attention_plain.cuh"
#include "cuda/kernels/attention_tensor.cuh"
#include "cuda/kernels/gated_delta.cuh"
#include "cuda/kernels/matmul_tensor.cuh"
#include "cuda/kernels/matvec.cuh"
#include "cuda/kernels/moe.cuh"
#include "cuda/kernels/rope.cuh"
#include "cuda/kernels/rowwise.cuh"
#include "cuda/kernels/sparse.cuh"
#include "cuda/kernels/streams.cuh"
#include "cuda/kernels/weights.cuh"
