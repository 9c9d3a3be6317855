find_package(nlohmann_json REQUIRED)
find_package(yaml-cpp REQUIRED)

caravan_library(planner
  SOURCES
    cluster_config.cc
    cluster_file.cc
    cluster_keys.cc
    plan.cc
    plan/cutter.cc
    plan/draft.cc
    plan/gpu_costs.cc
    plan/layout.cc
    plan/moves.cc
    plan/partition.cc
    plan/parts.cc
    plan/prediction.cc
    plan/probe.cc
    plan/refusal.cc
    plan/share_costs.cc
    plan/sizing.cc
    plan/speed.cc
    plan/stage_costs.cc
    plan/stage_times.cc
    plan/work.cc
    plan_json.cc
    resources.cc
  USES caravan_cuda caravan_model
  # yaml-cpp 0.8 renamed its target.
  PRIVATE_USES caravan_cpu caravan_quantize nlohmann_json::nlohmann_json
    $<IF:$<TARGET_EXISTS:yaml-cpp::yaml-cpp>,yaml-cpp::yaml-cpp,yaml-cpp>
)

add_subdirectory(schedule)
add_subdirectory(text)

caravan_library(coordinator
  SOURCES
    attended_crew.cc
    cluster_status.cc
    coordinator.cc
    deployment.cc
    link_survey.cc
    mask_sender.cc
    members/casting.cc
    members/changing.cc
    members/keeper.cc
    members/lineup.cc
    members/losing.cc
    members/orders.cc
    members/rescaler.cc
    members/roster.cc
    members/seat.cc
    members/starting.cc
    reception.cc
    supervisor.cc
  USES caravan_planner caravan_proto caravan_scheduler
)

add_subdirectory(monitor)
add_subdirectory(http)
