// Turns the text of a <parameter> into a JSON value of a type that its schema allows.
//
// Text that reads as another allowed type becomes that; all else is a string, whatever the schema says,
// so nothing is lost. A string streams from the moment that it can be nothing else.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "engine/text/tools/tool_schemas.h"

namespace strata::tools {

class TypedValue {
 public:
  explicit TypedValue(Types types = kAnyType) : types_(types) {}

  // Each appends JSON text to `out`. `text` is whole characters.
  void feed(std::string_view text, std::string& out);
  void close(std::string& out);
  // Instead of close(), for a value that never ended: the JSON is left open too.
  void break_off(std::string& out);

 private:
  [[nodiscard]] bool may_be_container() const;
  [[nodiscard]] bool is_quoted() const;
  [[nodiscard]] std::optional<std::string> as_other_type() const;
  void start_string(std::string& out);

  Types types_;
  std::string held_;
  bool in_string_ = false;
};

}  // namespace strata::tools
