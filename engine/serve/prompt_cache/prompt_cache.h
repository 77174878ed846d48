// Remembers the tokens that the back end has processed, so that only the new part of a prompt is prefilled.
// docs/prompt-cache.md has the rules.
//
// A recurrent state is copied to RAM when it is kept, since the next token overwrites it. History (the KV
// cache) stays in its sequence of the back end until something is about to overwrite it or another sequence
// wants it. So a conversation that has a sequence to itself is never copied, and an interruption costs only
// the positions that it uses. It is also saved before its memory goes to another sequence or to the experts.
//
// Owned by the decode thread. Make one after the back end, and hand it to every ActiveRequest.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "engine/backend/backend.h"
#include "engine/serve/images/image_cache.h"
#include "engine/serve/prompt_cache/disk_cache.h"
#include "engine/serve/prompt_cache/kv_budget.h"
#include "engine/serve/prompt_cache/prefix_tree.h"

namespace strata::serve {

struct PromptCacheStatus {
  uint64_t limit_bytes = 0;
  uint64_t bytes = 0;  // of RAM in use
  uint64_t disk_bytes = 0;
  int conversations = 0;  // texts that no other extends
  int states = 0;
  int64_t tokens = 0;  // a shared prefix counts once
  uint64_t images_encoded = 0;
};

class PromptCache {
 public:
  // The sequence that a request has been given.
  struct Resumed {
    int sequence = 0;
    int length = 0;  // of the prefix that the sequence holds
  };

  // The back end must outlive it. The limit starts at 0, which keeps nothing.
  explicit PromptCache(backend::Backend& backend);

  // Takes effect at once, and may be called between any two steps.
  void set_limit(uint64_t bytes);
  // Cheap enough for every step.
  [[nodiscard]] PromptCacheStatus status() const;

  // Call the first after the first set_limit(), and the second last of all.
  void open_disk_cache(DiskCache::Options options);
  void save_to_disk();

  // Copies to RAM all the history that only the back end holds, and empties the sequences. Call it between
  // requests, before running rows that belong to no ActiveRequest.
  void offload_all();

  // When `offload_idle` next has work.
  [[nodiscard]] std::optional<KvBudget::Time> idle_deadline() const;
  // Gives back a little of the memory of a sequence that has been idle, in a few milliseconds. False if none
  // is due.
  bool offload_idle(KvBudget::Time now);

  // Whether a request that may grow to so many tokens can start now. There must be a free sequence.
  [[nodiscard]] bool has_room_for(int most_tokens) const;
  // Makes room for the scratch memory of that value of prefill-chunk. False if the active requests leave
  // none.
  bool make_room_for_chunk(std::optional<int> chunk_tokens);

  // The rest is for ActiveRequest.

  // Whether a sequence can be resumed only where its state was kept.
  [[nodiscard]] bool needs_states() const { return copier_.state_bytes() > 0; }
  // False if the limit is 0, or too small for one state.
  [[nodiscard]] bool can_keep() const;

  // Starts a request: takes a free sequence, which must have room for `most_tokens`, and restores into it the
  // longest cached prefix of `text`, or none without `reuse`. Of the states on the way, those at
  // `save_points` count as used and the others as superseded. The request sees, and adds to, only the texts
  // of its `scope`.
  Resumed resume(std::string_view scope, std::span<const Token> text, bool reuse,
                 std::span<const int> save_points, int most_tokens);
  // Saves the history that is about to be overwritten. Call it before a step or a draft at the positions from
  // <= p < to.
  void before_step(int sequence, int from, int to);
  // Caches `text`, which is all that the sequence holds now. Does nothing if the cache has no room or the
  // state is not finite.
  void keep(int sequence, std::span<const Token> text);
  // A chunk that is abandoned spoils the state. So this copies it aside, outside the limit, for `roll_back`,
  // which says whether the sequence is `length` tokens long again.
  void checkpoint(int sequence, int length);
  bool roll_back(int sequence, int length);
  // Ends a request.
  void release(int sequence);
  // Ends a request whose step failed, and forgets what only its sequence had.
  void lose_sequence(int sequence);
  // After logits that were not finite: forgets the whole cached prefix that the request resumed from.
  void discard_prefix(int sequence);

  [[nodiscard]] ImageCache& images() { return images_; }
  // As ImageCache::keep, with room that it takes from the texts.
  void keep_image(const std::shared_ptr<ImageVectors>& vectors);

 private:
  using Run = PrefixTree::Run;

  struct Sequence {
    std::string scope;  // of its request
    uint64_t last_request = 0;
    uint64_t current_state = 0;  // the id of the run at whose end it stands, or 0
    std::optional<Blob> checkpoint;
    int checkpoint_length = 0;  // 0 without one
  };

  PrefixTree::Match restore(int sequence, std::string_view scope, std::span<const Token> text,
                            PrefixTree::Match match, std::span<const int> save_points);
  int choose_sequence(const PrefixTree::Match& match, int text_length);
  void note_use(const PrefixTree::Match& match, std::span<const int> save_points);
  int load_history(int sequence, const PrefixTree::Match& match);
  bool load_state(int sequence, const PrefixTree::Match& match);
  bool save_history(uint64_t id);
  void save_state(int sequence, Run& run);
  void remove(uint64_t id);
  void make_room();
  void truncate(int sequence, int tokens);
  [[nodiscard]] int resident_length(int sequence) const;

  backend::Backend& backend_;
  backend::SequenceCopier& copier_;
  uint64_t limit_bytes_ = 0;  // for these two together
  PrefixTree tree_;
  ImageCache images_;
  std::optional<DiskCache> disk_;
  KvBudget budget_;
  std::vector<Sequence> sequences_;
  uint64_t requests_ = 0;
};

}  // namespace strata::serve
