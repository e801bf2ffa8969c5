# For the CMake files of onnx-light's own packages.
include_guard(GLOBAL)

# Sets `result` to the items of the JSON array that the remaining arguments lead to.
function(onnx_light_json_list result json)
  string(JSON count LENGTH "${json}" ${ARGN})
  set(items "")
  if(count GREATER 0)
    math(EXPR last "${count} - 1")
    foreach(index RANGE ${last})
      string(JSON item GET "${json}" ${ARGN} ${index})
      list(APPEND items "${item}")
    endforeach()
  endif()
  set(${result} "${items}" PARENT_SCOPE)
endfunction()

# Sets `result` to a file's text, and configures again when the file changes.
function(onnx_light_read result path)
  file(READ "${path}" text)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS "${path}")
  set(${result} "${text}" PARENT_SCOPE)
endfunction()

# Sets `result` to the version in the current package's pyproject.toml.
function(onnx_light_package_version result)
  onnx_light_read(text "${CMAKE_CURRENT_SOURCE_DIR}/pyproject.toml")
  string(REGEX MATCH "\nversion = \"([0-9]+\\.[0-9]+\\.[0-9]+)" found "${text}")
  set(${result} "${CMAKE_MATCH_1}" PARENT_SCOPE)
endfunction()

# Unoptimised kernels are many times slower. A project that embeds this one keeps its own choice.
function(onnx_light_default_to_release)
  if(CMAKE_PROJECT_NAME MATCHES "^onnx_light(_sdk|_cpu)?$" AND NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
    set(CMAKE_BUILD_TYPE Release CACHE STRING "The build type" FORCE)
  endif()
endfunction()

# Builds an extension module, which `cmake --install --prefix CHECKOUT` puts in its package's sources.
function(onnx_light_add_extension target name destination)
  find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)
  execute_process(COMMAND "${Python_EXECUTABLE}" -c "import pybind11; print(pybind11.get_include())"
    OUTPUT_VARIABLE pybind11_include OUTPUT_STRIP_TRAILING_WHITESPACE RESULT_VARIABLE failed)
  if(failed)
    message(FATAL_ERROR "The Python extensions need pybind11: ${Python_EXECUTABLE} -m pip install pybind11")
  endif()
  Python_add_library(${target} MODULE WITH_SOABI ${ARGN})
  target_include_directories(${target} SYSTEM PRIVATE "${pybind11_include}")
  target_compile_features(${target} PRIVATE cxx_std_17)
  set_target_properties(${target} PROPERTIES OUTPUT_NAME ${name} CXX_VISIBILITY_PRESET hidden)
  install(TARGETS ${target} LIBRARY DESTINATION "${destination}")
endfunction()
