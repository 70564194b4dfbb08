cmake_minimum_required(VERSION 3.26)

# The doctor stops a build that is bound to fail, before CMake meets the fault in words of its own. It also says how
# many compilers fit in memory.
if(Python_EXECUTABLE AND NOT CMAKE_TOOLCHAIN_FILE)
  if(CMAKE_CXX_COMPILER)
    set(KT_COMPILER_CHOICE "CMAKE_ARGS=-DCMAKE_CXX_COMPILER='${CMAKE_CXX_COMPILER}'")
  endif()
  execute_process(
    COMMAND "${CMAKE_COMMAND}" -E env ${KT_COMPILER_CHOICE} "${Python_EXECUTABLE}" -B -c
            "import sys; sys.path.insert(0, '.'); from doctor.gates import before_build; print(before_build())"
    WORKING_DIRECTORY "${CMAKE_CURRENT_SOURCE_DIR}"
    RESULT_VARIABLE KT_DOOMED OUTPUT_VARIABLE KT_JOBS OUTPUT_STRIP_TRAILING_WHITESPACE)
  if(KT_DOOMED)
    message(FATAL_ERROR "The cause and the cure are above.")
  endif()
  set_property(GLOBAL APPEND PROPERTY JOB_POOLS compilers=${KT_JOBS})
  set(CMAKE_JOB_POOL_COMPILE compilers)
endif()

project(ktransformers LANGUAGES CXX)

option(KT_WERROR "Treat compiler warnings as errors" OFF)
option(KT_EMULATE_AVX512 "Run the AVX-512 kernels on an AVX2 processor, slowly, to test them" OFF)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)

find_package(Threads REQUIRED)
find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
find_package(nanobind CONFIG REQUIRED)

set(KT_WARNINGS -Wall -Wextra $<$<BOOL:${KT_WERROR}>:-Werror>)

add_library(kt_native STATIC
  csrc/formats/format.cpp
  csrc/formats/q4_k.cpp
  csrc/formats/q8_0.cpp
  csrc/kernels/dispatch.cpp
  csrc/kernels/portable/kernels.cpp
  csrc/ops/attention.cpp
  csrc/ops/experts.cpp
  csrc/ops/linear.cpp
  csrc/ops/matrix.cpp
  csrc/ops/plan.cpp
  csrc/ops/product.cpp
  csrc/ops/rotary.cpp
  csrc/ops/rowwise.cpp
  csrc/ops/sample.cpp
  csrc/runtime/bandwidth.cpp
  csrc/runtime/memory.cpp
  csrc/runtime/pool.cpp
  csrc/runtime/step.cpp
  csrc/runtime/topology.cpp
)
target_include_directories(kt_native PUBLIC csrc)
target_link_libraries(kt_native PUBLIC Threads::Threads)
# Results must not depend on which multiplies the compiler fuses, nor on a fast-math flag in the user's CXXFLAGS.
# errno and floating-point traps are never looked at, and minding them would keep loops from vectorising.
target_compile_options(kt_native PRIVATE
  ${KT_WARNINGS} -fno-fast-math -ffp-contract=off -fno-math-errno -fno-trapping-math)

# Only these files may use instructions beyond the baseline. The choice among them is made at run time.
if(CMAKE_SYSTEM_PROCESSOR MATCHES "^(x86_64|AMD64|amd64)$")
  set(KT_AVX2 -mavx2 -mfma -mf16c)
  set(KT_AVX512 ${KT_AVX2} -mavx512f -mavx512dq -mavx512bw -mavx512vl -mavx512vnni)
  set(KT_BFLOAT ${KT_AVX512} -mavx512bf16)
  if(KT_EMULATE_AVX512)
    set(KT_AVX512 ${KT_AVX2} -Wno-psabi -include "${CMAKE_CURRENT_SOURCE_DIR}/tests/native/emulated_avx512.h")
    set(KT_BFLOAT ${KT_AVX512})
  endif()
  target_sources(kt_native PRIVATE
    csrc/kernels/avx2/kernels.cpp csrc/kernels/avx512/kernels.cpp csrc/kernels/avx512/bfloat.cpp)
  target_compile_definitions(kt_native PRIVATE KT_X86 KT_EMULATE_AVX512=$<BOOL:${KT_EMULATE_AVX512}>)
  set_source_files_properties(csrc/kernels/avx2/kernels.cpp PROPERTIES COMPILE_OPTIONS "${KT_AVX2}")
  set_source_files_properties(csrc/kernels/avx512/kernels.cpp PROPERTIES COMPILE_OPTIONS "${KT_AVX512}")
  set_source_files_properties(csrc/kernels/avx512/bfloat.cpp PROPERTIES COMPILE_OPTIONS "${KT_BFLOAT}")
endif()

nanobind_add_module(_core NB_STATIC NB_SUPPRESS_WARNINGS csrc/python/module.cpp)
target_link_libraries(_core PRIVATE kt_native)
target_compile_options(_core PRIVATE ${KT_WARNINGS})
target_compile_definitions(_core PRIVATE KT_COMPILER="${CMAKE_CXX_COMPILER_ID} ${CMAKE_CXX_COMPILER_VERSION}")

# With its own copy of libstdc++, the extension does not care which one conda or another library loaded first.
# Some distributions package the static library apart, and a build must not fail for want of it.
if(CMAKE_SYSTEM_NAME STREQUAL "Linux")
  include(CheckLinkerFlag)
  check_linker_flag(CXX -static-libstdc++ KT_HAS_STATIC_LIBSTDCXX)
  if(KT_HAS_STATIC_LIBSTDCXX)
    target_link_options(_core PRIVATE -static-libstdc++ "LINKER:--exclude-libs,ALL")
  endif()
endif()

install(TARGETS _core LIBRARY DESTINATION ktransformers)
