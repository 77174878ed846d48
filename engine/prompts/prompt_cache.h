// Remembers what the back end has read, so that a prompt is read only from where it is new.
// docs/prompt-cache.md has the rules.
//
// A recurrent state is copied to RAM when it is kept, since the next token overwrites it. History stays in
// the back end's sequence until something is about to overwrite it, so a conversation that has the back end
// to itself is never copied, and an interruption costs only the positions that it uses.
//
// Owned by the decode thread. Make one after the back end, and hand it to every Generation.
#pragma once

#include <cstdint>
#include <optional>
#include <span>

#include "engine/backend/backend.h"
#include "engine/prompts/prefix_tree.h"

namespace strata {

// The limit "auto" is this share of the RAM that is available when it is set.
inline constexpr double kAutoPromptCacheShare = 0.25;

struct PromptCacheStatus {
  uint64_t limit_bytes = 0;
  uint64_t bytes = 0;     // of RAM in use
  int conversations = 0;  // texts that no other extends
  int states = 0;
  int64_t tokens = 0;  // a shared prefix counts once
};

class PromptCache {
 public:
  // It looks after this sequence of the back end.
  static constexpr int kSequence = 0;

  // The back end must outlive it. The limit starts at 0, which keeps nothing.
  explicit PromptCache(Backend& backend);

  // Empty is "auto". Takes effect at once, and may be called between any two steps.
  void set_limit(std::optional<uint64_t> bytes);
  // Cheap enough for every step.
  [[nodiscard]] PromptCacheStatus status() const;

  // Call it between requests, before rows are run other than through a Generation.
  void vacate();

  // The rest is for Generation.

  // Whether a sequence can be resumed only where its state was kept.
  [[nodiscard]] bool needs_states() const { return copier_.state_bytes() > 0; }

  // Starts a request: makes the sequence the longest prefix of `text` that can be had, and returns its
  // length. Of the states on the way, those at `save_points` count as used and the others as outgrown.
  int resume(std::span<const Token> text, std::span<const int> save_points);
  // Must come before a step that reads the positions from <= p < to.
  void before_step(int from, int to);
  // `text` is all that the sequence holds now. Does nothing if it has no room or its state is not finite.
  void keep(std::span<const Token> text);
  // After a request's last keep: if there is free room, gets memory for the next request's first state. That
  // copy comes before a first token, and fresh pages can take ten times as long as it does.
  void get_ready();
  // Ends a request.
  void release();
  // Ends one whose step failed, and forgets what only the back end had.
  void lose_sequence();
  // After logits that were not finite: forgets all that the request built on.
  void distrust();

 private:
  using Run = PrefixTree::Run;

  void note_use(const PrefixTree::Match& match, std::span<const int> save_points);
  bool load_history(const PrefixTree::Match& match);
  void save_history(uint64_t id);
  void save_state(Run& run);

  SequenceCopier& copier_;
  PrefixTree tree_;
  uint64_t current_state_ = 0;  // the id of the run at whose end the sequence stands, or 0
};

}  // namespace strata
