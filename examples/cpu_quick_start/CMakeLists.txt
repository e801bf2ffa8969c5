cmake_minimum_required(VERSION 3.19...4.1)
project(cpu_quick_start LANGUAGES CXX)

find_package(onnx_light REQUIRED)

add_executable(cpu_quick_start main.cpp)
target_link_libraries(cpu_quick_start PRIVATE onnx_light::cpu)
