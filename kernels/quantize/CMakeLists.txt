caravan_library(quantize SOURCES quantize.cc USES caravan_formats)
# Its loops are left to the vectorizer, and every machine must get the same bytes from them.
target_compile_options(caravan_quantize PRIVATE -O2 -fno-trapping-math -ffp-contract=off)
