// Turns the arguments of Gemma 4's call into JSON as they arrive:
//
//   {bed:{x:1},plants:[<|"|>Fern "Ada"<|"|>]}
//
// Keys are bare, and a string stands between two marks without any escapes. The model's slips are repaired: a
// string without its first mark or without both, JSON's quotes, round brackets or two braces around it all, a
// comma after the last item, Python's words, and a value whose type the schema does not allow but that reads
// as one that it does.
#pragma once

#include <string>
#include <string_view>

#include "engine/text/tools/json_stream.h"
#include "engine/text/tools/typed_value.h"

namespace strata::tools {

class GemmaArguments {
 public:
  // After the opening bracket. Without a schemas, which must outlive it, every value keeps the type that it
  // has.
  GemmaArguments(const ToolSchemas* schemas, std::string tool) : schemas_(schemas), tool_(std::move(tool)) {}

  // Each appends to `out` what follows the JSON's opening brace.
  // Takes one character, or the mark of a quote. False if that cannot come next.
  bool feed(std::string_view unit, std::string& out);
  // The model has ended the call. After its end marker, missing brackets are supplied. False if it is broken.
  bool close(bool has_end_marker, std::string& out);
  // Instead of close(): what was held back of a value that never ended.
  void break_off(std::string& out);

  [[nodiscard]] bool complete() const { return closers_.empty(); }

 private:
  enum class At { key, bare_key, quoted_key, colon, value, string, json_string, word, after_value };

  bool start_key(std::string_view unit, std::string& out);
  bool end_key(std::string& out);
  bool start_value(std::string_view unit, std::string& out);
  bool extend_word(std::string_view unit, std::string& out);
  bool quote_after_word(std::string& out);
  bool replay_word(std::string& out);
  void end_word(std::string& out);
  bool after_value(std::string_view unit, std::string& out);
  bool close_if(std::string_view unit, std::string& out);
  [[nodiscard]] std::string word_as_json() const;
  [[nodiscard]] bool word_holds_parameter() const;
  [[nodiscard]] bool is_typed() const { return schemas_ != nullptr && closers_.size() == 1; }
  [[nodiscard]] Types types() const { return is_typed() ? schemas_->types_of(tool_, key_) : kAnyType; }

  const ToolSchemas* schemas_;
  std::string tool_;
  At at_ = At::key;
  std::string closers_ = "}";  // One for each open object or array.
  std::string comma_;          // Until an item follows.
  std::string key_;
  std::string key_quote_;
  TypedValue string_;
  JsonStream json_string_;

  // A value without quotes is a number or its like, or else waits for the next mark to show where it ends.
  std::string word_;
  bool word_may_have_ended_ = false;
  bool replaying_ = false;
  bool guessed_end_ = false;  // Of the last value, so the next key must be one of the tool's.
};

}  // namespace strata::tools
