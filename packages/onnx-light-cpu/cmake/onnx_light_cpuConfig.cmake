# Gives onnx_light::cpu, wherever the runtime is installed.
include(CMakeFindDependencyMacro)
find_dependency(onnx_light)
include("${CMAKE_CURRENT_LIST_DIR}/onnx_light_cpuTargets.cmake")
