// The subcommands, in the order of the help. Each line is
// CARAVAN_COMMAND(its factory, its name, the least LogLevel that it shows without --verbose, its summary)

// Starting a cluster

// Using one

// Its two roles

// Checkpoints

// Measuring
