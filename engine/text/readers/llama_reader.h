// Reads Llama 3's reply, in which a call has no markers:
//
//   {"name": "water", "parameters": {"litres": 2}}
//
// So only an object that names a tool on offer, and that starts the reply or follows a call or
// <|python_tag|>, is a call. Anything else is the answer. The model often quotes numbers and lists, so the
// arguments come in one piece, in which a string becomes what it reads as if the schema allows no string.
#pragma once

#include "engine/text/readers/reader.h"
#include "engine/text/tools/json_stream.h"

namespace strata::tools {

class LlamaReader : public Reader {
 public:
  explicit LlamaReader(Options options);

  [[nodiscard]] std::string strict_opening() const override;

 private:
  enum class At {
    gap,     // Where a call may start.
    head,    // While the object may start as above.
    call,    // It did.
    object,  // It may yet be a call in another form, and is judged when it is whole.
    text,
  };

  void read(std::string_view character, Segments& out) override;
  void read_mark(char mark, Segments& out) override;
  void end(Ending ending, Segments& out) override;

  void judge_head(Segments& out);
  void end_object(bool may_close, Segments& out);
  void end_call(Segments& out);
  bool emit_other_form(Segments& out);
  [[nodiscard]] std::string typed(std::string arguments) const;

  At at_ = At::gap;
  bool after_call_ = false;
  std::string gap_;
  std::string written_;  // The object so far,
  std::string json_;     // and the same with its slips repaired.
  JsonStream stream_;
  std::string tool_;
  size_t arguments_start_ = 0;  // In json_.
};

}  // namespace strata::tools
