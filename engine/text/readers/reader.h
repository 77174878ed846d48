// Reads a reply that is structured by the marks of engine/text/chat/marks.h: its reasoning, answer and calls.
//
// No mark ever comes out. A call of a tool that is not on offer comes back as text, and one that has more
// than one reading ends as broken. Time and memory are linear in the text. One thread at a time.
#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "engine/text/chat/reply_syntax.h"
#include "engine/text/tools/segment.h"
#include "engine/text/tools/tool_schemas.h"

namespace strata::tools {

class Reader {
 public:
  enum class Start { turn, in_reasoning, in_answer };  // Where the prompt ends.
  struct Options {
    std::shared_ptr<const ToolSchemas> schemas;  // It may be null.
    Start start = Start::turn;
    bool constrained = false;  // A grammar holds all but the reasoning, so nothing is a slip.
  };

  // `form` has marks.
  static std::unique_ptr<Reader> make(text::CallForm form, Options options);
  virtual ~Reader() = default;

  // Appends the segments that these bytes settle. They may be cut anywhere.
  void feed(std::string_view bytes, Segments& out);
  // Once, at the end of the reply: appends what was held back, and ends an open call.
  void finish(Ending ending, Segments& out);

  [[nodiscard]] bool in_character() const { return !cut_character_.empty(); }
  [[nodiscard]] virtual bool in_reasoning() const { return false; }
  // Whether the next token is the one to bar if the model must not reason any more.
  [[nodiscard]] virtual bool may_turn_to_reasoning() const { return false; }
  // Within a strict tool's arguments: the text that Grammar::strict_calls must have read when they opened.
  [[nodiscard]] virtual std::string strict_opening() const = 0;

 protected:
  explicit Reader(Options options) : options_(std::move(options)) {}

  virtual void read(std::string_view character, Segments& out) = 0;
  virtual void read_mark(char mark, Segments& out) = 0;
  virtual void end(Ending ending, Segments& out) = 0;

  [[nodiscard]] const Options& options() const { return options_; }
  [[nodiscard]] bool offers(std::string_view tool) const {
    return options_.schemas && options_.schemas->has(tool);
  }
  [[nodiscard]] bool is_strict(std::string_view tool) const {
    return options_.schemas && options_.schemas->is_strict(tool);
  }

 private:
  void read_all(bool last, Segments& out);

  Options options_;
  std::string cut_character_;
};

// Each does nothing for empty text.
void emit_text(Part part, std::string_view text, Segments& out);
void emit_arguments(std::string json, Segments& out);

inline bool is_space(std::string_view text) { return trimmed(text).empty(); }

}  // namespace strata::tools
