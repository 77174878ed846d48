// The requests that run together, one for each sequence of the back end, and whose turn it is.
//
// A step either reads a piece of one prompt, or decodes for all the requests that are past theirs. A prompt's
// pieces are those that it would have alone, so neighbours change when a step runs, and never what it
// computes. docs/speculation.md has the rules.
//
// Owned by the decode thread.
#pragma once

#include <memory>
#include <vector>

#include "engine/generate/running.h"
#include "engine/generate/window.h"

namespace strata {

class Batch {
 public:
  Batch(Backend& backend, const Lexicon& lexicon, PromptCache& prompts, const Seconds& seconds);

  // Oldest first.
  [[nodiscard]] const std::vector<std::unique_ptr<Running>>& requests() const { return requests_; }
  [[nodiscard]] bool empty() const { return requests_.empty(); }
  [[nodiscard]] bool has_room() const { return std::ssize(requests_) < backend_.sequences(); }

  void add(Job job);
  // Its sequence is free once it is destroyed, which must be before the next step.
  std::unique_ptr<Running> remove(size_t index);

  // It must not be empty. Throws only a DeviceFault: any other failure is noted in the requests that it
  // concerns.
  void step();

  void set_drafts(DraftLimits limits) { window_.set_drafts(limits); }

 private:
  // Divides the time evenly between two kinds of work while both wait. The favoured one may get a little
  // ahead, so that a short burst of it is not interrupted.
  class Turns {
   public:
    // Whether the favoured work goes next.
    bool favour(bool both_wait);
    // The work that it chose took this long.
    void charge(double seconds);

   private:
    bool both_wait_ = false;
    double lead_ = 0;
  };

  bool start(Running& request);
  void read_a_prompt();

  Backend& backend_;
  const Lexicon& lexicon_;
  PromptCache& prompts_;
  const Seconds seconds_;
  Window window_;
  Acceptance prior_;  // from the request that ended last

  std::vector<std::unique_ptr<Running>> requests_;
  std::vector<Running*> readers_;
  std::vector<Running*> decoders_;
  Turns prompts_or_window_;
  Turns shortest_or_oldest_;
};

}  // namespace strata
