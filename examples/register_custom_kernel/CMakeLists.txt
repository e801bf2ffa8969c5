cmake_minimum_required(VERSION 3.19...4.1)
project(register_custom_kernel LANGUAGES CXX)

find_package(onnx_light REQUIRED)

add_executable(register_custom_kernel main.cpp)
target_link_libraries(register_custom_kernel PRIVATE onnx_light::onnx_light)
