add_library(caravan_text_support STATIC reply_support.cc template_support.cc text_support.cc)
target_link_libraries(caravan_text_support PUBLIC caravan_model caravan_test_support caravan_text GTest::gmock)

caravan_test(text
  SOURCES
    calls_test.cc
    chat_test.cc
    constraint_test.cc
    jinja_test.cc
    output_decoder_test.cc
    templates_test.cc
    tokenizer_test.cc
  USES caravan_text_support
)

add_executable(check_templates check_templates.cc)
target_link_libraries(check_templates PRIVATE caravan_text_support)

find_package(benchmark REQUIRED)
add_executable(text_benchmark text_benchmark.cc)
target_link_libraries(text_benchmark PRIVATE caravan_text_support benchmark::benchmark)
