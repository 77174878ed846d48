// A model that is loaded and ready to compute, on the CPU alone or on a GPU with the CPU's help.
//
// A back end holds `sequences` conversations of up to `context` tokens. A sequence only grows, one
// position after another, and a row at position 0 starts it afresh. Drafts are speculative rows: they are
// computed like any other, but join their sequence only if they are kept.
//
// Owned by the decode thread: no other thread may call it.
#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "engine/backend/options.h"
#include "engine/backend/status.h"
#include "engine/base/error.h"
#include "engine/image/pixels.h"
#include "engine/model/vision/image_span.h"
#include "kernels/limits.h"
#include "kernels/sampling.h"

namespace strata::backend {

// What to do with one row's logits.
struct Readout {
  Sampler sampler;
  std::span<const Adjustment> adjustments;
  std::span<const uint32_t> allowed;  // bit t % 32 of word t / 32 allows token t; empty allows all
  std::span<float> logits;            // receives all the logits, unless it is empty
  Choice choice;                      // the result
};

struct Row {
  int sequence = 0;
  std::span<const Token> text;  // the sequence from its start, ending with this row's token
  Readout* readout = nullptr;   // null when the logits are not wanted
  bool draft = false;           // only in a decode window, after all its sequence's other rows
  // All that begin within the text, and perhaps later ones. The text has a placeholder for each of their
  // tokens.
  std::span<const model::ImageSpan> images;
  // For a token of an image: its vector, in RAM. It takes the embedding's place, in the draft layer too.
  const float* image_vector = nullptr;

  [[nodiscard]] Token token() const { return text.back(); }
  [[nodiscard]] int position() const { return static_cast<int>(text.size()) - 1; }
  // What RoPE turns by at any position up to the row's own. The KV cache and the indexer's blocks go by
  // position() all the same, so a back end need remember nothing of images.
  [[nodiscard]] RotaryPosition rotary_at(int position) const {
    return model::rotary_position(images, position);
  }
};

// After about this long an encoding lets other requests take a step.
inline constexpr std::chrono::milliseconds kImageTurnTime{150};

// A run of the vision tower. Any other call of the back end may come between its turns.
class ImageEncoding {
 public:
  virtual ~ImageEncoding() = default;
  // Takes the next turn, and returns whether that was the last. It touches no sequence, even if it throws.
  virtual bool advance() = 0;
};

// Copies a sequence to RAM and back, between steps, so that a prompt need not be read twice. The bytes mean
// something only to the back end that wrote them.
//
// A sequence has two parts. Its history (the KV cache) has an entry for each position, which never changes,
// so it can be copied in runs and cut anywhere. Its state (recurrences, convolutions and sliding windows) is
// overwritten by every token, so it is good only for the length at which it was saved. A model without one
// can resume anywhere.
class SequenceCopier {
 public:
  [[nodiscard]] virtual uint64_t state_bytes() const = 0;
  [[nodiscard]] virtual uint64_t history_bytes(int from, int to) const = 0;  // positions from <= p < to

  // Both return false, and leave rubbish, if a value is not finite.
  virtual bool save_state(int sequence, std::span<uint8_t> bytes) = 0;
  virtual bool save_history(int sequence, int from, int to, std::span<uint8_t> bytes) = 0;

  // Takes a whole run as it was saved. It leaves the other positions alone.
  virtual void load_history(int sequence, int from, int to, std::span<const uint8_t> bytes) = 0;
  // Makes the sequence `length` tokens long. Its history must be in place up to there, loaded or left over.
  virtual void resume(int sequence, int length, std::span<const uint8_t> state) = 0;

 protected:
  ~SequenceCopier() = default;
};

using Pause = std::function<bool()>;

// `decode`, `draft` and `prefill` throw DeviceFault if the back end is lost. After any other Error the rows'
// sequences must start afresh, or after a ReadError those that it names.
class Backend {
 public:
  virtual ~Backend() = default;

  // One step over 1 to kMaxWindow rows. The rows of a sequence stand together, in order of position.
  // A row's logits do not depend on the other rows.
  virtual void decode(std::span<const Row> window) = 0;

  // Adds to a sequence the first `count` of the drafts that it had in the last step, exactly as if they had
  // been ordinary rows. Call it at most once, straight after that step. Other drafts leave no trace, but for
  // the history at their positions.
  virtual void keep_drafts(int sequence, int count) = 0;

  // Whether steps may read experts from the model's files. If so, they fail once one has been written to.
  [[nodiscard]] virtual bool reads_experts_from_file() const { return false; }

  // Whether the model has a draft layer.
  [[nodiscard]] virtual bool can_draft() const { return false; }

  // Runs the draft layer alone, which predicts the logits that `decode` would give. Each row is of another
  // sequence, and has a readout. Its text is the sequence and one more token, or one token longer than in the
  // last call, by at most kMaxWindow - 1 in all. The sequence stays as it is, but for the history at those
  // positions. It may rule out the tokens that draft_vocabulary.h calls unlikely.
  virtual void draft(std::span<const Row> /*window*/) {}

  // Reads consecutive rows of one sequence's prompt, as up to chunks_at_once() chunks of chunk_tokens(). The
  // last may be shorter.
  void prefill(std::span<const Row> chunk) {
    prefill_until(chunk, [] { return false; });
  }

  // The same, but it asks `pause` between the layers, and returns false if that says yes. Other sequences may
  // then take steps. A call with the same rows goes on, to the bits that the chunk would have had. Until then
  // the sequence's state is rubbish, and so is its history at the rows' positions.
  virtual bool prefill_until(std::span<const Row> chunk, const Pause& pause) = 0;
  // Forgets the sequence's paused chunk, if it has one. It must then be resumed, or start afresh.
  virtual void abandon_chunk(int /*sequence*/) noexcept {}

  // Starts to fill `vectors` with one vector of the model's width for each token of a picture that has been
  // fitted to the tower's limits. They depend on nothing but the pixels. Only one encoding may exist at a
  // time. NOLINTNEXTLINE(performance-unnecessary-value-param): a back end with a tower keeps the pixels.
  virtual std::unique_ptr<ImageEncoding> encode_image(std::shared_ptr<const image::Pixels> /*pixels*/,
                                                      std::span<float> /*vectors*/) {
    throw Error("the model has no vision tower");
  }

  // A hint, given before a chunk is read, that the chunk after it will be text[from] to the end of `text`.
  virtual void expect_chunk(std::span<const Token> /*text*/, int /*from*/) {}

  // A sequence takes memory as it grows, and keeps it when it starts afresh. A step or a copy that needs more
  // than there is throws an Error, so ask first whether sequences of these lengths fit together, beside the
  // scratch memory for that value of set_prefill's `chunk_tokens`. One always does.
  [[nodiscard]] virtual bool has_room(std::span<const int> lengths,
                                      std::optional<int> chunk_tokens) const = 0;
  [[nodiscard]] virtual int held_tokens(int sequence) const = 0;
  // Gives back the memory past `tokens`. The history there is lost, and so is the state if it is of a longer
  // text.
  virtual void truncate(int sequence, int tokens) = 0;
  // Whether the expert cache gains what the sequences give back.
  [[nodiscard]] virtual bool experts_share_memory() const { return false; }
  // Refills the expert cache, which the next steps would otherwise have to.
  virtual void use_idle_time() {}

  [[nodiscard]] virtual int context() const = 0;
  [[nodiscard]] virtual int sequences() const = 0;
  [[nodiscard]] virtual int chunk_tokens() const = 0;
  [[nodiscard]] virtual int chunks_at_once() const { return 1; }
  [[nodiscard]] virtual BackendStatus status() const = 0;

  // Takes effect at once, and may be called between any two steps. A value that this machine cannot give is
  // clamped, with a note in the status.
  virtual void set_placement(const Placement& placement) = 0;

  // These settings can change logits, so call it only while no prompt is half read. Clamps in the same way.
  virtual void set_prefill(std::optional<int> chunk_tokens, bool fused) = 0;

  // By layer. Empty without an expert cache.
  [[nodiscard]] virtual std::vector<LayerResidency> residency() const { return {}; }

  // What BackendOptions::use_profile takes at the next start. Empty without an expert cache.
  [[nodiscard]] virtual std::vector<float> use_profile() const { return {}; }

  [[nodiscard]] virtual SequenceCopier& copier() = 0;
};

}  // namespace strata::backend
