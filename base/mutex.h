// A mutex that Clang's thread-safety analysis understands; `scripts/lint` runs that analysis.
//
// Mark what a mutex protects with ABSL_GUARDED_BY, and a function or lambda that needs it held with
// ABSL_EXCLUSIVE_LOCKS_REQUIRED. To wait, pass the MutexLock to a std::condition_variable_any. A wait that needs no
// stop token can pass native() to a std::condition_variable instead, which saves locking a second, internal mutex.
//
// absl::Mutex is not used because ThreadSanitizer cannot see inside the distribution's build of it.
#pragma once

#include <absl/base/thread_annotations.h>

#include <mutex>

namespace caravan {

class ABSL_LOCKABLE Mutex {
 public:
  void lock() ABSL_EXCLUSIVE_LOCK_FUNCTION() { mutex_.lock(); }
  void unlock() ABSL_UNLOCK_FUNCTION() { mutex_.unlock(); }
  bool try_lock() ABSL_EXCLUSIVE_TRYLOCK_FUNCTION(true) { return mutex_.try_lock(); }

 private:
  friend class MutexLock;

  std::mutex mutex_;
};

// Holds a mutex until the end of its scope, except between unlock() and lock().
class ABSL_SCOPED_LOCKABLE MutexLock {
 public:
  explicit MutexLock(Mutex& mutex) ABSL_EXCLUSIVE_LOCK_FUNCTION(mutex) : lock_(mutex.mutex_) {}
  ~MutexLock() ABSL_UNLOCK_FUNCTION() = default;

  void lock() ABSL_EXCLUSIVE_LOCK_FUNCTION() { lock_.lock(); }
  void unlock() ABSL_UNLOCK_FUNCTION() { lock_.unlock(); }

  std::unique_lock<std::mutex>& native() { return lock_; }

 private:
  std::unique_lock<std::mutex> lock_;
};

}  // namespace caravan
