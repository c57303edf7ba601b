cmake_minimum_required(VERSION 3.20)
project(knn_native LANGUAGES CXX)

option(KNN_NATIVE_PYTHON "Build the Python extension, and not only the engine" ON)
option(KNN_NATIVE_SANITIZE "Build with AddressSanitizer and UndefinedBehaviorSanitizer" OFF)
option(KNN_NATIVE_WERROR "Treat warnings as errors" OFF)

set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)

add_library(knn_options INTERFACE)
target_include_directories(knn_options INTERFACE cpp)
# The same bits everywhere: the compiler must not fuse a product into a sum.
target_compile_options(knn_options INTERFACE -ffp-contract=off -fno-math-errno -Wall -Wextra)
# GCC 12 can take an address in its own optimised loop for a null pointer, conclude that the rest
# of the function never runs, and drop the calls to it.
target_compile_options(knn_options INTERFACE
  "$<$<COMPILE_LANG_AND_ID:CXX,GNU>:-fno-delete-null-pointer-checks>")
if(KNN_NATIVE_WERROR)
  target_compile_options(knn_options INTERFACE -Werror)
endif()
if(KNN_NATIVE_SANITIZE)
  set(sanitize -fsanitize=address,undefined -fno-sanitize-recover=all)
  target_compile_options(knn_options INTERFACE ${sanitize} -fno-omit-frame-pointer)
  target_link_options(knn_options INTERFACE ${sanitize})
endif()

file(GLOB engine_sources CONFIGURE_DEPENDS cpp/search/*.cpp cpp/learn/*.cpp)
add_library(knn_engine STATIC cpp/kernels/dispatch.cpp ${engine_sources})
find_package(Threads REQUIRED)
target_link_libraries(knn_engine PUBLIC knn_options Threads::Threads)
find_package(OpenMP COMPONENTS CXX)
if(OpenMP_CXX_FOUND)
  target_link_libraries(knn_engine PRIVATE OpenMP::OpenMP_CXX)
endif()

# One copy of the kernels. cpp/kernels/dispatch.cpp checks the CPU for every flag given here.
function(add_target name header)
  add_library(knn_${name} OBJECT cpp/kernels/target.cpp)
  target_link_libraries(knn_${name} PRIVATE knn_options)
  target_compile_definitions(knn_${name} PRIVATE
    KNN_TARGET=${name} KNN_SIMD_HEADER="simd/${header}.hpp")
  # GCC 12 warns about the undefined operands inside its own AVX-512 intrinsics.
  target_compile_options(knn_${name} PRIVATE ${ARGN}
    "$<$<CXX_COMPILER_ID:GNU>:-Wno-maybe-uninitialized;-Wno-uninitialized>")
  target_sources(knn_engine PRIVATE $<TARGET_OBJECTS:knn_${name}>)
endfunction()

add_target(portable portable)
set(processor "${CMAKE_SYSTEM_PROCESSOR}")
if(CMAKE_OSX_ARCHITECTURES)
  set(processor "${CMAKE_OSX_ARCHITECTURES}")
endif()
if(processor MATCHES "^(x86_64|amd64|AMD64)$")
  set(avx2 -mavx2 -mfma -mf16c -mpopcnt)
  set(avx512 ${avx2} -mavx512f -mavx512bw -mavx512dq -mavx512vl)
  add_target(avx2 avx2 ${avx2})
  add_target(avx512 avx512 ${avx512})
  add_target(avx512_vnni avx512 ${avx512} -mavx512vnni)
elseif(processor MATCHES "^(aarch64|arm64)$")
  add_target(neon neon -march=armv8.2-a+dotprod)
endif()

if(KNN_NATIVE_PYTHON)
  find_package(Python REQUIRED COMPONENTS Interpreter Development.Module)
  find_package(pybind11 CONFIG REQUIRED)
  file(GLOB binding_sources CONFIGURE_DEPENDS cpp/bindings/*.cpp)
  pybind11_add_module(_core NO_EXTRAS ${binding_sources})
  target_link_libraries(_core PRIVATE knn_engine)
  install(TARGETS _core DESTINATION knn_native)
  add_subdirectory(cpp/cuda)
endif()
