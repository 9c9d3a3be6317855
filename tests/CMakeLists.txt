find_package(GTest REQUIRED)
include(GoogleTest)

add_subdirectory(support)
foreach(folder base kernels model proto worker coordinator cli cluster fuzz e2e)
  add_subdirectory(${folder})
endforeach()
