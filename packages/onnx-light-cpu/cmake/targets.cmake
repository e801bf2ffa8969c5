# Which compilers can build the CPU plugin, and for which instruction sets.

function(onnx_light_cpu_require_compiler)
  set(compiler "${CMAKE_CXX_COMPILER_ID}")
  if(MSVC)
    set(cause "it is Microsoft's compiler, or takes that one's options")
  elseif(compiler STREQUAL "GNU" AND WIN32)
    set(cause "GCC does not align vectors on the stack on Windows")
  elseif(compiler STREQUAL "GNU" AND CMAKE_CXX_COMPILER_VERSION VERSION_LESS 12)
    set(cause "GCC has the vector operations that it needs only from version 12")
  elseif(NOT compiler MATCHES "GNU|Clang")
    set(cause "it needs the vector types of GCC or clang")
  else()
    return()
  endif()
  message(FATAL_ERROR "${compiler} ${CMAKE_CXX_COMPILER_VERSION} cannot build onnx-light-cpu: ${cause}.\n"
    "Install clang, set the environment variable CXX to clang++, and try again.\n"
    "The runtime also works without the plugin, only slower: pip install packages/onnx-light-core, "
    "or with CMake -DONNX_LIGHT_BUILD_CPU=OFF.")
endfunction()

# Sets `result` to the instruction sets to compile for. simd/target.h picks one of them at run time.
# A universal build for macOS has several processors, and gets the sets of each.
function(onnx_light_cpu_targets result)
  set(processors "${CMAKE_SYSTEM_PROCESSOR}")
  if(CMAKE_OSX_ARCHITECTURES)
    set(processors "${CMAKE_OSX_ARCHITECTURES}")
  endif()
  set(${result} baseline PARENT_SCOPE)
  if(processors MATCHES "x86_64|amd64|AMD64")
    set(${result} baseline avx2 avx512 PARENT_SCOPE)
  endif()
endfunction()
