find_package(CLI11 REQUIRED)
find_package(CURL REQUIRED)
find_package(absl REQUIRED)
pkg_check_modules(LIBEDIT REQUIRED IMPORTED_TARGET libedit)

# What talks to a running cluster.
caravan_library(client
  SOURCES
    client/api_client.cc
    client/line_reader.cc
    client/plain_text.cc
    client/terminal_chat.cc
    measure/workload.cc
  USES caravan_text
  PRIVATE_USES absl::strings CURL::libcurl PkgConfig::LIBEDIT
)

# Everything but `main`, so that tests can link it.
caravan_library(cli
  SOURCES
    client/admin_client.cc
    client/worker_table.cc
    cluster_flags.cc
    command.cc
    commands/bench.cc
    commands/calibrate.cc
    commands/chat.cc
    commands/credentials.cc
    commands/down.cc
    commands/drain.cc
    commands/inspect.cc
    commands/node.cc
    commands/perplexity.cc
    commands/plan.cc
    commands/prompt.cc
    commands/pull.cc
    commands/quantize.cc
    commands/run.cc
    commands/scale.cc
    commands/status.cc
    commands/tokenize.cc
    commands/up.cc
    commands/worker.cc
    completion.cc
    flags.cc
    launch/draft_cluster.cc
    launch/local_cluster.cc
    launch/local_host.cc
    launch/machine_report.cc
    launch/planning.cc
    launch/process_launcher.cc
    launch/remote_host.cc
    launch/routes.cc
    launch/ssh.cc
    measure/benchmark.cc
    measure/corpus.cc
    measure/divergence.cc
    measure/window_scores.cc
    table.cc
  USES
    caravan_client
    caravan_cpu
    caravan_http
    caravan_model
    caravan_probe
    caravan_quantize
    caravan_quantizer
    caravan_worker
)

add_executable(caravan main.cc)
target_link_libraries(caravan PRIVATE caravan_cli CLI11::CLI11)
target_compile_definitions(caravan PRIVATE CARAVAN_VERSION="${PROJECT_VERSION}")
