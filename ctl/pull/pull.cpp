#include "ctl/pull/pull.h"

#include <fcntl.h>
#include <sys/file.h>

#include <algorithm>
#include <cerrno>
#include <cstdlib>
#include <optional>

#include "ctl/pull/choice.h"
#include "ctl/pull/convert.h"
#include "ctl/pull/download.h"
#include "ctl/terminal.h"
#include "engine/base/descriptor.h"
#include "engine/base/strings.h"
#include "engine/base/units.h"
#include "engine/json/writer.h"

namespace strata::ctl {
namespace {

namespace fs = std::filesystem;

// What the user asked for, and where its repository's files go.
struct Order {
  std::string repository;
  std::string wanted;
  fs::path folder;
};

std::string variable(const char* name, const std::string& otherwise = {}) {
  const char* value = std::getenv(name);
  return value != nullptr && *value != '\0' ? value : otherwise;
}

fs::path default_folder() {
  const fs::path data = variable("XDG_DATA_HOME");
  if (data.is_absolute()) return data / "strata/models";
  const fs::path home = variable("HOME");
  if (home.empty()) throw Error("neither XDG_DATA_HOME nor HOME is set; say where models go with --dir");
  return home / ".local/share/strata/models";
}

HubAccess hub_access() {
  std::string endpoint = variable("HF_ENDPOINT", "https://huggingface.co");
  while (endpoint.ends_with('/')) endpoint.pop_back();
  return {endpoint, variable("HF_TOKEN")};
}

Order read_order(const PullOptions& options) {
  const size_t colon = options.model.find(':');
  const std::string repository = options.model.substr(0, colon);
  if (!is_contained_path(repository) || std::ranges::count(repository, '/') != 1) {
    throw Error("'{}' is not a model's name; write OWNER/REPOSITORY or OWNER/REPOSITORY:QUANTISATION",
                printable(options.model));
  }
  return {repository, colon == std::string::npos ? "" : options.model.substr(colon + 1),
          fs::absolute(options.folder.empty() ? default_folder() : fs::path(options.folder)) / repository};
}

// The one complete model on disk that the order names.
std::optional<Variant> find_local(const Order& order) {
  if (!fs::is_directory(order.folder)) return std::nullopt;
  std::vector<std::string> paths;
  for (const fs::directory_entry& entry : fs::recursive_directory_iterator(order.folder)) {
    paths.push_back(entry.path().lexically_relative(order.folder));
  }
  const std::vector<Variant> named = select_variants(find_variants(paths, order.repository), order.wanted);
  const auto exists = [&](const std::string& path) { return fs::is_regular_file(order.folder / path); };
  if (named.size() != 1 || !std::ranges::all_of(named[0].paths, exists)) return std::nullopt;
  return named[0];
}

// Keeps two pulls from writing the same files.
Descriptor lock_folder(const fs::path& folder) {
  std::error_code error;
  fs::create_directories(folder, error);
  if (error) throw Error("cannot create {}: {}; choose another --dir", folder.string(), error.message());
  Descriptor lock(open(folder.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  if (flock(lock.get(), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) {
    throw Error("another pull is writing to {}; wait for it to finish", folder.string());
  }
  return lock;
}

// The one variant that the order names, or an Error that lists the choices.
Variant choose(const Order& order, const std::vector<Variant>& variants, const Repository& repository) {
  const std::vector<Variant> named = select_variants(variants, order.wanted);
  if (named.size() == 1) return named[0];
  std::string choices;
  for (const Variant& variant : named.empty() ? select_variants(variants, "") : named) {
    uint64_t bytes = 0;
    for (const std::string& path : variant.paths)
      bytes += repository.has(path) ? repository.file(path).bytes : 0;
    choices += fmt::format("\n  {:>10}  {}:{}", bytes > 0 ? format_bytes(bytes) : "converted",
                           order.repository, selector_for(variant, variants));
  }
  if (named.empty()) throw Error("{} has no {}; choose one of:{}", order.repository, order.wanted, choices);
  throw Error("{} has several models; choose one of:{}", order.repository, choices);
}

Variant fetch(const Order& order, const std::string& revision) {
  const Repository repository(hub_access(), order.repository, revision);
  std::vector<std::string> paths(repository.files().size());
  std::ranges::transform(repository.files(), paths.begin(), &HubFile::path);
  const auto has_model = [&] { return !select_variants(find_variants(paths, order.repository), "").empty(); };
  const std::string converted = order.folder.filename().string() + "-Q8_0.gguf";
  const bool converts = !has_model() && repository.has("config.json");
  if (converts) paths.push_back(converted);
  if (order.wanted.empty() && !has_model()) {
    throw Error("{} holds no model, as GGUF or as safetensors; check the name", order.repository);
  }

  Variant variant = choose(order, find_variants(paths, order.repository), repository);
  print_note(fmt::format("Pulling {} at revision {}", order.repository, repository.commit()));
  if (converts && variant.paths[0] == converted) {
    const Conversion conversion(repository);
    const Descriptor lock = lock_folder(order.folder);
    conversion.run(order.folder / converted);
  } else {
    std::vector<HubFile> shards(variant.paths.size());
    std::ranges::transform(variant.paths, shards.begin(),
                           [&](const std::string& path) { return repository.file(path); });
    const Descriptor lock = lock_folder(order.folder);
    download_files(repository, shards, order.folder);
  }
  return variant;
}

}  // namespace

void pull(const PullOptions& options, bool as_json) {
  const Order order = read_order(options);
  std::optional<Variant> variant = options.revision.empty() ? find_local(order) : std::nullopt;
  if (!variant) variant = fetch(order, options.revision.empty() ? "main" : options.revision);

  std::vector<std::string> files;
  for (const std::string& path : variant->paths) files.push_back((order.folder / path).lexically_normal());
  if (!as_json) return print_line(files[0]);
  json::Writer out;
  print_line(out.begin_object().field("path", files[0]).field("files", files).end().str());
}

}  // namespace strata::ctl
