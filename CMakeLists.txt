# The C++ SDK: the runtime and the CPU plugin as static libraries. docs/cpp.md lists the options.
cmake_minimum_required(VERSION 3.19...4.1)
project(onnx_light_sdk LANGUAGES CXX)

option(ONNX_LIGHT_BUILD_CPU "Build the CPU plugin too" ON)

enable_testing()
add_subdirectory(packages/onnx-light-core)
if(ONNX_LIGHT_BUILD_CPU)
  add_subdirectory(packages/onnx-light-cpu)
endif()
