caravan_test(text
  SOURCES
    chat_test.cc
    jinja_test.cc
    output_decoder_test.cc
    text_support.cc
    tokenizer_test.cc
  USES caravan_model caravan_text
)
