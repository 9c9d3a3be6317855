cmake_minimum_required(VERSION 3.25)
project(caravan VERSION 0.1.0 LANGUAGES C CXX)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})

option(CARAVAN_BUILD_TESTS "Build the tests and benchmarks" ON)

find_package(PkgConfig REQUIRED)
find_package(Threads REQUIRED)
set(CMAKE_FIND_PACKAGE_TARGETS_GLOBAL ON)  # a library found in one folder serves them all
include(cmake/Targets.cmake)

foreach(folder base kernels model proto worker coordinator cli)
  add_subdirectory(${folder})
endforeach()
include(cmake/Install.cmake)

if(CARAVAN_BUILD_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
