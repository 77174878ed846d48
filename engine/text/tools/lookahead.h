// Matches markup at the start of a text that may not all be there yet.
//
// Each step looks at a bounded number of bytes, so asking again after every piece takes linear time.
#pragma once

#include <algorithm>
#include <cstddef>
#include <initializer_list>
#include <string>
#include <string_view>

#include "engine/base/strings.h"

namespace strata::tools {

inline constexpr std::string_view kSpaces = " \t\r\n";
inline constexpr size_t kMaxNameBytes = 256;    // Of a tool or a parameter.
inline constexpr size_t kMaxGapBytes = 64;      // Of white space between tags.
inline constexpr size_t kMaxReachBytes = 1024;  // Of text that is searched for a later tag.

class Lookahead {
 public:
  // `last` says that no more text will come, so nothing stays undecided.
  Lookahead(std::string_view text, bool last) : rest_(text), last_(last) {}

  [[nodiscard]] bool matched() const { return verdict_ == Verdict::yes; }
  [[nodiscard]] bool undecided() const { return verdict_ == Verdict::undecided; }
  [[nodiscard]] size_t length() const { return length_; }
  [[nodiscard]] std::string_view name() const { return name_; }
  // The text from here to where `later` has got, which went on from here.
  [[nodiscard]] std::string_view text_before(const Lookahead& later) const {
    return rest_.substr(0, later.length_ - length_);
  }

  [[nodiscard]] Lookahead then(std::string_view literal) const {
    if (rest_.starts_with(literal)) return advanced(literal.size());
    return literal.starts_with(rest_) ? starved() : failed();
  }

  // One of the syntax's markers. An empty one, which the syntax lacks, never matches.
  [[nodiscard]] Lookahead marker(std::string_view literal) const {
    return literal.empty() ? failed() : then(literal);
  }

  [[nodiscard]] Lookahead maybe(std::string_view literal) const { return first_of({then(literal), *this}); }

  [[nodiscard]] Lookahead end_tag() const { return then("</").name_until('>'); }

  // All before `goal`, or before the end of the reply, if no `obstacle` is in it.
  [[nodiscard]] Lookahead up_to(std::string_view goal, std::string_view obstacle) const {
    if (!matched()) return *this;
    const std::string_view near = rest_.substr(0, kMaxReachBytes);
    const size_t blocked = near.find(obstacle);
    if (const size_t found = near.find(goal); found < blocked) return advanced(found);
    if (blocked != std::string_view::npos || near.size() == kMaxReachBytes) return failed();
    return last_ ? advanced(near.size()) : starved();
  }

  // All before `stop`, or as much as is within reach.
  [[nodiscard]] Lookahead run_before(char stop) const {
    const std::string_view near = rest_.substr(0, kMaxReachBytes);
    const size_t size = std::min(near.find(stop), near.size());
    return size < near.size() || size == kMaxReachBytes || last_ ? advanced(size) : starved();
  }

  // After any white space.
  [[nodiscard]] Lookahead next(std::string_view literal) const { return gap().then(literal); }

  [[nodiscard]] Lookahead gap() const {
    const std::string_view near = rest_.substr(0, kMaxGapBytes);
    return advanced(std::min(near.find_first_not_of(kSpaces), near.size()));
  }

  // A name, and the byte that ends it. Within a tag, white space may surround it.
  [[nodiscard]] Lookahead name_until(char end) const {
    const char stops[] = {end, '\n', '<', '\\'};
    const size_t size = rest_.substr(0, kMaxNameBytes + 1).find_first_of(stops, 0, sizeof stops);
    if (size == std::string_view::npos) return rest_.size() > kMaxNameBytes ? failed() : starved();
    Lookahead after = advanced(size + 1);
    after.name_ = end == '>' ? trimmed(rest_.substr(0, size)) : rest_.substr(0, size);
    return rest_[size] == end && !after.name_.empty() ? after : failed();
  }

  // The same, with any quotes taken off the name.
  [[nodiscard]] Lookahead unquoted() const {
    Lookahead after = *this;
    if (name_.size() > 2 && name_.front() == name_.back() && (name_.front() == '"' || name_.front() == '\''))
      after.name_ = name_.substr(1, name_.size() - 2);
    return after;
  }

  // Nothing but white space is left of the reply.
  [[nodiscard]] Lookahead end() const {
    const Lookahead after = gap();
    return !after.rest_.empty() ? failed() : last_ ? after : starved();
  }

  [[nodiscard]] Lookahead failed() const { return judged(Verdict::no); }

  // The first that has not failed, so that the choice does not depend on how much text is there.
  static Lookahead first_of(std::initializer_list<Lookahead> options) {
    return *std::find_if(options.begin(), options.end() - 1,
                         [](const Lookahead& option) { return option.verdict_ != Verdict::no; });
  }

 private:
  enum class Verdict { yes, no, undecided };

  [[nodiscard]] Lookahead advanced(size_t bytes) const {
    Lookahead after = *this;
    after.rest_.remove_prefix(bytes);
    after.length_ += bytes;
    return after;
  }
  // The first step that does not match decides.
  [[nodiscard]] Lookahead judged(Verdict verdict) const {
    Lookahead after = *this;
    if (matched()) after.verdict_ = verdict;
    return after;
  }
  [[nodiscard]] Lookahead starved() const { return judged(last_ ? Verdict::no : Verdict::undecided); }

  std::string_view rest_;
  bool last_;
  Verdict verdict_ = Verdict::yes;
  size_t length_ = 0;
  std::string_view name_;
};

// Whether <parameter=NAME> is read back as that name.
inline bool fits_in_tag(std::string_view name) {
  const std::string tag = std::string(name) + '>';
  const Lookahead read = Lookahead(tag, true).name_until('>');
  return read.matched() && read.name() == name;
}

}  // namespace strata::tools
