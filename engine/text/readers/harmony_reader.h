// Reads Harmony, in which gpt-oss replies. The prompt has opened the first message:
//
//                     <|channel|>analysis<|message|>Reasoning<|end|>
//   <|start|>assistant<|channel|>commentary<|message|>A word to the user, which counts as answer<|end|>
//   <|start|>assistant<|channel|>commentary to=functions.rest <|constrain|>json<|message|>{}<|call|>
//   <|start|>assistant<|channel|>final<|message|>The answer<|return|>
//
// A message with a recipient is a call, in whichever channel. The model often garbles a header, so its words
// may come in any order and among others. Messages of one part are joined as paragraphs.
#pragma once

#include <array>

#include "engine/text/readers/reader.h"
#include "engine/text/tools/json_stream.h"

namespace strata::tools {

class HarmonyReader : public Reader {
 public:
  explicit HarmonyReader(Options options);

  [[nodiscard]] bool in_reasoning() const override { return at_ == At::text && part_ == Part::reasoning; }
  [[nodiscard]] bool may_turn_to_reasoning() const override;
  [[nodiscard]] std::string strict_opening() const override;

 private:
  enum class At { header, text, before_arguments, arguments, after_arguments };
  struct Header {
    std::string_view channel;
    std::string_view tool;      // On offer.
    std::string_view stranger;  // Any other recipient.
  };

  void read(std::string_view character, Segments& out) override;
  void read_mark(char mark, Segments& out) override;
  void end(Ending ending, Segments& out) override;

  void read_header(std::string_view character, Segments& out);
  void read_arguments(std::string_view character, Segments& out);
  [[nodiscard]] Header header() const;
  [[nodiscard]] std::string_view tool_named(std::string_view recipient) const;
  void open_message(Segments& out);
  void take_header_for_text(Part otherwise, Segments& out);
  void end_call(bool meant, Segments& out);
  void open_text(Part part);
  void say(std::string_view text, Segments& out);

  At at_ = At::header;
  std::string header_;  // With its marks.
  Part part_ = Part::answer;
  std::array<bool, 2> has_text_{};  // By part.
  bool starts_paragraph_ = false;
  std::string strict_opening_;
  JsonStream json_;
};

}  // namespace strata::tools
