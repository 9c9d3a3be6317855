caravan_test(quantizer
  SOURCES choice_test.cc imatrix_test.cc output_test.cc
  USES caravan_probe caravan_quantizer caravan_stage caravan_tiny_model
)
