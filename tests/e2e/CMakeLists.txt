add_executable(write_tiny_model write_tiny_model.cc)
target_link_libraries(write_tiny_model PRIVATE caravan_tiny_model)

# Each test_NAME.py of this folder is the test e2e.NAME.
file(GLOB files RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} CONFIGURE_DEPENDS test_*.py)
foreach(file IN LISTS files)
  string(REGEX REPLACE "^test_(.*)\\.py$" "e2e.\\1" name ${file})
  add_test(NAME ${name} COMMAND sh ${CMAKE_CURRENT_SOURCE_DIR}/run_pytest.sh ${file})
  set_tests_properties(${name} PROPERTIES
    ENVIRONMENT "CARAVAN_BUILD=${PROJECT_BINARY_DIR}"
    SKIP_RETURN_CODE 77
    TIMEOUT 1200
  )
endforeach()
