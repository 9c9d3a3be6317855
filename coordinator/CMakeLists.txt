find_package(nlohmann_json REQUIRED)
find_package(yaml-cpp REQUIRED)

caravan_library(planner
  SOURCES
    config/cluster_config.cc
    config/cluster_file.cc
    config/cluster_keys.cc
    config/resources.cc
    plan/cost/gpu_costs.cc
    plan/cost/prediction.cc
    plan/cost/probe.cc
    plan/cost/share_costs.cc
    plan/cost/speed.cc
    plan/cost/stage_costs.cc
    plan/cost/stage_times.cc
    plan/cost/work.cc
    plan/layer_splitter.cc
    plan/draft.cc
    plan/layout.cc
    plan/moves.cc
    plan/partition.cc
    plan/parts.cc
    plan/plan.cc
    plan/plan_json.cc
    plan/refusal.cc
    plan/sizing.cc
  USES caravan_cuda caravan_model
  # yaml-cpp 0.8 renamed its target.
  PRIVATE_USES caravan_cpu caravan_quantize caravan_text nlohmann_json::nlohmann_json
    $<IF:$<TARGET_EXISTS:yaml-cpp::yaml-cpp>,yaml-cpp::yaml-cpp,yaml-cpp>
)

add_subdirectory(schedule)
add_subdirectory(text)

caravan_library(coordinator
  SOURCES
    cluster_status.cc
    coordinator.cc
    deployment.cc
    mask_sender.cc
    members/active_pipeline.cc
    members/cluster_listener.cc
    members/failures/failure_handler.cc
    members/failures/process_manager.cc
    members/failures/watchdog.cc
    members/join_handler.cc
    members/keep_alive_launcher.cc
    members/lifecycle.cc
    members/plans/assigner.cc
    members/plans/assignment.cc
    members/plans/link_survey.cc
    members/plans/rescale_policy.cc
    members/plans/rescaler.cc
    members/plans/startup.cc
    members/plans/weight_loader.cc
    members/supervisor.cc
    members/workers/hello.cc
    members/workers/worker_health.cc
    members/workers/worker_record.cc
    members/workers/worker_registry.cc
    members/workers/worker_session.cc
  USES caravan_planner caravan_proto caravan_scheduler
)

add_subdirectory(monitor)
add_subdirectory(http)
