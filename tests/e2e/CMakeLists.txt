add_executable(write_tiny_model write_tiny_model.cc)
target_link_libraries(write_tiny_model PRIVATE caravan_tiny_model)

foreach(name openai_client commands real_model)
  add_test(NAME e2e.${name} COMMAND sh ${CMAKE_CURRENT_SOURCE_DIR}/run_pytest.sh test_${name}.py)
  set_tests_properties(e2e.${name} PROPERTIES
    ENVIRONMENT "CARAVAN_BUILD=${PROJECT_BINARY_DIR}"
    SKIP_RETURN_CODE 77
    TIMEOUT 1200
  )
endforeach()
