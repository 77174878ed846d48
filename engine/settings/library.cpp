#include "engine/settings/library.h"

#include <fmt/format.h>
#include <sys/stat.h>

#include <algorithm>
#include <map>

#include "engine/base/error.h"
#include "engine/base/strings.h"
#include "engine/model/gguf/variants.h"
#include "engine/settings/values.h"

namespace strata::settings {
namespace {

namespace fs = std::filesystem;

// Enough for OWNER/REPOSITORY/QUANTISATION and one more. It also ends a cycle of links.
constexpr int kMostDepth = 4;

void add_files(const fs::path& folder, const fs::path& below, int depth, std::vector<fs::path>& files) {
  std::error_code error;
  for (fs::directory_iterator entry(folder / below, error), end; !error && entry != end;
       entry.increment(error)) {
    const fs::path name = entry->path().filename();
    std::error_code ignored;
    if (name.native().starts_with('.')) continue;
    if (entry->is_directory(ignored)) {
      if (depth < kMostDepth) add_files(folder, below / name, depth + 1, files);
    } else if (name.extension() == ".gguf") {
      files.push_back(below / name);
    }
  }
}

// The files' paths within each repository. Those in none are listed under "".
std::map<std::string, std::vector<std::string>> files_by_repository(const fs::path& folder) {
  std::vector<fs::path> files;
  add_files(folder, {}, 0, files);
  std::map<std::string, std::vector<std::string>> repositories;
  for (const fs::path& file : files) {
    const fs::path repository = repository_of(file);
    repositories[repository].push_back(repository.empty() ? file : file.lexically_relative(repository));
  }
  return repositories;
}

// Without files if one of them is missing.
LibraryModel on_disk(const fs::path& folder, const gguf::Variant& variant) {
  LibraryModel model;
  for (const std::string& path : variant.paths) {
    struct stat file {};
    if (::stat((folder / path).c_str(), &file) != 0 || !S_ISREG(file.st_mode)) return {};
    model.files.push_back(folder / path);
    model.bytes += file.st_size;
    model.modified = std::max(model.modified, file.st_mtime);
  }
  model.short_names = {fs::path(variant.stem).filename(), fs::path(variant.paths[0]).filename()};
  return model;
}

void add_repository(const fs::path& folder, const std::string& repository,
                    const std::vector<std::string>& paths, std::vector<LibraryModel>& models) {
  std::vector<gguf::Variant> variants = gguf::find_variants(paths, repository);
  std::erase_if(variants, [&](const gguf::Variant& each) { return on_disk(folder, each).files.empty(); });
  const std::optional<gguf::Variant> draft = gguf::select_draft_layer(
      variants, "", [&](const gguf::Variant& each) { return on_disk(folder, each).bytes; });
  const std::optional<gguf::Variant> tower = gguf::select_tower(variants, "");
  const std::string without_owner = fs::path(repository).filename();
  for (const gguf::Variant& variant : gguf::select_variants(variants, "")) {
    LibraryModel model = on_disk(folder, variant);
    if (model.files.empty()) continue;
    const std::string selector = gguf::selector_for(variant, variants);
    model.name = printable(fmt::format("{}:{}", repository, selector), SIZE_MAX);
    for (const std::string& file : std::vector(model.short_names))
      model.short_names.push_back(fmt::format("{}:{}", repository, file));
    model.short_names.insert(model.short_names.end(),
                             {repository, without_owner, fmt::format("{}:{}", without_owner, selector)});
    if (draft) model.draft = folder / draft->paths[0];
    if (tower) model.mmproj = folder / tower->paths[0];
    models.push_back(std::move(model));
  }
}

// Such a file stands for its own repository, so "MTP" within its name does not make it a draft layer.
void add_loose_file(const fs::path& folder, const std::string& path, std::vector<LibraryModel>& models) {
  for (const gguf::Variant& variant : gguf::select_variants(gguf::find_variants({path}, path), "")) {
    LibraryModel model = on_disk(folder, variant);
    model.name = printable(variant.stem, SIZE_MAX);
    if (!model.files.empty() && variant.paths[0] == path) models.push_back(std::move(model));
  }
}

std::string names_of(const std::vector<const LibraryModel*>& models) {
  std::vector<std::string_view> names(models.size());
  std::ranges::transform(models, names.begin(), &LibraryModel::name);
  return fmt::format("{}", fmt::join(names, ", "));
}

std::vector<const LibraryModel*> those(std::span<const LibraryModel> models, const auto& wanted) {
  std::vector<const LibraryModel*> found;
  for (const LibraryModel& model : models) {
    if (wanted(model)) found.push_back(&model);
  }
  return found;
}

}  // namespace

bool LibraryModel::has_shard(const fs::path& file) const {
  std::error_code missing;
  return std::ranges::any_of(files,
                             [&](const fs::path& shard) { return fs::equivalent(shard, file, missing); });
}

Library::Library(const fs::path& folder) : folder_(folder.empty() ? folder : fs::absolute(folder)) {
  if (folder_.empty()) return;
  for (const auto& [repository, paths] : files_by_repository(folder_)) {
    if (!repository.empty()) {
      add_repository(folder_ / repository, repository, paths, models_);
    } else {
      for (const std::string& path : paths) add_loose_file(folder_, path, models_);
    }
  }
  std::ranges::sort(models_, {}, &LibraryModel::name);
}

const LibraryModel* Library::named(std::string_view name) const {
  constexpr std::string_view kHub = "hf.co/";
  constexpr std::string_view kLatest = ":latest";
  if (const auto exact = std::ranges::find(models_, name, &LibraryModel::name); exact != models_.end())
    return &*exact;
  if (name.starts_with(kHub)) name.remove_prefix(kHub.size());
  if (name.ends_with(kLatest)) name.remove_suffix(kLatest.size());
  const auto is_wanted = [wanted = lower_case(name)](const std::string& own) {
    return lower_case(own) == wanted;
  };
  auto found = those(models_, [&](const LibraryModel& model) { return is_wanted(model.name); });
  if (found.empty()) {
    found = those(models_, [&](const LibraryModel& model) {
      return std::ranges::any_of(model.short_names, is_wanted);
    });
  }
  if (found.size() > 1)
    throw Error("\"{}\" names several models; choose one of {}", printable(name), names_of(found));
  return found.empty() ? nullptr : found[0];
}

const LibraryModel* Library::with_file(const fs::path& file) const {
  const auto found =
      std::ranges::find_if(models_, [&](const LibraryModel& model) { return model.has_shard(file); });
  return found != models_.end() ? &*found : nullptr;
}

fs::path Library::locate(const fs::path& model) const {
  std::error_code ignored;
  if (fs::is_regular_file(model, ignored)) return model;
  if (const LibraryModel* found = named(model.native())) return found->path();
  if (is_plainly_a_path(model.native()) || fs::exists(model, ignored)) return model;
  const auto all = those(models_, [](const LibraryModel& /*model*/) { return true; });
  throw Error("\"{}\" is neither a file nor a model in {}; {}", printable(model.native()), folder_.native(),
              all.empty() ? "get one with `stratactl pull`" : "there are " + names_of(all));
}

fs::path repository_of(const fs::path& file) {
  return std::distance(file.begin(), file.end()) > 2 ? *file.begin() / *std::next(file.begin()) : fs::path();
}

bool is_plainly_a_path(std::string_view model) {
  return model.starts_with('/') || model.starts_with('.') || model.starts_with('~') ||
         (model.ends_with(".gguf") && model.find(':') == std::string_view::npos);
}

}  // namespace strata::settings
