#include "engine/text/jinja/lexer.h"

#include <algorithm>
#include <charconv>
#include <optional>

#include "engine/base/error.h"
#include "engine/base/strings.h"
#include "engine/text/jinja/strings.h"

namespace strata::jinja {
namespace {

using Type = Lexeme::Type;

bool is_digit(char byte) { return byte >= '0' && byte <= '9'; }
bool is_name_byte(char byte) {
  return is_digit(byte) || byte == '_' || (byte >= 'a' && byte <= 'z') || (byte >= 'A' && byte <= 'Z');
}

// Every line break becomes \n, and one at the very end is dropped.
std::string normalised(std::string_view source) {
  std::string text;
  while (!source.empty()) {
    const Utf8Char next = first_utf8_char(source);
    if (next.state != Utf8Char::State::valid || next.code == 0)
      throw Error("line {}: it is not UTF-8 text", std::ranges::count(text, '\n') + 1);
    if (!source.starts_with("\r\n")) text += next.code == '\r' ? "\n" : source.substr(0, next.bytes);
    source.remove_prefix(next.bytes);
  }
  if (text.ends_with('\n')) text.pop_back();
  return text;
}

class Lexer {
 public:
  explicit Lexer(std::string_view source) : source_(normalised(source)), rest_(source_) {}

  std::vector<Lexeme> run() {
    for (size_t at = 0; (at = next_tag()) != kNowhere;) {
      const char kind = rest_[at + 1];
      text_before_tag(at);
      if (kind == '#') {
        comment();
      } else if (const auto opening = kind == '%' ? raw_tag(rest_, "raw") : std::nullopt) {
        raw(*opening);
      } else {
        tag(kind == '%');
      }
    }
    emit_text(rest_);
    take(rest_.size());
    emit(Type::end, "");
    return std::move(lexemes_);
  }

 private:
  [[noreturn]] void fail(std::string_view problem) const { throw Error("line {}: {}", line_, problem); }

  void emit(Type type, std::string_view text) { lexemes_.push_back({type, std::string(text), line_}); }
  void emit_text(std::string_view text) {
    if (!text.empty()) emit(Type::text, text);
  }

  std::string_view take(size_t bytes) {
    const std::string_view taken = rest_.substr(0, bytes);
    line_ += static_cast<int>(std::ranges::count(taken, '\n'));
    rest_.remove_prefix(taken.size());
    return taken;
  }
  bool accept(std::string_view text) { return rest_.starts_with(text) && !take(text.size()).empty(); }
  void skip_spaces() { take(rest_.size() - strip(heap_, rest_, Side::left).size()); }

  [[nodiscard]] size_t next_tag() const {
    for (size_t at = rest_.find('{'); at != kNowhere && at + 1 < rest_.size(); at = rest_.find('{', at + 1)) {
      if (rest_[at + 1] == '{' || rest_[at + 1] == '%' || rest_[at + 1] == '#') return at;
    }
    return kNowhere;
  }

  // Takes the text before the tag at `at`, and the tag's opening.
  void text_before_tag(size_t at) {
    std::string_view text = rest_.substr(0, at);
    const char sign = at + 2 < rest_.size() ? rest_[at + 2] : ' ';
    const size_t line_start = text.rfind('\n') + 1;
    const bool starts_line = line_start > 0 || rest_.data() == source_.data() || rest_.data()[-1] == '\n';
    if (sign == '-') {
      text = strip(heap_, text, Side::right);
    } else if (sign != '+' && rest_[at + 1] != '{' && starts_line &&
               strip(heap_, text.substr(line_start)).empty()) {
      text = text.substr(0, line_start);
    }
    emit_text(text);
    take(at + (sign == '-' || sign == '+' ? 3 : 2));
  }

  // Takes `closer` with any sign before it, and the white space that goes with it.
  bool close(const std::string& closer) {
    if (accept("-" + closer)) {
      skip_spaces();
      return true;
    }
    if (closer == "}}") return accept(closer);
    return accept("+" + closer) || accept(closer + "\n") || accept(closer);
  }

  void comment() {
    const size_t end = rest_.find("#}");
    if (end == kNowhere) fail("a comment is never closed");
    take(end > 0 && (rest_[end - 1] == '-' || rest_[end - 1] == '+') ? end - 1 : end);
    close("#}");
  }

  // The length of `word` with the white space around it, if that is all that a statement holds.
  std::optional<size_t> raw_tag(std::string_view inside, std::string_view word) {
    std::string_view rest = strip(heap_, inside, Side::left);
    if (!rest.starts_with(word)) return std::nullopt;
    rest = strip(heap_, rest.substr(word.size()), Side::left);
    if (!rest.starts_with("%}") && !rest.starts_with("-%}") && !rest.starts_with("+%}")) return std::nullopt;
    return inside.size() - rest.size();
  }

  void raw(size_t opening) {
    take(opening);
    if (!accept("%}")) close("%}");
    for (size_t at = rest_.find("{%"); at != kNowhere; at = rest_.find("{%", at + 2)) {
      const std::string_view inside = rest_.substr(at + 2);
      if (const auto closing =
              raw_tag(inside.substr(inside.starts_with('-') || inside.starts_with('+') ? 1 : 0), "endraw")) {
        text_before_tag(at);
        take(*closing);
        close("%}");
        return;
      }
    }
    fail("\"raw\" is never closed");
  }

  void tag(bool is_statement) {
    emit(is_statement ? Type::open_statement : Type::open_print, is_statement ? "{%" : "{{");
    const std::string closer = is_statement ? "%}" : "}}";
    const int first_line = line_;
    open_braces_ = 0;
    for (skip_spaces(); open_braces_ > 0 || !close(closer); skip_spaces()) {
      if (rest_.empty()) throw Error("line {}: \"{}\" is missing", first_line, closer);
      if (is_digit(rest_[0])) {
        number();
      } else if (is_name_byte(rest_[0])) {
        emit(Type::name, take(run_of(0, is_name_byte)));
      } else if (rest_[0] == '"' || rest_[0] == '\'') {
        string();
      } else {
        symbol();
      }
    }
    lexemes_.push_back({Type::close, closer, lexemes_.back().line});
  }

  // Where the bytes from `from` on stop passing the test.
  [[nodiscard]] size_t run_of(size_t from, bool (*test)(char)) const {
    return std::find_if_not(rest_.begin() + from, rest_.end(), test) - rest_.begin();
  }

  void number() {
    const auto digits = [&](size_t from) {
      return run_of(from, [](char byte) { return is_digit(byte) || byte == '_'; });
    };
    const auto has = [&](size_t at, std::string_view bytes) {
      return at < rest_.size() && bytes.find(rest_[at]) != kNowhere;
    };
    constexpr std::string_view kDigits = "0123456789";
    const size_t whole = rest_[0] == '0' && has(1, "xXoObB") ? run_of(0, is_name_byte) : digits(0);
    size_t end = whole;
    if (rest_.data()[-1] != '.') {  // In `pairs.0.1`, both are indices.
      if (has(end, ".") && has(end + 1, kDigits)) end = digits(end + 1);
      const size_t exponent = end + (has(end + 1, "+-") ? 2 : 1);
      if (has(end, "eE") && has(exponent, kDigits)) end = digits(exponent);
    }
    emit(end == whole ? Type::integer : Type::real, take(end));
    std::erase(lexemes_.back().text, '_');
  }

  void string() {
    const int first_line = line_;
    const std::string_view quote = take(1);
    std::string text;
    while (!accept(quote)) {
      if (rest_.empty()) throw Error("line {}: a string is never closed", first_line);
      if (accept("\\")) {
        escape(text);
      } else {
        text += take(1);
      }
    }
    lexemes_.push_back({Type::string, std::move(text), first_line});
  }

  // After a backslash. One that escapes nothing stays.
  void escape(std::string& out) {
    if (rest_.empty() || accept("\n")) return;
    if (const size_t known = std::string_view("\\'\"abfnrtv").find(rest_[0]); known != kNowhere) {
      take(1);
      out += "\\'\"\a\b\f\n\r\t\v"[known];
      return;
    }
    if (rest_[0] == 'N') fail("the escape \\N is not supported");
    const size_t hex_digits = accept("x") ? 2 : accept("u") ? 4 : accept("U") ? 8 : 0;
    const std::string_view digits = rest_.substr(0, hex_digits > 0 ? hex_digits : 3);
    uint32_t code = 0;
    const size_t read =
        std::from_chars(digits.begin(), digits.end(), code, hex_digits > 0 ? 16 : 8).ptr - digits.begin();
    if (read < hex_digits || code > 0x10FFFF || (code >= 0xD800 && code <= 0xDFFF))
      fail("an escape names no character");
    take(read);
    append_utf8(read == 0 ? '\\' : code, out);
  }

  void symbol() {
    for (const std::string_view pair : {"//", "**", "==", "!=", "<=", ">="}) {
      if (accept(pair)) return emit(Type::symbol, pair);
    }
    if (std::string_view("+-*/%~[](){}<>=.:|,").find(rest_[0]) == kNowhere)
      fail(fmt::format("unexpected \"{}\"", printable(rest_.substr(0, first_utf8_char(rest_).bytes))));
    if (rest_[0] == '{') ++open_braces_;
    if (rest_[0] == '}') --open_braces_;
    emit(Type::symbol, take(1));
  }

  Heap heap_;  // Only counts the steps of stripping.
  const std::string source_;
  std::string_view rest_;
  int line_ = 1;
  int open_braces_ = 0;  // Of dicts, within which "}}" closes no tag.
  std::vector<Lexeme> lexemes_;
};

}  // namespace

std::vector<Lexeme> lex(std::string_view source) { return Lexer(source).run(); }

}  // namespace strata::jinja
