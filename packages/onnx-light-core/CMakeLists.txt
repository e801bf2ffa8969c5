cmake_minimum_required(VERSION 3.19...4.1)
include("${CMAKE_CURRENT_LIST_DIR}/cmake/onnx_lightHelpers.cmake")
onnx_light_package_version(version)
project(onnx_light VERSION ${version} LANGUAGES CXX)
onnx_light_default_to_release()

# Naming an interpreter asks for the extension module.
set(python_is_named OFF)
if(Python_EXECUTABLE AND CMAKE_PROJECT_NAME MATCHES "^onnx_light(_sdk|_cpu)?$")
  set(python_is_named ON)
endif()
option(ONNX_LIGHT_BUILD_PYTHON "Build the extension module onnx_light._native" ${python_is_named})
option(ONNX_LIGHT_BUILD_TESTS "Build the runtime's C++ tests" OFF)
option(ONNX_LIGHT_INSTALL "Install the C++ libraries, headers and CMake files" ON)

include(GNUInstallDirs)
find_package(Threads REQUIRED)

set(flags "")
if(NOT MSVC)
  set(flags -ffp-contract=off -Wall -Wextra)
endif()
file(GLOB_RECURSE sources CONFIGURE_DEPENDS native/runtime/*.cpp native/kernels/*.cpp)
file(GLOB sdk_sources CONFIGURE_DEPENDS native/sdk/*.cpp)
set(headers "${PROJECT_SOURCE_DIR}/src/onnx_light/include")

add_library(onnx_light STATIC ${sources} ${sdk_sources})
add_library(onnx_light::onnx_light ALIAS onnx_light)
set_target_properties(onnx_light PROPERTIES POSITION_INDEPENDENT_CODE ON)
target_compile_features(onnx_light PUBLIC cxx_std_17)
target_compile_definitions(onnx_light PUBLIC ONNX_LIGHT_LINKED)
target_compile_options(onnx_light PRIVATE ${flags})
target_include_directories(onnx_light
  PUBLIC "$<BUILD_INTERFACE:${headers}>" "$<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>")
target_link_libraries(onnx_light PUBLIC Threads::Threads)

if(ONNX_LIGHT_BUILD_PYTHON)
  file(GLOB python_sources CONFIGURE_DEPENDS native/python/*.cpp)
  onnx_light_add_extension(onnx_light_python _native src/onnx_light
    ${sources} ${python_sources})
  target_compile_options(onnx_light_python PRIVATE ${flags})
  target_include_directories(onnx_light_python PRIVATE "${headers}")
  target_link_libraries(onnx_light_python PRIVATE Threads::Threads)
endif()

if(ONNX_LIGHT_BUILD_TESTS)
  enable_testing()
  file(GLOB test_sources CONFIGURE_DEPENDS tests/cpp/*.cpp)
  add_executable(onnx_light_tests ${test_sources})
  target_compile_options(onnx_light_tests PRIVATE ${flags} $<$<NOT:$<BOOL:${MSVC}>>:-O0>)  # quick to build
  target_link_libraries(onnx_light_tests PRIVATE onnx_light)
  add_test(NAME runtime COMMAND onnx_light_tests)
endif()

if(ONNX_LIGHT_INSTALL)
  include(CMakePackageConfigHelpers)
  set(config "${CMAKE_INSTALL_LIBDIR}/cmake/onnx_light")
  write_basic_package_version_file(onnx_lightConfigVersion.cmake COMPATIBILITY SameMajorVersion)
  install(TARGETS onnx_light EXPORT onnx_lightTargets)
  install(EXPORT onnx_lightTargets NAMESPACE onnx_light:: DESTINATION "${config}")
  install(DIRECTORY "${headers}/" TYPE INCLUDE)
  install(FILES cmake/onnx_lightConfig.cmake cmake/onnx_lightHelpers.cmake
    "${PROJECT_BINARY_DIR}/onnx_lightConfigVersion.cmake" DESTINATION "${config}")
endif()
