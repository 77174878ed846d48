#include "engine/text/grammar/regex.h"

#include <cctype>
#include <charconv>
#include <optional>
#include <utility>

#include "engine/base/strings.h"

namespace strata::grammar {
namespace {

using RegexKind = Regex::Kind;

CharSet single(char32_t character) { return {{character, character}}; }
bool is_single(const CharSet& set) { return set.size() == 1 && set[0].first == set[0].last; }

std::optional<CharSet> escaped_class(char32_t letter) {
  switch (letter) {
    case 'd':
      return CharSet{{'0', '9'}};
    case 'w':
      return CharSet{{'0', '9'}, {'A', 'Z'}, {'_', '_'}, {'a', 'z'}};
    case 's':
      return CharSet{{'\t', '\r'},     {' ', ' '},       {0xA0, 0xA0},     {0x1680, 0x1680},
                     {0x2000, 0x200A}, {0x2028, 0x2029}, {0x202F, 0x202F}, {0x205F, 0x205F},
                     {0x3000, 0x3000}, {0xFEFF, 0xFEFF}};
    case 't':
      return single('\t');
    case 'n':
      return single('\n');
    case 'v':
      return single('\v');
    case 'f':
      return single('\f');
    case 'r':
      return single('\r');
    case '0':
      return single(0);
    default:
      return std::nullopt;
  }
}

class Parser {
 public:
  explicit Parser(std::string_view pattern) : rest_(pattern) {}

  Regex whole() {
    Regex regex = choice(0);
    if (!rest_.empty()) throw Error("a ) closes nothing");
    return regex;
  }

 private:
  Regex choice(int depth) {
    if (depth > kMaxChain) throw Error("its groups are nested more than {} deep", kMaxChain);
    Regex options{RegexKind::choice};
    do {
      Regex& sequence = options.parts.emplace_back();
      while (!rest_.empty() && rest_[0] != '|' && rest_[0] != ')')
        sequence.parts.push_back(repeated(atom(depth)));
    } while (skip("|"));
    return options;
  }

  Regex atom(int depth) {
    if (skip("^")) return {RegexKind::start};
    if (skip("$")) return {RegexKind::end};
    if (skip("(")) return group(depth);
    if (skip("[")) return {RegexKind::chars, {}, bracket()};
    if (skip(".")) return {RegexKind::chars, {}, inverse({{'\n', '\n'}, {'\r', '\r'}, {0x2028, 0x2029}})};
    if (rest_.substr(0, 1).find_first_of("*+?") == 0) throw Error("a {} repeats nothing", rest_[0]);
    return {RegexKind::chars, {}, member()};
  }

  Regex group(int depth) {
    Regex group{skip("?=")   ? RegexKind::lookahead
                : skip("?!") ? RegexKind::negative_lookahead
                             : RegexKind::sequence};
    if (skip("?<=") || skip("?<!")) throw Error("lookbehind is not supported");
    if (skip("?<") || skip("?P<")) {
      while (!skip(">")) next();
    } else if (!skip("?:") && skip("?")) {
      throw Error("flags are not supported");
    }
    group.parts.push_back(choice(depth + 1));
    if (!skip(")")) throw Error("a ( is not closed");
    return group;
  }

  Regex repeated(Regex atom) {
    Regex repeat{RegexKind::repeat};
    if (skip("+")) {
      repeat.least = 1;
    } else if (skip("?")) {
      repeat.most = 1;
    } else if (!skip("*") && !counts(repeat)) {
      return atom;
    }
    skip("?");  // Being lazy does not change what matches.
    repeat.parts.push_back(std::move(atom));
    return repeat;
  }

  // {2}, {2,} or {2,5}. Any other brace is a character.
  bool counts(Regex& repeat) {
    const std::string_view before = rest_;
    if (const auto least = skip("{") ? number(10, rest_.size()) : std::nullopt) {
      repeat.least = *least;
      repeat.most = skip(",") ? number(10, rest_.size()).value_or(kUnlimited) : *least;
      if (repeat.least > repeat.most) throw Error("the counts of a repeat are out of order");
      if (skip("}")) return true;
    }
    rest_ = before;
    return false;
  }

  CharSet bracket() {
    const bool negated = skip("^");
    CharSet set;
    while (!skip("]")) {
      if (skip("[:")) throw Error("POSIX classes are not supported");
      CharSet first = member();
      if (is_single(first) && !rest_.starts_with("-]") && skip("-")) {
        const CharSet last = member();
        if (!is_single(last) || last[0].last < first[0].first) throw Error("a range is malformed");
        first[0].last = last[0].last;
      }
      set.insert(set.end(), first.begin(), first.end());
    }
    return negated ? inverse(set) : normalised(set);
  }

  // A character or an escape.
  CharSet member() {
    if (!skip("\\")) return single(next());
    if (skip("x")) return single(hexadecimal(2));
    if (skip("u")) return single(hexadecimal(4));
    const char32_t letter = next();
    if (const auto set = escaped_class(letter)) return *set;
    if (letter == 'D' || letter == 'W' || letter == 'S') {
      return inverse(escaped_class(letter - 'A' + 'a').value_or(CharSet()));
    }
    if (letter < 0x80 && std::isalnum(static_cast<int>(letter)) != 0) {
      throw Error("\\{} is not supported", static_cast<char>(letter));
    }
    return single(letter);
  }

  char32_t hexadecimal(size_t digits) {
    const size_t before = rest_.size();
    const uint32_t code = number(16, digits).value_or(0);
    if (before - rest_.size() != digits) throw Error("an escape needs {} hexadecimal digits", digits);
    if (code >= 0xD800 && code <= 0xDFFF)
      throw Error("surrogates are not supported; write the character itself");
    return code;
  }

  std::optional<uint32_t> number(int base, size_t most_digits) {
    const std::string_view digits = rest_.substr(0, most_digits);
    uint32_t value = 0;
    const auto [end, error] = std::from_chars(digits.data(), digits.data() + digits.size(), value, base);
    if (error == std::errc::result_out_of_range) throw Error("a count is too large");
    rest_.remove_prefix(end - digits.data());
    return error == std::errc() ? std::optional(value) : std::nullopt;
  }

  char32_t next() {
    if (rest_.empty()) throw Error("it ends too soon");
    const Utf8Char character = first_utf8_char(rest_);
    rest_.remove_prefix(character.bytes);
    return character.code;
  }

  bool skip(std::string_view text) {
    const bool there = rest_.starts_with(text);
    if (there) rest_.remove_prefix(text.size());
    return there;
  }

  std::string_view rest_;
};

}  // namespace

Regex parse_regex(std::string_view pattern) { return Parser(pattern).whole(); }

}  // namespace strata::grammar
