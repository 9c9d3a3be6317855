add_subdirectory(calibration)
add_subdirectory(disk)
add_subdirectory(group)
add_subdirectory(nccl)
add_subdirectory(store)
add_subdirectory(layers)
caravan_library(step_layout SOURCES step/step_layout.cc USES caravan_model)
caravan_library(stage
  SOURCES stage.cc step/decode_loop.cc step/layer_stack.cc step/step_input.cc step/step_output.cc
  USES caravan_model
  PRIVATE_USES caravan_calibration caravan_cpu caravan_cuda caravan_disk caravan_layers caravan_step_layout
)

caravan_library(worker
  SOURCES
    inbox.cc
    membership.cc
    session.cc
    stage_manager.cc
    stage_runner.cc
    worker.cc
  USES caravan_group_port caravan_nccl caravan_proto caravan_stage
)
