find_package(CLI11 REQUIRED)
find_package(CURL REQUIRED)
find_package(absl REQUIRED)
pkg_check_modules(LIBEDIT REQUIRED IMPORTED_TARGET libedit)

# What talks to a running cluster.
caravan_library(client
  SOURCES
    api_client.cc
    conversation.cc
    line_reader.cc
    plain_text.cc
    workload.cc
  USES caravan_text
  PRIVATE_USES absl::strings CURL::libcurl PkgConfig::LIBEDIT
)

# Everything but `main`, so that tests can link it.
caravan_library(cli
  SOURCES
    admin_client.cc
    bench.cc
    benchmark.cc
    calibrate.cc
    chat.cc
    cluster_flags.cc
    command.cc
    completion.cc
    corpus.cc
    credentials.cc
    divergence.cc
    down.cc
    drain.cc
    flags.cc
    inspect.cc
    launch/draft_cluster.cc
    launch/launcher.cc
    launch/local_host.cc
    launch/machine_report.cc
    launch/remote_host.cc
    launch/routes.cc
    local_cluster.cc
    node.cc
    perplexity.cc
    plan.cc
    planning.cc
    prompt.cc
    pull.cc
    quantize.cc
    run.cc
    scale.cc
    ssh.cc
    status.cc
    table.cc
    tokenize.cc
    up.cc
    window_scores.cc
    worker.cc
    worker_table.cc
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
