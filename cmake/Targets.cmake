# The kinds of target that the project builds, and the options that they share.

add_library(caravan_options INTERFACE)
target_include_directories(caravan_options INTERFACE ${PROJECT_SOURCE_DIR})
# Designated initializers leave out the fields that keep their defaults. A switch that forgets an enumerator, such as
# a new activation, must not compile.
target_compile_options(caravan_options INTERFACE
  "$<$<COMPILE_LANGUAGE:CXX>:-Wall;-Wextra;-Wshadow;-Werror=switch;-Wno-missing-field-initializers>")

# caravan_library(NAME SOURCES ... [USES ...] [PRIVATE_USES ...]) defines caravan_NAME.
function(caravan_library name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "SOURCES;USES;PRIVATE_USES")
  add_library(caravan_${name} STATIC ${arg_SOURCES})
  target_link_libraries(caravan_${name} PUBLIC caravan_options ${arg_USES} PRIVATE ${arg_PRIVATE_USES})
endfunction()

# caravan_test(NAME SOURCES ... USES ...) defines the GoogleTest program NAME_test.
function(caravan_test name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "SOURCES;USES")
  add_executable(${name}_test ${arg_SOURCES})
  target_link_libraries(${name}_test PRIVATE caravan_test_support GTest::gmock_main ${arg_USES})
  # Optimizing assertion macros takes longer than running them.
  target_compile_options(${name}_test PRIVATE $<$<COMPILE_LANGUAGE:CXX>:-O0>)
  gtest_discover_tests(${name}_test DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT 60 PROPERTIES TIMEOUT 600)
endfunction()
