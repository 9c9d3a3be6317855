# caravan_communicators calls NCCL, or is a stub that reports its absence. It needs NCCL's header to build, and loads the
# library when a worker first wants it.

find_package(CUDAToolkit 12.8 QUIET)
if(CUDAToolkit_FOUND)
  find_path(CARAVAN_NCCL_HEADERS nccl.h HINTS ${CUDAToolkit_INCLUDE_DIRS} DOC "The folder of nccl.h; OFF for no NCCL")
endif()

if(CUDAToolkit_FOUND AND CARAVAN_NCCL_HEADERS)
  add_library(caravan_nccl_headers INTERFACE)
  target_include_directories(caravan_nccl_headers SYSTEM INTERFACE ${CARAVAN_NCCL_HEADERS} ${CUDAToolkit_INCLUDE_DIRS})
  caravan_library(communicators
    SOURCES communicators.cc library.cc
    USES caravan_base
    PRIVATE_USES caravan_nccl_headers ${CMAKE_DL_LIBS}
  )
else()
  caravan_library(communicators SOURCES absent.cc USES caravan_base)
endif()

caravan_library(nccl
  SOURCES exchange.cc host_streams.cc link.cc unique_ids.cc routes.cc
  USES caravan_communicators caravan_group caravan_model caravan_proto
)
