// The subcommands, in the order of the help. Each line is
// CARAVAN_COMMAND(factory, name, the lowest LogLevel that is shown without --verbose, summary)

// Starting a cluster
CARAVAN_COMMAND(NewRunCommand, "run", kWarning, "Start a cluster for one answer or a chat")
CARAVAN_COMMAND(NewPlanCommand, "plan", kWarning, "Show which worker would hold what")
CARAVAN_COMMAND(NewUpCommand, "up", kInfo, "Start a cluster and serve until stopped")

// Using one
CARAVAN_COMMAND(NewPromptCommand, "prompt", kWarning, "Get one answer from a running cluster")
CARAVAN_COMMAND(NewChatCommand, "chat", kWarning, "Chat with a running cluster")
CARAVAN_COMMAND(NewStatusCommand, "status", kWarning, "Show a running cluster's state and workers")
CARAVAN_COMMAND(NewScaleCommand, "scale", kWarning, "Change a node's number of workers while it serves")
CARAVAN_COMMAND(NewDrainCommand, "drain", kWarning, "Move a node's share to the other nodes")
CARAVAN_COMMAND(NewDownCommand, "down", kWarning, "Stop a running cluster")

// Its two roles
CARAVAN_COMMAND(NewCoordinatorCommand, "coordinator", kInfo, "Run only the coordinator, for a service manager")
CARAVAN_COMMAND(NewWorkerCommand, "worker", kInfo, "Run one worker, for a service manager")
CARAVAN_COMMAND(NewCredentialsCommand, "credentials", kWarning, "Make the credentials that those two share")

// What `plan` and `up` run on other nodes
CARAVAN_COMMAND(NewProbeCommand, "probe", kWarning, "Describe this machine's memory, cores and GPUs, as JSON")
CARAVAN_COMMAND(NewKeeperCommand, "keeper", kWarning, "Run a node's workers for `up`, which starts it over ssh")

// Checkpoints
CARAVAN_COMMAND(NewPullCommand, "pull", kInfo, "Download a model, or put each node's share of it on that node")
CARAVAN_COMMAND(NewInspectCommand, "inspect", kWarning, "List a model's architecture, tensors and formats")
CARAVAN_COMMAND(NewTokenizeCommand, "tokenize", kWarning, "Turn text or a conversation into token ids")
CARAVAN_COMMAND(NewQuantizeCommand, "quantize", kInfo, "Write a checkpoint of a given size or format")
CARAVAN_COMMAND(NewCalibrateCommand, "calibrate", kInfo, "Gather an importance matrix from a text")

// Measuring
CARAVAN_COMMAND(NewBenchCommand, "bench", kInfo, "Measure speed, beside this machine's limits")
CARAVAN_COMMAND(NewPerplexityCommand, "perplexity", kInfo, "Measure quality, alone or against another model")
