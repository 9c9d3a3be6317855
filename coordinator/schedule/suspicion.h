// Whether one request is what makes workers fail.
//
// Tokens that were in flight at two faults are a suspect place. The request goes through it on trial: a slice at a
// time, with nothing else in the pipeline. It is guilty once the same slice has brought down the same stage three times
// in a row.
#pragma once

#include <vector>

namespace caravan {

// Positions in a sequence: `begin` up to but not including `end`.
struct Stretch {
  int begin = 0;
  int end = 0;

  bool Overlaps(const Stretch& other) const { return begin < other.end && other.begin < end; }
};

class Suspicion {
 public:
  // These tokens were in flight at a fault.
  void Strike(const Stretch& tokens);

  // And they were on trial.
  void FailTrial(const Stretch& slice, int stage);

  // There was a fault while no request was on trial, so those at its trials may have been chance too.
  void Doubt() { failed_trials_ = 0; }

  // A step has computed its tokens up to `end`.
  void Pass(int end);

  // How many tokens from `position` on come before a suspect place.
  int Headroom(int position) const;

  // How many are for a trial, which is none outside such a place.
  int Slice(int position) const;

  int failed_trials() const { return failed_trials_; }
  bool guilty() const;

 private:
  struct Place {
    Stretch tokens;
    int faults = 0;
  };

  std::vector<Place> places_;
  int furthest_ = 0;  // that it has ever come
  Stretch slice_;     // these two are of the failed trials
  int stage_ = 0;
  int failed_trials_ = 0;
};

}  // namespace caravan
