// Takes repeated parameters out of one call's arguments, as they stream.
//
// A later value corrects an earlier one, unless it is an empty string. Where the schema wants an array and
// the model gives items, they are gathered. So that a correction comes in time, members wait for the call's
// end, or for a value that is long enough to be worth streaming. Without repeats the text is unchanged.
#pragma once

#include <cstddef>
#include <map>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "engine/text/tools/tool_schemas.h"

namespace strata::tools {

// Some 60 tokens, which no reader waits long for.
inline constexpr size_t kMaxHeldValueBytes = 256;

class UniqueArguments {
 public:
  // The schemas must outlive it.
  UniqueArguments(const ToolSchemas& schemas, std::string tool)
      : schemas_(&schemas), tool_(std::move(tool)) {}

  // Takes the next piece of a JSON object that is valid so far, and returns what can be sent.
  std::string feed(std::string_view json);
  // At the call's end: what was held back of an object that was never closed.
  std::string finish();

  // Whether the model changed a value that had been sent. The object is then left open, so that no client
  // acts on it.
  [[nodiscard]] bool contradicted() const { return contradicted_; }

 private:
  struct Member {
    std::string head;  // From the comma to the colon.
    std::string value;
    bool sent = false;
    bool gathered = false;
  };

  // Returns whether the byte is the object's own, and not within a string or a nested value.
  bool follow(char byte);
  void end_member(std::string& out);
  void merge(Member& earlier);
  void release(std::string& out);

  const ToolSchemas* schemas_;
  std::string tool_;
  int depth_ = 0;
  bool in_string_ = false;
  bool escaped_ = false;
  bool contradicted_ = false;

  Member open_;
  std::string key_;  // Of open_, in its quotes, once its colon has come.
  std::map<std::string, Member> members_;
  std::vector<Member*> held_;
};

}  // namespace strata::tools
