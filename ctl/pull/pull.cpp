#include "ctl/pull/pull.h"

#include <algorithm>
#include <optional>

#include "ctl/library/state.h"
#include "ctl/pull/address.h"
#include "ctl/pull/convert.h"
#include "ctl/pull/download.h"
#include "ctl/pull/survey.h"
#include "ctl/terminal.h"
#include "engine/base/json/writer.h"
#include "engine/base/strings.h"
#include "engine/base/units.h"
#include "engine/model/families/family.h"
#include "engine/model/gguf/gguf.h"
#include "engine/model/gguf/variants.h"
#include "engine/settings/library.h"
#include "engine/settings/settings.h"

namespace strata::ctl {
namespace {

namespace fs = std::filesystem;
using gguf::Variant;

// Its draft layer suits every publisher's files of that model.
constexpr std::string_view kFlashNextDrafts = "unsloth/Qwen3.8-Flash-Next-GGUF";

// What the user asked for, and where its repository's files go.
struct Order {
  std::string repository;
  std::string wanted;
  fs::path folder;
  int retries = 0;
  std::string revision;  // empty unless one is named
};

fs::path library_folder(const PullOptions& options) {
  return fs::absolute(options.folder.empty() ? settings::find_models_dir() : fs::path(options.folder));
}

Order read_order(const std::string& name, const PullOptions& options) {
  const HubAddress address = read_address(name, hub_access(options.retries).endpoint);
  return {address.repository, address.wanted, library_folder(options) / address.repository, options.retries,
          options.revision.empty() ? address.revision : options.revision};
}

Repository open_repository(const Order& order, const std::string& revision) {
  return {hub_access(order.retries), order.repository, revision.empty() ? "main" : revision};
}

std::vector<Variant> local_variants(const Order& order) {
  if (!fs::is_directory(order.folder)) return {};
  std::vector<std::string> paths;
  for (const fs::directory_entry& entry : fs::recursive_directory_iterator(order.folder)) {
    paths.push_back(entry.path().lexically_relative(order.folder));
  }
  return gguf::find_variants(paths, order.repository);
}

bool is_on_disk(const Order& order, const Variant& variant) {
  return std::ranges::all_of(
      variant.paths, [&](const std::string& path) { return fs::is_regular_file(order.folder / path); });
}

// Reads the headers, which tell how long each file must be.
bool is_whole(const fs::path& any_shard) {
  try {
    const gguf::Files files(any_shard);
    return true;
  } catch (const Error& error) {
    print_note(fmt::format("Checking the copy on disk against the hub, since {}", error.what()));
    return false;
  }
}

// The one complete model on disk that the order names.
std::optional<Variant> find_local(const Order& order) {
  const std::vector<Variant> named = select_variants(local_variants(order), order.wanted);
  if (named.size() != 1 || !is_on_disk(order, named[0]) || !is_whole(order.folder / named[0].paths[0]))
    return std::nullopt;
  return named[0];
}

std::vector<std::string> paths_in(const Repository& repository) {
  std::vector<std::string> paths(repository.files().size());
  std::ranges::transform(repository.files(), paths.begin(), &HubFile::path);
  return paths;
}

void download(const Order& order, const Repository& repository, const Variant& variant) {
  std::vector<HubFile> shards(variant.paths.size());
  std::ranges::transform(variant.paths, shards.begin(),
                         [&](const std::string& path) { return repository.file(path); });
  const Descriptor lock = lock_folder(order.folder);
  download_files(repository, shards, order.folder);
}

// What a repository has for an order.
struct Offer {
  std::vector<Variant> variants;
  std::vector<Variant> named;
  std::string converted;  // The file that its safetensors would become, if it has no GGUF model.

  [[nodiscard]] bool converts() const { return named.size() == 1 && named[0].paths[0] == converted; }
  [[nodiscard]] std::vector<Variant> choices() const {
    return named.empty() ? select_variants(variants, "") : named;
  }
  // Whether the choices are models with headers to read.
  [[nodiscard]] bool has_headers() const {
    return converted.empty() && !choices().empty() && std::ranges::none_of(named, &Variant::auxiliary);
  }
};

Offer find_offer(const Order& order, const Repository& repository) {
  std::vector<std::string> paths = paths_in(repository);
  Offer offer;
  if (select_variants(gguf::find_variants(paths, order.repository), "").empty()) {
    if (repository.has("config.json")) {
      offer.converted = paths.emplace_back(order.folder.filename().string() + "-Q8_0.gguf");
    } else if (order.wanted.empty()) {
      throw Error("{} holds no model, as GGUF or as safetensors; check the name", order.repository);
    }
  }
  offer.variants = gguf::find_variants(paths, order.repository);
  offer.named = select_variants(offer.variants, order.wanted);
  return offer;
}

std::vector<std::string> sizes_of(const Offer& offer, const Repository& repository) {
  std::vector<std::string> lines;
  for (const Variant& variant : offer.choices()) {
    const uint64_t bytes = listed_bytes(repository, variant);
    lines.push_back(fmt::format("{:>10}  {}:{}", bytes > 0 ? format_bytes(bytes) : "converted",
                                repository.name(), selector_for(variant, offer.variants)));
  }
  return lines;
}

[[noreturn]] void ask_to_choose(const Order& order, const Offer& offer,
                                const std::vector<std::string>& choices) {
  if (offer.named.empty())
    throw ListError(fmt::format("{} has no {}; choose one of:", order.repository, order.wanted), choices);
  throw ListError(fmt::format("{} has several models; choose one of:", order.repository), choices);
}

Survey survey_of(const Client& daemon, const Offer& offer, const Repository& repository) {
  Survey survey(repository, offer.choices(), offer.variants, find_budgets(daemon));
  survey.require_support();
  return survey;
}

Variant fetch(const Client& daemon, const Order& order, const Repository& repository, bool checks) {
  const Offer offer = find_offer(order, repository);
  // A misspelt name is not worth the wait for every header.
  checks = checks && offer.has_headers() && !offer.named.empty();
  const std::vector<std::string> lines =
      checks ? survey_of(daemon, offer, repository).lines() : sizes_of(offer, repository);
  if (offer.named.size() != 1) ask_to_choose(order, offer, lines);
  if (checks) std::ranges::for_each(lines, print_note);

  print_note(fmt::format("Pulling {} at revision {}", order.repository, repository.commit()));
  if (offer.converts()) {
    const Conversion conversion(repository);
    const Descriptor lock = lock_folder(order.folder);
    conversion.run(order.folder / offer.converted);
  } else {
    download(order, repository, offer.named[0]);
  }
  return offer.named[0];
}

void dry_run(const Client& daemon, const Order& order, bool as_json) {
  const Repository repository = open_repository(order, order.revision);
  const Offer offer = find_offer(order, repository);
  if (offer.named.empty()) ask_to_choose(order, offer, sizes_of(offer, repository));
  if (offer.converts()) {
    const Conversion checked(repository);
    if (!as_json) return print_line(fmt::format("{} would be converted to Q8_0", order.repository));
    return print_line(json::Writer().begin_object().field("converted", offer.converted).end().str());
  }
  if (!offer.has_headers())
    throw Error("{} is no model, so there is nothing to estimate; leave --dry-run out",
                printable(order.wanted));
  const Survey survey = survey_of(daemon, offer, repository);
  if (as_json) return print_line(survey.json());
  std::ranges::for_each(survey.lines(), print_line);
}

std::vector<Variant> variants_on_disk(const Order& order) {
  std::vector<Variant> variants = local_variants(order);
  std::erase_if(variants, [&](const Variant& variant) { return !is_on_disk(order, variant); });
  return variants;
}

std::optional<fs::path> find_local_draft(const Order& order) {
  const std::optional<Variant> draft = select_draft_layer(
      variants_on_disk(order), order.wanted,
      [&](const Variant& variant) { return fs::file_size(order.folder / variant.paths[0]); });
  if (!draft) return std::nullopt;
  return order.folder / draft->paths[0];
}

std::optional<fs::path> fetch_draft(const Order& order, const Repository& repository) {
  const std::optional<Variant> draft =
      select_draft_layer(gguf::find_variants(paths_in(repository), order.repository), order.wanted,
                         [&](const Variant& variant) { return listed_bytes(repository, variant); });
  if (!draft) return std::nullopt;
  print_note(
      fmt::format("Pulling the draft layer of {} at revision {}", order.repository, repository.commit()));
  download(order, repository, *draft);
  return order.folder / draft->paths[0];
}

// The draft layer that the user asked for.
fs::path named_draft(const Order& order, const Order& model) {
  std::optional<fs::path> path =
      model.revision.empty() && order.revision.empty() ? find_local_draft(order) : std::nullopt;
  if (path && is_whole(*path)) return *path;
  path =
      fetch_draft(order, open_repository(order, order.repository == model.repository && order.revision.empty()
                                                    ? model.revision
                                                    : order.revision));
  if (path) return *path;
  throw Error("{} has no draft layer{}{}; name a repository with an mtp-*.gguf, or leave --draft out",
              order.repository, order.wanted.empty() ? "" : " in ", printable(order.wanted));
}

// The one beside the model, which runs without it too. `repository` is empty if the model was on disk.
std::optional<fs::path> accompanying_draft(const Order& model, const std::optional<Repository>& repository) {
  const Order order{model.repository, "", model.folder, model.retries};
  if (!repository) {
    std::optional<fs::path> path = find_local_draft(order);
    if (!path || is_whole(*path)) return path;
  }
  try {
    std::optional<fs::path> path = fetch_draft(order, repository ? *repository : open_repository(order, ""));
    if (!path && gguf::has_word(order.repository, "FLASH") && gguf::has_word(order.repository, "NEXT"))
      print_note(fmt::format("There is no draft layer here; add --draft {} to get one", kFlashNextDrafts));
    return path;
  } catch (const Error& error) {
    print_note(fmt::format("The model is complete, but its draft layer is not: {}", error.what()));
    print_note(fmt::format("Add --draft {} to try again", order.repository));
    return std::nullopt;
  }
}

bool could_read_images(const fs::path& model) {
  try {
    const model::Family* family = model::find_family(gguf::Files(model).text("general.architecture"));
    return family != nullptr && family->images;
  } catch (const Error&) {
    return false;  // It was pulled without a check.
  }
}

std::optional<fs::path> fetch_tower(const Order& order, const Repository& repository) {
  const auto tower = gguf::select_tower(gguf::find_variants(paths_in(repository), order.repository), "");
  if (!tower) return std::nullopt;
  print_note(
      fmt::format("Pulling the vision tower of {} at revision {}", order.repository, repository.commit()));
  download(order, repository, *tower);
  return order.folder / tower->paths[0];
}

// Unless it is `required`, the model may go without it. `repository` is empty if the model was on disk.
std::optional<fs::path> accompanying_tower(const Order& order, const std::optional<Repository>& repository,
                                           bool required) {
  if (!repository) {
    const std::optional<Variant> local = gguf::select_tower(variants_on_disk(order), "");
    if (local && is_whole(order.folder / local->paths[0])) return order.folder / local->paths[0];
    if (!local && !required) return std::nullopt;
  }
  try {
    std::optional<fs::path> path = fetch_tower(order, repository ? *repository : open_repository(order, ""));
    if (path || !required) return path;
  } catch (const Error& error) {
    if (required) throw;
    print_note(fmt::format("The model is complete, but its vision tower is not: {}", error.what()));
    print_note("Add --mmproj to try again");
    return std::nullopt;
  }
  throw Error("{} has no vision tower, which would be an mmproj-*.gguf; leave --mmproj out",
              order.repository);
}

// The daemon looks for a draft layer in the model's own folder. The link is relative, so that the library can
// be moved, and it replaces any that an earlier pull made.
void link_draft(const fs::path& draft, const Order& source, const Order& model) {
  const Descriptor lock = lock_folder(model.folder);
  for (const Variant& earlier : local_variants(model)) {
    for (const std::string& path : earlier.paths) {
      std::error_code no_link;
      if (earlier.draft_layer &&
          fs::read_symlink(model.folder / path, no_link).native().starts_with("../../"))
        fs::remove(model.folder / path);
    }
  }
  const Variant shards = gguf::find_variants({draft.filename()}, source.repository).at(0);
  for (const std::string& name : shards.paths) {
    const fs::path target = fs::canonical(draft.parent_path()) / name;
    std::error_code refused;  // The note on draft-model then appears.
    fs::create_symlink(target.lexically_relative(fs::canonical(model.folder)), model.folder / name, refused);
  }
}

void advise_on_draft(const Pulled& pulled, const fs::path& folder, bool is_models_dir) {
  const settings::Library library(folder);
  const settings::LibraryModel* model = library.with_file(pulled.files[0]);
  if (model == nullptr || !same_file(model->draft, pulled.draft)) {
    print_note(fmt::format("To use the draft layer, set draft-model to {}", pulled.draft));
  } else if (!is_models_dir) {
    print_note(
        fmt::format("A daemon finds the draft layer by itself if its models-dir is {}", folder.native()));
  }
}

}  // namespace

Pulled pull_files(const Client& daemon, const PullOptions& options) {
  const Order order = read_order(options.model, options);
  std::optional<Order> draft_order;
  if (!options.draft.empty()) {
    PullOptions of_draft = options;
    of_draft.revision.clear();  // It is the model's, which another repository does not have.
    draft_order = read_order(options.draft, of_draft);
  }

  std::optional<Repository> repository;
  std::optional<Variant> variant = order.revision.empty() ? find_local(order) : std::nullopt;
  if (!variant)
    variant =
        fetch(daemon, order, repository.emplace(open_repository(order, order.revision)), !options.no_check);

  std::optional<fs::path> draft;
  if (draft_order) {
    draft = named_draft(*draft_order, order);
    if (draft_order->repository != order.repository) link_draft(*draft, *draft_order, order);
  } else if (!options.no_draft && !variant->auxiliary && !gguf::has_word(variant->stem, "MTP")) {
    draft = accompanying_draft(order, repository);
  }
  Pulled pulled{.draft = draft.value_or("").lexically_normal()};
  for (const std::string& path : variant->paths)
    pulled.files.push_back((order.folder / path).lexically_normal());
  if (options.mmproj || (!options.no_mmproj && could_read_images(pulled.files[0])))
    pulled.mmproj = accompanying_tower(order, repository, options.mmproj).value_or("").lexically_normal();
  return pulled;
}

void pull(const Client& daemon, const PullOptions& options, bool as_json) {
  if (options.dry_run) return dry_run(daemon, read_order(options.model, options), as_json);
  const Pulled pulled = pull_files(daemon, options);
  if (!pulled.draft.empty()) advise_on_draft(pulled, library_folder(options), options.folder.empty());
  if (!pulled.mmproj.empty() && !options.folder.empty()) {
    print_note(fmt::format("To read images, set mmproj to {}, or models-dir to {}", pulled.mmproj,
                           library_folder(options).native()));
  }
  if (!as_json) return print_text(stdout, pulled.files[0] + '\n');
  json::Writer out;
  out.begin_object().field("path", pulled.files[0]).field("files", pulled.files);
  if (!pulled.draft.empty()) out.field("draft_model", pulled.draft);
  if (!pulled.mmproj.empty()) out.field("mmproj", pulled.mmproj);
  print_line(out.end().str());
}

}  // namespace strata::ctl
