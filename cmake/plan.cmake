# Asks the doctor, before CMake looks at any compiler. It stops a build that is bound to fail, in its own words, and
# otherwise answers with the JSON of doctor/build_plan.py.
if(NOT Python_EXECUTABLE)
  find_program(Python_EXECUTABLE python3 REQUIRED)
endif()
set(KT_CHOICES "")
foreach(name CXX_COMPILER CUDA_COMPILER CUDA_HOST_COMPILER CUDA_ARCHITECTURES TOOLCHAIN_FILE)
  if(CMAKE_${name})
    string(REPLACE ";" " " value "${CMAKE_${name}}")
    string(APPEND KT_CHOICES " -DCMAKE_${name}='${value}'")
  endif()
endforeach()
execute_process(
  COMMAND "${CMAKE_COMMAND}" -E env "CMAKE_ARGS=${KT_CHOICES}" "KT_CUDA=${KT_CUDA}" "${Python_EXECUTABLE}" -B -c
          "import sys; sys.path.insert(0, '.'); from doctor.build_plan import main; main()"
  WORKING_DIRECTORY "${CMAKE_CURRENT_SOURCE_DIR}"
  RESULT_VARIABLE KT_DOOMED OUTPUT_VARIABLE KT_PLAN)
if(KT_DOOMED)
  message(FATAL_ERROR "The cause and the cure are above.")
endif()

string(JSON KT_JOBS GET "${KT_PLAN}" jobs)
set_property(GLOBAL APPEND PROPERTY JOB_POOLS compilers=${KT_JOBS})
set(CMAKE_JOB_POOL_COMPILE compilers)

string(JSON KT_PROVENANCE GET "${KT_PLAN}" provenance)
string(JSON KT_NVCC GET "${KT_PLAN}" nvcc)
if(KT_NVCC)
  set(CMAKE_CUDA_COMPILER "${KT_NVCC}")
  string(JSON CMAKE_CUDA_HOST_COMPILER GET "${KT_PLAN}" host_compiler)
  string(JSON CMAKE_CUDA_ARCHITECTURES GET "${KT_PLAN}" architectures)
  string(JSON KT_NVCC_JOBS GET "${KT_PLAN}" nvcc_jobs)
  set_property(GLOBAL APPEND PROPERTY JOB_POOLS nvcc=${KT_NVCC_JOBS})
endif()
