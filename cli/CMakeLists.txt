find_package(CLI11 REQUIRED)

# Everything but `main`, so that tests can link it.
caravan_library(cli
  SOURCES
    command.cc
    flags.cc
    table.cc
  USES
    caravan_base
)

add_executable(caravan main.cc)
target_link_libraries(caravan PRIVATE caravan_cli CLI11::CLI11)
target_compile_definitions(caravan PRIVATE CARAVAN_VERSION="${PROJECT_VERSION}")
# It runs once, and optimizing the option parser takes longer than building the rest of this folder.
target_compile_options(caravan PRIVATE -O0)
