caravan_library(formats SOURCES format.cc USES caravan_base PRIVATE_USES absl::strings)
target_compile_options(caravan_formats PRIVATE -O2)

caravan_library(sampler SOURCES cpu/sampler.cc USES caravan_base)
# Its loops are left to the vectorizer, and their bits must be the GPU's.
target_compile_options(caravan_sampler PRIVATE -O3 -fno-trapping-math -ffp-contract=off)
add_subdirectory(quantize)
add_subdirectory(cpu)
add_subdirectory(cuda)
