#include "ctl/library/remove.h"

#include <algorithm>
#include <set>

#include "ctl/library/state.h"
#include "ctl/pull/download.h"
#include "ctl/terminal.h"
#include "engine/base/strings.h"
#include "engine/base/units.h"
#include "engine/model/gguf/variants.h"
#include "engine/settings/library.h"

namespace strata::ctl {
namespace {

namespace fs = std::filesystem;
using settings::LibraryModel;

bool lies_in(const fs::path& file, const fs::path& folder) {
  const fs::path relative = file.lexically_relative(folder);
  return !relative.empty() && *relative.begin() != "..";
}

// Those whose download is unfinished too.
std::vector<gguf::Variant> variants_in(const fs::path& folder, const fs::path& repository) {
  std::vector<std::string> paths;
  std::error_code missing;
  for (const fs::directory_entry& entry : fs::recursive_directory_iterator(folder / repository, missing))
    paths.push_back(finished_path(entry.path()).lexically_relative(folder / repository));
  return gguf::find_variants(paths, repository.native());
}

LibraryModel find_model(const settings::Library& library, const fs::path& folder, const std::string& name) {
  if (const LibraryModel* model = library.named(name)) return *model;
  const size_t colon = name.find(':');
  const std::string repository = name.substr(0, colon);
  if (is_repository_name(repository)) {
    const std::vector<gguf::Variant> named = gguf::select_variants(
        variants_in(folder, repository), colon == std::string::npos ? "" : name.substr(colon + 1));
    if (named.size() > 1) throw Error("\"{}\" names several downloads; add :QUANTISATION", printable(name));
    if (named.size() == 1) {
      LibraryModel unfinished{.name = name};
      for (const std::string& path : named[0].paths) unfinished.files.push_back(folder / repository / path);
      return unfinished;
    }
  }
  throw Error("there is no model \"{}\" in {}; `stratactl models` lists them", printable(name),
              folder.native());
}

// The outermost link among the folders between the library's and the file, or empty.
fs::path linked_folder(const fs::path& file, const fs::path& folder) {
  fs::path link;
  for (fs::path above = file.parent_path(); above != folder && lies_in(above, folder);
       above = above.parent_path()) {
    if (fs::is_symlink(above)) link = above;
  }
  return link;
}

class Remover {
 public:
  explicit Remover(const LibraryState& state) : state_(state), folder_(state.folder) {}

  // With its unfinished downloads, and the folders that it leaves empty.
  void remove(const fs::path& file) {
    std::set<fs::path> paths;
    std::error_code error;
    for (const fs::directory_entry& entry : fs::directory_iterator(file.parent_path(), error)) {
      if (finished_path(entry.path()) == file) paths.insert(entry.path());
    }
    for (const fs::path& path : paths) {
      const uint64_t bytes = fs::is_regular_file(fs::symlink_status(path)) ? fs::file_size(path) : 0;
      if (!fs::remove(path, error)) throw Error("cannot remove {}: {}", path.native(), error.message());
      removed_.push_back(path);
      freed_bytes_ += bytes;
    }
    fs::path above = file.parent_path();
    while (above != folder_ && ::rmdir(above.c_str()) == 0) above = above.parent_path();
  }

  // Once a repository has no model, its draft layers and vision towers go, and so may those that `pull
  // --draft` linked there.
  void remove_unused_parts(const fs::path& repository) {
    const std::vector<gguf::Variant> variants = variants_in(folder_, repository);
    if (!gguf::select_variants(variants, "").empty()) return;
    for (const gguf::Variant& variant : variants) {
      if (!(variant.draft_layer || variant.tower) || is_in_use(folder_ / repository / variant.paths[0]))
        continue;
      for (const std::string& path : variant.paths) {
        const fs::path file = folder_ / repository / path;
        const fs::path source = source_of(file);
        remove(file);
        if (!source.empty()) remove_unused_parts(source);
      }
    }
  }

  [[nodiscard]] const std::vector<std::string>& removed() const { return removed_; }
  [[nodiscard]] uint64_t freed_bytes() const { return freed_bytes_; }

 private:
  // The library's repository that a link leads to, or empty.
  [[nodiscard]] fs::path source_of(const fs::path& link) const {
    std::error_code dangling;
    const fs::path target = fs::canonical(link, dangling);
    const fs::path real_folder = fs::canonical(folder_);
    return fs::is_symlink(link) && lies_in(target, real_folder)
               ? settings::repository_of(target.lexically_relative(real_folder))
               : fs::path();
  }

  [[nodiscard]] bool is_in_use(const fs::path& part) const {
    if (same_file(part, state_.draft_model) || same_file(part, state_.mmproj)) return true;
    if (fs::is_symlink(part)) return false;
    const settings::Library library(folder_);
    return std::ranges::any_of(library.models(), [&](const LibraryModel& model) {
      return same_file(model.draft, part) || same_file(model.mmproj, part);
    });
  }

  const LibraryState& state_;
  const fs::path& folder_;
  std::vector<std::string> removed_;
  uint64_t freed_bytes_ = 0;
};

}  // namespace

void remove_model(const Client& daemon, const RemoveOptions& options, bool as_json) {
  const LibraryState state = find_library_state(daemon, options.folder);
  const settings::Library library(state.folder);
  const LibraryModel model = find_model(library, state.folder, options.name);
  const bool is_default = model.has_shard(state.default_model);
  if (is_default && state.daemon_runs) {
    throw Error(
        "{} is the daemon's default model; choose another with `stratactl set model=NAME`, or stop it",
        model.name);
  }
  const fs::path link = linked_folder(model.path(), state.folder);
  const auto shares_link = [&](const LibraryModel& other) {
    return other.path() != model.path() && lies_in(other.path(), link);
  };
  if (!link.empty() && std::ranges::any_of(library.models(), shares_link)) {
    throw Error("{} is a link to a folder with other models too; delete the files of {} there yourself",
                link.native(), model.name);
  }

  const fs::path repository = settings::repository_of(model.path().lexically_relative(state.folder));
  const Descriptor lock = repository.empty() ? Descriptor() : lock_folder(state.folder / repository);
  if (model.has_shard(state.loaded_model)) {
    daemon.wait_until_ready();
    (void)daemon.ask("/control/unload", "{}");
  }
  Remover remover(state);
  for (const fs::path& file : link.empty() ? model.files : std::vector{link}) remover.remove(file);
  if (link.empty() && !repository.empty()) remover.remove_unused_parts(repository);

  if (is_default) print_note("That was the default model, so set `model` anew before you start stratad");
  if (!as_json)
    return print_line(
        fmt::format("Removed {}, which frees {}", model.name, format_bytes(remover.freed_bytes())));
  json::Writer out;
  out.begin_object().field("name", model.name).field("removed", remover.removed());
  print_line(out.field("freed_bytes", remover.freed_bytes()).end().str());
}

}  // namespace strata::ctl
