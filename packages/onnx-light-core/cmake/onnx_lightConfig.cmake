# Gives onnx_light::onnx_light, and onnx_light::cpu if the CPU plugin is installed in the same prefix.
include(CMakeFindDependencyMacro)
find_dependency(Threads)
include("${CMAKE_CURRENT_LIST_DIR}/onnx_lightTargets.cmake")
include("${CMAKE_CURRENT_LIST_DIR}/onnx_lightHelpers.cmake")
if(NOT CMAKE_PROJECT_NAME STREQUAL "onnx_light_cpu")
  include("${CMAKE_CURRENT_LIST_DIR}/../onnx_light_cpu/onnx_light_cpuTargets.cmake" OPTIONAL)
endif()
