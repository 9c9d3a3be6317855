// The stream access that a library such as NCCL needs to work in a device's memory. Streams are native handles, such as
// cudaStream_t. Only the device's thread may use them, unless noted otherwise.
#pragma once

#include <memory>

#include "base/status.h"
#include "kernels/rows.h"

namespace caravan::kernels {

// A stream that runs concurrently with the device's operations, and waits for none of them.
class SideStream {
 public:
  virtual ~SideStream() = default;

  virtual void* handle() const = 0;

  // Whether all that was put on it has run. Never waits.
  virtual StatusOr<bool> Idle() const = 0;
};

class Streams {
 public:
  virtual ~Streams() = default;

  // Makes the device current for the calling thread. Any thread may call it.
  virtual void MakeCurrent() const = 0;

  // Starts all operations so far and returns their stream: what is put on it runs after them, before later ones, and in
  // no graph. Fails if any of them was dropped.
  //
  // The device does not see what the library writes, so it must be memory that only Copy() and Add() read.
  virtual StatusOr<void*> Flush() = 0;

  virtual StatusOr<std::unique_ptr<SideStream>> NewSideStream() = 0;

  // out += in, as one of the device's operations. Each sum is rounded as the host rounds it.
  virtual void Add(Rows in, Rows out) = 0;
};

}  // namespace caravan::kernels
