// Copies one JSON value as it arrives, for as long as it is valid.
//
// The slips that models make are repaired on the way: a raw control character in a string, a backslash that
// escapes nothing, a comma after the last item, and Python's strings, tuples, True, False and None.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

namespace strata::tools {

// Appends `text` as it is written between JSON's quotes.
void append_escaped(std::string_view text, std::string& out);

class JsonStream {
 public:
  // Appends to `out` what it takes of `text`, and returns how many bytes that was. It stops short after
  // the value's end, and before a byte that cannot come next. Only what follows a number ends it.
  size_t feed(std::string_view text, std::string& out);

  [[nodiscard]] bool complete() const { return at_ == At::after_value && closers_.empty(); }
  // Whether only closing brackets are missing, which close() then appends.
  [[nodiscard]] bool may_close() const;
  void close(std::string& out);

 private:
  enum class At : uint8_t {
    value,
    first_item,
    first_key,
    key,
    colon,
    after_value,
    string,
    escape,
    hex,
    word,
    minus,
    zero,
    digits,
    point,
    fraction,
    exponent_mark,
    exponent_sign,
    exponent,
  };

  // Each returns whether the byte can come next, and if so appends what it stands for.
  bool take(char byte, std::string& out);
  void take_in_string(char byte, std::string& out);
  void take_escaped(char byte, std::string& out);
  bool take_structure(char byte, std::string& out);
  bool start_value(char byte, std::string& out);
  bool take_number(char byte);
  void close_one(std::string& out);
  bool move_if(bool condition, At next);

  At at_ = At::value;
  std::string closers_;  // One for each open object or array.
  std::string comma_;    // With the white space after it, until an item follows.
  char quote_ = '"';
  bool in_key_ = false;
  int hex_digits_left_ = 0;
  std::string_view word_left_;
  std::string_view word_;  // As JSON spells it.
};

}  // namespace strata::tools
