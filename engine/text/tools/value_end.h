// Finds where the value of a <parameter> ends. Private to engine/text/tools.
//
// A value may hold anything, tags and whole calls too, and models leave end tags out or write too many. So
// a tag ends the value only if what follows it reads as the rest of the call.
#pragma once

#include <cstddef>
#include <functional>
#include <set>
#include <string>

#include "engine/text/chat/reply_syntax.h"
#include "engine/text/tools/lookahead.h"
#include "engine/text/tools/tool_schemas.h"

namespace strata::tools {

// The call that is being read.
struct OpenCall {
  std::string tool;
  bool offered = true;       // If not, it is read only to find its end, and comes back as text.
  bool wrapped = false;      // It began with <tool_call>.
  bool constrained = false;  // A grammar has kept whatever would end a value out of its values.
  std::set<std::string, std::less<>> parameters;  // So far.
  std::string parameter;                          // The last of them.
  std::string value;                              // Its text so far.
};

class ValueEnd {
 public:
  struct Step {
    enum class Kind { wait, text, end };
    Kind kind;
    size_t bytes = 0;  // Of text, where 0 is all before the next tag or line break; or of the end tag.
  };

  // All three must outlive it.
  ValueEnd(const ToolSchemas& schemas, const text::CallSyntax& syntax, const OpenCall& call)
      : schemas_(schemas), syntax_(syntax), call_(call) {}

  // After a start tag. Matches the line break that may follow it, and the same tag again, which are no part
  // of the value.
  Lookahead start(const Lookahead& ahead);
  // What comes next in the value. The caller takes the step's bytes before it asks again.
  Step next(const Lookahead& ahead);
  // The start tag of a parameter that the tool has and the call lacks, in any spelling that models give it.
  [[nodiscard]] Lookahead loose_parameter(const Lookahead& start) const;

 private:
  // How far a call that the value itself shows has got.
  enum class Example { none, function, parameter };
  struct Value {
    bool on_own_line = false;
    bool after_crlf = false;
    bool empty = true;
    // An end tag may be the value's own, if it has <param or a tag with the parameter's name.
    bool has_start_tag = false;
    bool has_namesake = false;
    Example example = Example::none;
  };

  Step next_constrained(const Lookahead& ahead, const Lookahead& start, const Lookahead& line);
  Step next_free(const Lookahead& ahead, const Lookahead& start, const Lookahead& line);
  Step next_in_example(const Lookahead& ahead);
  Step next_text(const Lookahead& ahead);
  [[nodiscard]] bool may_drop(std::string_view slip) const;
  [[nodiscard]] bool after_mention_mark() const;
  [[nodiscard]] Lookahead valid_parameter_within_line(const Lookahead& ahead) const;
  [[nodiscard]] Lookahead parameter_within_line(const Lookahead& ahead) const;
  [[nodiscard]] Lookahead misspelt_end_tag(const Lookahead& start) const;
  [[nodiscard]] Lookahead sequel_after_stray_text(const Lookahead& end_tag) const;
  [[nodiscard]] Lookahead sequel(const Lookahead& end_tag, bool in_sentence) const;
  [[nodiscard]] Lookahead sequel_without_end_tag(const Lookahead& start, const Lookahead& line) const;
  [[nodiscard]] Lookahead if_expected(const Lookahead& tag) const;
  [[nodiscard]] Lookahead after_other_end_tags(Lookahead start) const;
  [[nodiscard]] Lookahead next_call(const Lookahead& start) const;
  [[nodiscard]] Lookahead after_last_value(const Lookahead& start) const;

  const ToolSchemas& schemas_;
  const text::CallSyntax& syntax_;
  const OpenCall& call_;
  Value value_;
};

}  // namespace strata::tools
