// Finds the calls in one part of a reply. Private to engine/text/tools: others use CallParser.
#pragma once

#include <string>
#include <string_view>
#include <utility>

#include "engine/text/chat/reply_syntax.h"
#include "engine/text/tools/json_stream.h"
#include "engine/text/tools/lookahead.h"
#include "engine/text/tools/markdown_code.h"
#include "engine/text/tools/segment.h"
#include "engine/text/tools/tool_schemas.h"
#include "engine/text/tools/typed_value.h"
#include "engine/text/tools/value_end.h"

namespace strata::tools {

// Does nothing for empty text, and extends the last segment if that is text of the same part.
void append_text(Part part, std::string_view text, Segments& out);

class Scanner {
 public:
  Scanner(const ToolSchemas& schemas, text::CallSyntax syntax, Part part, Constrained constrained)
      : schemas_(schemas), syntax_(std::move(syntax)), part_(part), constrained_(constrained) {}
  Scanner(const Scanner&) = delete;
  Scanner& operator=(const Scanner&) = delete;

  void feed(std::string_view text, Segments& out);
  void finish(Ending ending, Segments& out);

  // As CallParser's.
  [[nodiscard]] std::string strict_opening() const;

 private:
  enum class At {
    text,
    code,        // From a call within Markdown code on. It is an example, unless the code is never closed.
    parameters,  // Within <function>, outside its values.
    value_start,
    value,
    json_head,       // From the brace that opens a call.
    json_arguments,  // Of a call whose name came first, so they stream.
    json_tail,
    json_object,  // Any other object after <tool_call>, which is judged when it is whole.
    list,         // After a call in a list.
  };

  void scan(Segments& out);
  // Each takes something from the start of rest_ or moves on to another state, or else returns false.
  bool step(Segments& out);
  bool scan_text(Segments& out);
  bool scan_tag(Segments& out);
  bool scan_code(Segments& out);
  bool scan_parameters(Segments& out);
  bool scan_value_start();
  bool scan_value();
  bool scan_json_head(Segments& out);
  bool scan_json_arguments(Segments& out);
  bool scan_json_tail();
  bool scan_json_object(Segments& out);
  bool scan_list();

  [[nodiscard]] Lookahead ahead() const { return {rest_, last_}; }
  [[nodiscard]] Lookahead open_marker() const;
  [[nodiscard]] Lookahead bare_function() const;
  [[nodiscard]] bool in_tags() const {
    return at_ == At::parameters || at_ == At::value_start || at_ == At::value;
  }
  [[nodiscard]] At after_json() const { return in_list_ ? At::list : At::text; }
  // `start` is followed by a brace.
  void start_json(const Lookahead& start);
  std::string_view take(size_t bytes);
  void emit_text(std::string_view text, Segments& out);
  void emit_unclosed_code(Segments& out);
  void emit_arguments(Segments& out);
  bool emit_whole_call(Segments& out);
  void start_call(std::string_view name, Segments& out);
  void end_call(bool complete, Segments& out);

  const ToolSchemas& schemas_;
  text::CallSyntax syntax_;
  Part part_;
  Constrained constrained_;
  At at_ = At::text;
  std::string pending_;    // What has arrived and is not yet settled.
  std::string_view rest_;  // Of pending_, during a scan.
  bool last_ = false;

  std::string spaces_;       // Framing, unless text follows.
  bool after_call_ = false;  // With no text since.
  MarkdownCode code_;

  OpenCall call_;
  bool in_list_ = false;
  std::string arguments_;  // Not yet emitted.
  std::string stray_;      // Text within the call's tags that is no part of it.
  TypedValue value_;
  ValueEnd value_end_{schemas_, syntax_, call_};
  JsonStream json_;
};

}  // namespace strata::tools
