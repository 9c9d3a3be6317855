// Lends out the cluster's pages and slots, and remembers what is in them for as long as nobody needs the room.
//
// Pages that hold known tokens form a tree, in which a path from the root spells a text. Texts are compared token by
// token, never by a hash. A recurrent model can only go on from where there is a snapshot of its state as well.
//
// Every stage runs steps in the order in which they were scheduled. So a token counts as cached as soon as it is in a
// step, and what is given up can be lent again at once: the steps that still use it are ahead on every stage.
#pragma once

#include <cstdint>
#include <list>
#include <set>
#include <span>
#include <vector>

#include "coordinator/engine.h"
#include "coordinator/schedule/cache/id_pool.h"
#include "coordinator/schedule/cache/writes.h"
#include "coordinator/schedule/text.h"
#include "proto/step.h"

namespace caravan {

// The owner of a text that any request may find.
inline constexpr RequestId kEveryone = UINT64_MAX;

// What one sequence has been lent. It shares full pages only, and writes to no page that it shares.
struct Lease {
  std::vector<PageId> pages;
  int slot = -1;
  int published = 0;  // tokens that the tree knows of
  RequestId request = 0;
  RequestId owner = kEveryone;
};

class PrefixCache {
 public:
  struct Match {
    int length = 0;             // tokens that need not be computed
    std::vector<PageId> pages;  // that hold them
    int snapshot = -1;          // the slot with the state after them
    int common = 0;             // tokens that agree, whether or not there is a snapshot
  };

  // `remnants` are pages that hold nothing, but that someone may ask for by number. They are lent after the others.
  PrefixCache(int pages, int slots, bool recurrent, std::set<PageId> remnants = {});

  // The longest start of `text` from which a sequence can go on. Valid until the next call that is not const.
  Match Find(const Text& text, RequestId owner) const;

  // How many of the available pages a sequence needs in order to start from `match` with `pages` in all.
  int Cost(const Match& match, int pages) const;
  std::vector<TokenOrigin> OriginsOf(const Match& match) const;

  // Lends a slot and the pages of `match`, copying what cannot be shared.
  Lease Attach(const Match& match, RequestId request, RequestId owner);

  // These drop what has been unused for longest if they have to.
  PageId TakePage();
  int TakeSlot();
  int TakeCopyOf(int slot);

  // Lends this very page, unless it has been lent before.
  bool TakeRemnant(PageId page);

  // Lets others find `text`, which is in the lease's pages for good.
  void Publish(Lease& lease, const Text& text);

  // Keeps the lease's state, which is that after its published tokens, if there is a slot for it.
  void Snapshot(const Lease& lease);

  // The same, for the request itself to go on from after a loss. It has its last two, and none once it has ended.
  void Checkpoint(const Lease& lease);

  // Takes back the lease's pages after the first `pages`.
  void Shrink(Lease& lease, int pages);

  // With `keep_state` the slot itself becomes a snapshot.
  void Release(Lease& lease, bool keep_state);
  void ReleaseSlot(int slot) { free_slots_.Return(slot); }

  // Drops what was kept for the request alone. It has no lease.
  void Dismiss(RequestId request);

  // Drops the orders, and all that they and `writes` were to put into pages and slots. Nobody has a lease.
  void Spoil(Writes writes);

  // What the stages must do after the segments that have been cut so far, and before any other.
  std::vector<CacheOrder>& orders() { return orders_; }

  int available_pages() const { return empty_pages() + cached_pages(); }
  int empty_pages() const { return free_pages_.available() + static_cast<int>(remnants_.size()); }
  int available_slots() const { return free_slots_.available() + snapshots(); }
  int cached_pages() const { return static_cast<int>(unheld_.size()); }
  int snapshots() const { return static_cast<int>(snapshots_.size()); }

  // Aborts unless these are all that has been lent.
  void CheckInvariants(std::span<const Lease* const> leases, std::vector<int> other_slots) const;

 private:
  // A page. It is in the tree if it has tokens, and can have children only if it is full.
  struct Node {
    std::vector<TokenId> tokens;
    std::vector<TokenOrigin> origins;
    PageId parent = 0;
    std::vector<PageId> children;
    int holders = 0;
    RequestId owner = kEveryone;
    int snapshots = 0;
    std::list<PageId>::iterator place;  // in unheld_, if it is there
  };

  struct State {
    int slot = 0;
    PageId page = 0;
    int tokens = 0;                       // of that page, after which it was taken
    RequestId checkpoint_of = kEveryone;  // if it is one
    RequestId left_by = kEveryone;        // the request whose slot it was

    bool IsAt(const State& other) const { return page == other.page && tokens == other.tokens; }
  };

  PageId root() const { return static_cast<PageId>(nodes_.size()) - 1; }
  void Hold(PageId page);
  void Evict(PageId page);
  void Prune(PageId page);
  bool Rehouse(State& state, const Writes& writes);
  int DropState(std::vector<State>::iterator state);
  template <class Predicate>
  void DropStates(const Predicate& unwanted);
  int TakeState(const Match& match, const Lease& lease);
  PageId Branch(PageId page, int tokens);
  void Copy(CacheOrder::Part part, int source, int id);
  static State StateOf(const Lease& lease);
  State* Refresh(const State& state);
  bool Renew(const State& state);
  void Keep(const State& state);

  bool recurrent_;
  int slots_;
  std::vector<Node> nodes_;  // by page, and then the root
  IdPool free_pages_;
  IdPool free_slots_;
  std::set<PageId> remnants_;
  std::list<PageId> unheld_;      // least recently used first, so every page is before its parent
  std::vector<State> snapshots_;  // least recently used first
  std::vector<CacheOrder> orders_;
};

}  // namespace caravan
