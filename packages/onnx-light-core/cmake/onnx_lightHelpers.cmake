# For the CMake files of onnx-light's own packages.
include_guard(GLOBAL)

# Sets `result` to the version that the core's Python package states.
function(onnx_light_package_version result)
  set(source "${CMAKE_CURRENT_SOURCE_DIR}/src/onnx_light/__init__.py")
  file(READ "${source}" text)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS "${source}")
  string(REGEX MATCH "\n__version__ = \"([0-9]+\\.[0-9]+\\.[0-9]+)" found "${text}")
  set(${result} "${CMAKE_MATCH_1}" PARENT_SCOPE)
endfunction()

# Unoptimised kernels are many times slower. A project that embeds this one keeps its own choice.
function(onnx_light_default_to_release)
  if(CMAKE_PROJECT_NAME MATCHES "^onnx_light(_sdk|_cpu)?$" AND NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
    set(CMAKE_BUILD_TYPE Release CACHE STRING "The build type" FORCE)
  endif()
endfunction()

# Builds an extension module, which `cmake --install --prefix SOURCE_FOLDER` puts in its package's sources.
function(onnx_light_add_extension target name destination)
  find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)
  execute_process(COMMAND "${Python_EXECUTABLE}" -c "import pybind11; print(pybind11.get_include())"
    OUTPUT_VARIABLE pybind11_include OUTPUT_STRIP_TRAILING_WHITESPACE RESULT_VARIABLE failed)
  if(failed)
    message(FATAL_ERROR "The Python extensions need pybind11: ${Python_EXECUTABLE} -m pip install pybind11")
  endif()
  # pip installs pybind11 in a new place for each build. A copy keeps its path and dates, so nothing is rebuilt.
  file(GLOB_RECURSE pybind11_headers RELATIVE "${pybind11_include}" "${pybind11_include}/*.h")
  foreach(header ${pybind11_headers})
    configure_file("${pybind11_include}/${header}" "pybind11/${header}" COPYONLY)
  endforeach()
  Python_add_library(${target} MODULE WITH_SOABI ${ARGN})
  target_include_directories(${target} SYSTEM PRIVATE "${CMAKE_CURRENT_BINARY_DIR}/pybind11")
  target_compile_features(${target} PRIVATE cxx_std_17)
  set_target_properties(${target} PROPERTIES OUTPUT_NAME ${name} CXX_VISIBILITY_PRESET hidden)
  file(RELATIVE_PATH relative "${CMAKE_SOURCE_DIR}" "${PROJECT_SOURCE_DIR}/${destination}")
  install(TARGETS ${target} LIBRARY DESTINATION "${relative}")
endfunction()
