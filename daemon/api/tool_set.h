// The tools that a request offers, as plain functions, which are all that a chat format knows.
#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "engine/base/json/reader.h"
#include "engine/text/tools/tool_schemas.h"

namespace strata::api {

// Well above the few hundred of an agent with many plug-ins.
inline constexpr size_t kMaxTools = 4096;

// A tool as its client knows it.
struct ToolName {
  std::string space;  // Its namespace, if any.
  std::string name;
  bool free_text = false;  // It takes one text, which the model gives as the parameter "input".
};

class ToolSet {
 public:
  // `source` has the name, the description and "strict". `as_sent` is shown to the model, if it is given.
  void add_function(const json::Value& source, const json::Value& schema, std::string_view space = {},
                    const json::Value& as_sent = {});
  // `source` has the name, the description and the format, whose grammar the model is told and held to.
  void add_free_text(const json::Value& source, std::string_view space = {});

  struct Entry {
    tools::Tool tool;        // Under the name that the model uses.
    std::string definition;  // For Chat::tools.
    ToolName known_as;
  };
  [[nodiscard]] const std::vector<Entry>& entries() const { return entries_; }

  // The model uses a tool's own name, unless an earlier tool has taken it.
  [[nodiscard]] std::string name_for_model(std::string_view space, std::string_view name) const;
  // A name that is no tool's stays as it is.
  [[nodiscard]] ToolName name_for_client(std::string_view name) const;
  [[nodiscard]] bool has(std::string_view name) const { return places_.contains(name); }

 private:
  Entry& add(const json::Value& source, std::string_view space, std::string schema,
             std::string_view more_description);

  std::vector<Entry> entries_;
  std::map<std::string, size_t, std::less<>> places_;
};

// Between a free-text tool's input and the arguments that stand for it. Those may have been cut.
std::string free_text_arguments(std::string_view input);
std::string free_text_input(std::string_view arguments);

struct ToolChoice {
  enum class Mode { automatic, none, required };
  Mode mode = Mode::automatic;
  std::vector<std::string> among;  // The model's names. Empty for all.
  bool parallel = true;

  // Narrows the choice to the tool that `name` names. An Error if there is none.
  void allow(const ToolSet& tools, const json::Value& name, std::string_view space = {});
};

// `tool_choice` and `parallel_tool_calls`, as either of OpenAI's APIs spells them.
ToolChoice read_openai_tool_choice(const json::Value& body, const ToolSet& tools);

}  // namespace strata::api
