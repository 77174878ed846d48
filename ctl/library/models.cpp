#include "ctl/library/models.h"

#include <fmt/format.h>

#include <algorithm>

#include "ctl/library/inspect.h"
#include "ctl/library/state.h"
#include "ctl/terminal.h"
#include "engine/base/units.h"
#include "engine/settings/library.h"

namespace strata::ctl {
namespace {

using settings::LibraryModel;

void print_json(const settings::Library& library, const LibraryState& state) {
  json::Writer out;
  out.begin_object().field("folder", state.folder.native()).key("models").begin_array();
  const auto or_null = [](const std::string& text) {
    return text.empty() ? std::nullopt : std::optional(text);
  };
  for (const LibraryModel& model : library.models()) {
    const ModelFacts facts = inspect_model(model.path());
    out.begin_object().field("name", model.name).field("path", model.path().native());
    out.field("bytes", model.bytes).field("architecture", or_null(facts.architecture));
    out.field("draft_model", or_null(model.draft)).field("problem", or_null(facts.problem));
    out.field("mmproj", or_null(model.mmproj));
    out.field("default", model.has_shard(state.default_model));
    out.field("loaded", model.has_shard(state.loaded_model)).end();
  }
  print_line(out.end().end().str());
}

void print_table(const settings::Library& library, const LibraryState& state) {
  size_t width = 0;
  for (const LibraryModel& model : library.models()) width = std::max(width, model.name.size());
  const auto line = [&](std::string_view name, std::string_view size, std::string_view notes) {
    return fmt::format("{:{}}  {:>10}{}{}\n", name, std::max<size_t>(width, 4), size,
                       notes.empty() ? "" : "  ", notes);
  };
  print(stdout, line("NAME", "SIZE", "NOTES"), Style::bold);
  for (const LibraryModel& model : library.models()) {
    std::vector<std::string> notes;
    if (model.has_shard(state.default_model)) notes.emplace_back("default");
    if (model.has_shard(state.loaded_model)) notes.emplace_back("loaded");
    if (!model.draft.empty()) notes.emplace_back("with a draft layer");
    if (!model.mmproj.empty()) notes.emplace_back("with a vision tower");
    if (const ModelFacts facts = inspect_model(model.path()); !facts.problem.empty())
      notes.push_back("cannot run: " + facts.problem);
    print(stdout, line(model.name, format_bytes(model.bytes), fmt::format("{}", fmt::join(notes, ", "))));
  }
}

}  // namespace

void list_models(const Client& daemon, const ModelsOptions& options, bool as_json) {
  const LibraryState state = find_library_state(daemon, options.folder);
  const settings::Library library(state.folder);
  if (as_json) return print_json(library, state);
  if (!library.models().empty()) return print_table(library, state);
  print_note(fmt::format("There are no models in {}; get one with `stratactl pull`", state.folder.native()));
}

void unload_model(const Client& daemon, bool as_json) {
  daemon.wait_until_ready();
  const json::Document status = daemon.ask("/control/unload", "{}");
  print_line(as_json ? status.root().dump() : "No model is loaded until the next request");
}

}  // namespace strata::ctl
