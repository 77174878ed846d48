// Text that comes from outside: files, requests and a model's output.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>

namespace strata {

constexpr size_t kNowhere = std::string_view::npos;

// The first character of some bytes.
struct Utf8Char {
  enum class State { valid, invalid, cut };  // cut: sound so far, but the bytes end too soon.
  State state;
  size_t bytes;   // At least 1. For a bad character, the bytes that one U+FFFD stands for.
  char32_t code;  // U+FFFD unless valid.
};

// `bytes` is not empty.
Utf8Char first_utf8_char(std::string_view bytes);

// Puts U+FFFD in the place of each sequence that is not UTF-8.
std::string valid_utf8(std::string_view bytes);

// The length of `bytes` without a last character that further bytes could complete. A stream holds
// the rest back, since a token may end inside a character.
size_t complete_utf8_length(std::string_view bytes);

// Without the spaces, tabs and line breaks at its ends.
std::string_view trimmed(std::string_view text);

size_t count_characters(std::string_view utf8);

// Spells out whatever could steer a terminal or start a line, but for the ASCII characters in `kept`: a
// control character as in JSON ("\u001b"), and a byte that is not UTF-8 as "\xff". The log, systemd's status
// and stratactl pass all their output through here.
std::string escape_controls(std::string_view bytes, std::string_view kept = {});

// For quoting in a message: the same, cut with "..." beyond `most_bytes`.
std::string printable(std::string_view bytes, size_t most_bytes = 80);

// The system's words for an errno value.
std::string errno_text(int number);

}  // namespace strata
