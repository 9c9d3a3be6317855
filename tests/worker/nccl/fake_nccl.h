// A working fake of the NCCL calls that Caravan makes, over host memory. Ranks may be threads or processes: they
// rendezvous and pass messages in a folder under $FAKE_NCCL_FOLDER, where each receive leaves a file named *.wanted.
//
// As in NCCL, a rank whose peer is dead waits for ever, and every call answers ncclInProgress at first. What NCCL
// leaves undefined ends the process: ends of a transfer that differ in length, a call while another is in progress, any
// use after an abort, two threads inside at once, and aborting one communicator of a thread while another lives.
//
// On a stream from NewStream(), a transfer runs later, once both ends have been posted, and only then reads its buffer.
// On any other, a call stays in progress until its receives are done, and its sends are copied at once.
#pragma once

namespace fake_nccl {

void* NewStream();

// Whether its transfers have run or been aborted.
bool IsIdle(void* stream);

// Gives every communicator of this process ncclRemoteError.
void BreakNetwork();

int LiveCommunicators();

}  // namespace fake_nccl
