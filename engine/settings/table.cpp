#include "engine/settings/table.h"

#include <algorithm>
#include <numeric>
#include <sstream>
#include <utility>
#include <vector>

#include "engine/base/error.h"
#include "engine/base/strings.h"
#include "engine/settings/values.h"

namespace strata::settings {
namespace {

template <class Target, class T>
bool store(Target& target, const std::optional<T>& value) {
  if (value) target = *value;
  return value.has_value();
}

template <class T>
bool store_or_auto(std::optional<T>& target, std::string_view text, const std::optional<T>& value) {
  if (lower_case(text) != "auto") return store(target, value);
  target.reset();
  return true;
}

std::optional<std::filesystem::path> read_path(std::string_view text) {
  if (text.empty() || text.find('\0') != std::string_view::npos) return std::nullopt;
  return text;
}

template <std::filesystem::path Settings::*Field>
bool store_path(Settings& settings, std::string_view text) {
  return store(settings.*Field, read_path(text));
}

std::vector<std::string> items_of(std::string_view text) {
  std::vector<std::string> items;
  std::istringstream list(lower_case(text));
  for (std::string item; std::getline(list, item, ',');) items.emplace_back(trimmed(item));
  return items;
}

// A value for each card, with commas between them.
template <class Value>
std::optional<std::vector<Value>> read_by_card(std::string_view text, const auto& store_one) {
  constexpr size_t kMostCards = 8;
  std::vector<Value> values;
  for (const std::string& item : items_of(text)) {
    if (values.size() == kMostCards || !store_one(values.emplace_back(), item)) return std::nullopt;
  }
  return values.empty() ? std::nullopt : std::optional(values);
}

bool store_device(Settings& settings, std::string_view text) {
  using Kind = backend::DeviceChoice::Kind;
  const std::string word = lower_case(text);
  const auto store_ordinal = [](int& ordinal, std::string_view card) {
    constexpr std::string_view kNumbered = "cuda:";
    return card.starts_with(kNumbered) && store(ordinal, read_integer(card.substr(kNumbered.size()), 0, 255));
  };
  backend::DeviceChoice device{word == "auto" ? Kind::automatic : word == "cpu" ? Kind::cpu : Kind::cuda};
  if (device.kind == Kind::cuda && word != "cuda" &&
      !store(device.ordinals, read_by_card<int>(word, store_ordinal)))
    return false;
  settings.backend.device = std::move(device);
  return true;
}

bool store_vram_budgets(Settings& settings, std::string_view text) {
  const auto store_budget = [](std::optional<uint64_t>& bytes, std::string_view item) {
    return store_or_auto(bytes, item, read_size(item));
  };
  return store(settings.backend.vram_budgets, read_by_card<std::optional<uint64_t>>(text, store_budget));
}

bool store_layer_split(Settings& settings, std::string_view text) {
  const auto store_share = [](int& share, std::string_view item) {
    return store(share, read_integer(item, 1, 1000));
  };
  return store(settings.backend.layer_split,
               lower_case(text) == "auto" ? std::vector<int>() : read_by_card<int>(text, store_share));
}

std::optional<backend::CacheLimit> read_cache_limit(std::string_view text) {
  if (lower_case(text) == "auto") return backend::CacheLimit{};
  if (const auto slots = read_integer(text, 0, 1 << 24)) return backend::CacheLimit{.slots = slots};
  if (const auto bytes = read_size(text)) return backend::CacheLimit{.bytes = bytes};
  return std::nullopt;
}

// Whether the host exists shows only when the daemon binds it.
bool store_listen(Settings& settings, std::string_view text) {
  const bool off = lower_case(text) == "off";
  const size_t colon = text.rfind(':');
  const bool address = colon != std::string_view::npos && colon > 0 && printable(text, text.size()) == text &&
                       read_integer(text.substr(colon + 1), 0, 65535);
  if (off || address) settings.listen = off ? "" : text;
  return off || address;
}

// A wildcard stands for a whole host or port, since "https://shop*" would admit any stranger's shop.
bool is_origin_pattern(std::string_view pattern) {
  constexpr std::string_view kSeparator = "://";
  const size_t scheme = pattern.find(kSeparator);
  if (scheme == 0 || scheme == std::string_view::npos) return pattern == "*";
  if (pattern.ends_with("://*") || pattern.ends_with(":*")) {
    pattern.remove_suffix(1);
  } else if (pattern.ends_with(kSeparator)) {
    return false;
  }
  return pattern.find_first_of("* ") == std::string_view::npos &&
         pattern.find('/', scheme + kSeparator.size()) == std::string_view::npos;
}

bool store_origins(Settings& settings, std::string_view text) {
  const std::vector<std::string> origins = items_of(text);
  const bool off = lower_case(text) == "off";
  if (!off && (origins.empty() || !std::ranges::all_of(origins, is_origin_pattern))) return false;
  settings.allowed_origins = off ? std::vector<std::string>() : origins;
  return true;
}

bool store_sampling(Settings& settings, const char* field, std::string_view text,
                    std::optional<double> value) {
  if (value) settings.requests.sampling[field] = *value;
  if (lower_case(text) != "auto") return value.has_value();
  settings.requests.sampling.erase(field);
  return true;
}

bool store_thinking(Settings& settings, std::string_view text) {
  constexpr std::string_view kEfforts[] = {"minimal", "low", "medium", "high", "xhigh", "max"};
  const std::string word = lower_case(text);
  const bool is_effort = std::ranges::count(kEfforts, word) != 0;
  if (!store_or_auto(settings.requests.thinking, text, is_effort ? true : read_switch(text))) return false;
  settings.requests.reasoning_effort = is_effort ? std::optional(word) : std::nullopt;
  return true;
}

std::optional<backend::KvFormat> read_kv_format(std::string_view text) {
  const std::string word = lower_case(text);
  if (word == "f16") return backend::KvFormat::f16;
  if (word == "int8") return backend::KvFormat::int8;
  return std::nullopt;
}

// Nothing needs no unit.
std::optional<uint64_t> read_size_or_off(std::string_view text) {
  return read_switch(text) == false ? 0 : read_size(text);
}

template <std::chrono::milliseconds Settings::*Field>
bool store_duration(Settings& settings, std::string_view text) {
  return store(settings.*Field, read_duration(read_switch(text) == false ? "0" : text));
}

template <std::optional<bool> backend::Placement::*Field>
bool store_auto_switch(Settings& settings, std::string_view text) {
  return store_or_auto(settings.backend.placement.*Field, text, read_switch(text));
}

template <auto Field>
std::string placement_default(const Environment& /*environment*/) {
  return fmt::format("{}", backend::Placement{}.*Field);
}

template <auto Field>
std::string draft_default(const Environment& /*environment*/) {
  return fmt::format("{}", backend::DraftLimits{}.*Field);
}

template <auto kLocate>
std::string location(const Environment& environment) {
  return kLocate(environment).native();
}

constexpr Setting kTable[] = {
    {.name = "model",
     .help = "The default model: a name from `stratactl models`, a GGUF file, or any shard of a split one.",
     .takes = "a name or a path",
     .is_path = true,
     .live = true,
     .reloads = true,
     .changes_bits = true,
     .store = store_path<&Settings::model>},
    {.name = "models-dir",
     .help = "The library: the folder of the models that a request can name.",
     .takes = "a path",
     .derive_default = location<default_models_dir>,
     .is_path = true,
     .store = store_path<&Settings::models_dir>},
    {.name = "draft-model",
     .help = "A GGUF file with the model's draft layer, if it has none and none was pulled with it.",
     .takes = "a path, or off for no draft layer at all",
     .is_path = true,
     .store =
         [](Settings& to, std::string_view text) {
           to.backend.own_draft_layer = lower_case(text) != "off";
           to.backend.draft_model.clear();
           return !to.backend.own_draft_layer || store(to.backend.draft_model, read_path(text));
         }},
    {.name = "mmproj",
     .help = "A GGUF file with the model's vision tower, if none was pulled with it.",
     .takes = "a path, or off to read no images",
     .is_path = true,
     .store =
         [](Settings& to, std::string_view text) {
           to.mmproj.reset();
           return lower_case(text) == "off" || store(to.mmproj.emplace(), read_path(text));
         }},
    {.name = "chat-template",
     .help = "A Jinja file to use in place of the model's own chat template.",
     .takes = "a path",
     .is_path = true,
     .store = store_path<&Settings::chat_template>},
    {.name = "socket",
     .help = "The Unix socket to serve on.",
     .takes = "a path",
     .derive_default = location<default_socket>,
     .is_path = true,
     .store = store_path<&Settings::socket>},
    {.name = "config",
     .help = "The TOML file of settings. The default one need not exist.",
     .takes = "a path",
     .derive_default = location<default_config>,
     .is_path = true,
     .store = store_path<&Settings::config>},
    {.name = "state-dir",
     .help = "The folder for what the daemon keeps between runs.",
     .takes = "a path",
     .derive_default = location<default_state_dir>,
     .is_path = true,
     .store = store_path<&Settings::state_dir>},
    {.name = "listen",
     .help = "A TCP address to serve the API on as well. Beyond loopback it needs an API key.",
     .takes = "off or HOST:PORT, such as 127.0.0.1:8080",
     .default_value = "off",
     .store = store_listen},
    {.name = "api-key-file",
     .help = "The file with the key that clients must give over TCP.",
     .takes = "a path",
     .is_path = true,
     .store = store_path<&Settings::api_key_file>},
    {.name = "allow-origin",
     .help = "The web pages and browser extensions that may use the API if it has no key.",
     .takes = "off, *, or origins with commas between them, such as http://localhost:*,moz-extension://*",
     .default_value = "off",
     .store = store_origins},
    {.name = "temperature",
     .help = "The temperature of a request that gives none. auto is the model's own.",
     .takes = "auto or a number from 0 to 100",
     .default_value = "auto",
     .live = true,
     .store =
         [](Settings& to, std::string_view text) {
           return store_sampling(to, "temperature", text, read_number(text, 0, 100));
         }},
    {.name = "top-k",
     .help = "The top_k of a request that gives none. auto is the model's own.",
     .takes = "auto or a whole number from 0 to 16777216",
     .default_value = "auto",
     .live = true,
     .store =
         [](Settings& to, std::string_view text) {
           return store_sampling(to, "top_k", text, read_integer(text, 0, 1 << 24));
         }},
    {.name = "top-p",
     .help = "The top_p of a request that gives none. auto is the model's own.",
     .takes = "auto or a number from 0 to 1",
     .default_value = "auto",
     .live = true,
     .store =
         [](Settings& to, std::string_view text) {
           return store_sampling(to, "top_p", text, read_number(text, 0, 1));
         }},
    {.name = "min-p",
     .help = "The min_p of a request that gives none. auto is the model's own.",
     .takes = "auto or a number from 0 to 1",
     .default_value = "auto",
     .live = true,
     .store =
         [](Settings& to, std::string_view text) {
           return store_sampling(to, "min_p", text, read_number(text, 0, 1));
         }},
    {.name = "presence-penalty",
     .help = "The presence_penalty of a request that gives none. auto is the model's own.",
     .takes = "auto or a number from -2 to 2",
     .default_value = "auto",
     .live = true,
     .store =
         [](Settings& to, std::string_view text) {
           return store_sampling(to, "presence_penalty", text, read_number(text, -2, 2));
         }},
    {.name = "frequency-penalty",
     .help = "The frequency_penalty of a request that gives none. auto is the model's own.",
     .takes = "auto or a number from -2 to 2",
     .default_value = "auto",
     .live = true,
     .store =
         [](Settings& to, std::string_view text) {
           return store_sampling(to, "frequency_penalty", text, read_number(text, -2, 2));
         }},
    {.name = "repetition-penalty",
     .help = "The repetition_penalty of a request that gives none. auto is the model's own.",
     .takes = "auto or a number from 0.01 to 100",
     .default_value = "auto",
     .live = true,
     .store =
         [](Settings& to, std::string_view text) {
           return store_sampling(to, "repetition_penalty", text, read_number(text, 0.01, 100));
         }},
    {.name = "thinking",
     .help = "Whether the model thinks, and how hard, if a request does not say. auto is the model's habit.",
     .takes = "auto, on, off, minimal, low, medium, high, xhigh or max",
     .default_value = "auto",
     .live = true,
     .store = store_thinking},
    {.name = "thinking-budget",
     .help = "The most tokens of thinking, for a request that gives no budget. auto sets no limit.",
     .takes = "auto or a whole number from 0 to 16777216",
     .default_value = "auto",
     .live = true,
     .store =
         [](Settings& to, std::string_view text) {
           return store_or_auto(to.requests.thinking_budget, text, read_integer(text, 0, 1 << 24));
         }},
    {.name = "device",
     .help = "Where the model runs. auto takes one GPU if it works; cuda fails without one.",
     .takes = "auto, cpu, cuda, cuda:N, or up to 8 cards, such as cuda:0,cuda:1",
     .default_value = "auto",
     .changes_bits = true,
     .store = store_device},
    {.name = "layer-split",
     .help = "Each card's share of the layers. auto goes by their memory and speed.",
     .takes = "auto, or a whole number for each card, such as 3,1",
     .default_value = "auto",
     .changes_bits = true,
     .store = store_layer_split},
    {.name = "context",
     .help = "Tokens in a conversation. auto is 65536, or the most that the model and memory allow.",
     .takes = "auto or a whole number from 2 to 16777216",
     .default_value = "auto",
     .live = true,
     .reloads = true,
     .store =
         [](Settings& to, std::string_view text) {
           return store_or_auto(to.backend.context, text, read_integer(text, 2, 1 << 24));
         }},
    {.name = "yarn",
     .help = "How many times YaRN stretches the trained context. It changes short answers too. auto is the "
             "file's.",
     .takes = "auto or a number from 1 to 64",
     .default_value = "auto",
     .changes_bits = true,
     .store =
         [](Settings& to, std::string_view text) {
           return store_or_auto(to.backend.yarn_factor, text, read_number(text, 1, 64));
         }},
    {.name = "kv",
     .help = "How the attention cache stores keys and values.",
     .takes = "f16 or int8",
     .default_value = "f16",
     .live = true,
     .reloads = true,
     .changes_bits = true,
     .store = [](Settings& to, std::string_view text) { return store(to.backend.kv, read_kv_format(text)); }},
    {.name = "batch",
     .help = "Requests decoded together. The others wait in the queue.",
     .takes = "a whole number from 1 to 8",
     .default_value = "4",
     .live = true,
     .reloads = true,
     .store = [](Settings& to,
                 std::string_view text) { return store(to.backend.sequences, read_integer(text, 1, 8)); }},
    {.name = "vram-budget",
     .help = "The most memory to use on a GPU, the CUDA context included. auto goes by what is free.",
     .takes =
         "auto or a size with a unit, such as 16GiB or 10.5GiB, or one for each card, such as 24GiB,8GiB",
     .default_value = "auto",
     .store = store_vram_budgets},
    {.name = "ram-budget",
     .help = "The most RAM to use in all. auto leaves room for other programs.",
     .takes = "auto or a size with a unit, such as 24GiB",
     .default_value = "auto",
     .store =
         [](Settings& to, std::string_view text) {
           return store_or_auto(to.ram_budget_bytes, text, read_size(text));
         }},
    {.name = "adapt-callback-warmup",
     .help = "Starts CUDA's callback thread away from the decode core. off exists to measure the gain.",
     .takes = "on or off",
     .default_value = "on",
     .store = [](Settings& to,
                 std::string_view text) { return store(to.backend.callback_warmup, read_switch(text)); }},
    {.name = "expert-cache",
     .help = "How many experts stay on the GPU. auto takes what the VRAM budget leaves.",
     .takes = "auto, a number of slots from 0 to 16777216, or a size such as 8GiB",
     .default_value = "auto",
     .live = true,
     .store =
         [](Settings& to, std::string_view text) {
           return store(to.backend.placement.expert_cache, read_cache_limit(text));
         }},
    {.name = "expert-cache-per-layer",
     .help = "Gives every layer an equal share of the expert cache, instead of a share by use.",
     .takes = "on or off",
     .default_value = "off",
     .live = true,
     .store =
         [](Settings& to, std::string_view text) {
           return store(to.backend.placement.expert_cache_per_layer, read_switch(text));
         }},
    {.name = "adapt-every",
     .help = "Decode steps between two rounds of expert swaps. 0 freezes the cache.",
     .takes = "a whole number from 0 to 65536",
     .derive_default = placement_default<&backend::Placement::adapt_every>,
     .live = true,
     .store =
         [](Settings& to, std::string_view text) {
           return store(to.backend.placement.adapt_every, read_integer(text, 0, 1 << 16));
         }},
    {.name = "adapt-swaps",
     .help = "The most experts that one round swaps into the cache.",
     .takes = "a whole number from 0 to 4096",
     .derive_default = placement_default<&backend::Placement::adapt_swaps>,
     .live = true,
     .store =
         [](Settings& to, std::string_view text) {
           return store(to.backend.placement.adapt_swaps, read_integer(text, 0, 4096));
         }},
    {.name = "adapt-decay",
     .help = "What each round multiplies the experts' use counts by. Less forgets sooner.",
     .takes = "a number from 0 to 1",
     .derive_default = placement_default<&backend::Placement::adapt_decay>,
     .live = true,
     .store =
         [](Settings& to, std::string_view text) {
           return store(to.backend.placement.adapt_decay, read_number(text, 0, 1));
         }},
    {.name = "adapt-overlap",
     .help = "Copies swapped experts while decoding goes on. auto measures which is faster.",
     .takes = "auto, on or off",
     .default_value = "auto",
     .live = true,
     .store = store_auto_switch<&backend::Placement::adapt_overlap>},
    {.name = "pcie-frac",
     .help = "The share of cache misses that the GPU reads over PCIe. The CPU computes the rest.",
     .takes = "auto or a number from 0 to 1",
     .default_value = "auto",
     .live = true,
     .store =
         [](Settings& to, std::string_view text) {
           return store_or_auto(to.backend.placement.pcie_frac, text, read_number(text, 0, 1));
         }},
    {.name = "pool-workers",
     .help = "CPU threads that compute experts. auto is one for each spare physical core.",
     .takes = "auto or a whole number from 0 to 1024",
     .default_value = "auto",
     .live = true,
     .store =
         [](Settings& to, std::string_view text) {
           return store_or_auto(to.backend.placement.pool_workers, text, read_integer(text, 0, 1024));
         }},
    {.name = "prefill-chunk",
     .help = "Prompt tokens read in one pass. More is faster and takes more memory.",
     .takes = "auto or a whole number from 1 to 65536",
     .default_value = "auto",
     .live = true,
     .changes_bits = true,
     .store =
         [](Settings& to, std::string_view text) {
           return store_or_auto(to.backend.prefill_chunk, text, read_integer(text, 1, 1 << 16));
         }},
    {.name = "pf-fused",
     .help = "Reads prompts with the fused expert kernel, where the GPU allows it.",
     .takes = "on or off",
     .default_value = "on",
     .live = true,
     .changes_bits = true,
     .store = [](Settings& to,
                 std::string_view text) { return store(to.backend.pf_fused, read_switch(text)); }},
    {.name = "pf-prefetch-one",
     .help = "The fused kernel prefetches one superblock ahead instead of two. auto goes by the GPU.",
     .takes = "auto, on or off",
     .default_value = "auto",
     .live = true,
     .store = store_auto_switch<&backend::Placement::pf_prefetch_one>},
    {.name = "prompt-cache",
     .help = "RAM for saved conversations, so that a prompt is not read twice. auto goes by what is free.",
     .takes = "auto, off or a size such as 8GiB",
     .default_value = "auto",
     .live = true,
     .store =
         [](Settings& to, std::string_view text) {
           return store_or_auto(to.prompt_cache_bytes, text, read_size_or_off(text));
         }},
    {.name = "prompt-cache-disk",
     .help = "Disk space in which conversations outlast an unload and a restart. It stores their text.",
     .takes = "off or a size such as 20GiB",
     .default_value = "off",
     .store =
         [](Settings& to, std::string_view text) {
           return store(to.prompt_cache_disk_bytes, read_size_or_off(text));
         }},
    {.name = "spec",
     .help = "The most drafts that a request verifies in one step. 0 turns speculation off.",
     .takes = "a whole number from 0 to 7",
     .derive_default = draft_default<&backend::DraftLimits::most>,
     .live = true,
     .store = [](Settings& to,
                 std::string_view text) { return store(to.drafts.most, read_integer(text, 0, 7)); }},
    {.name = "spec-min-p",
     .help = "The least confidence in a draft at which the draft layer makes a further one.",
     .takes = "a number from 0 to 1",
     .derive_default = draft_default<&backend::DraftLimits::min_p>,
     .live = true,
     .store = [](Settings& to,
                 std::string_view text) { return store(to.drafts.min_p, read_number(text, 0, 1)); }},
    {.name = "idle-unload",
     .help =
         "Frees the GPU and the RAM after this long without a request. The next one loads the model again.",
     .takes = "off or a time such as 90s, 15min or 2h",
     .default_value = "off",
     .live = true,
     .store = store_duration<&Settings::idle_unload>},
    {.name = "drain",
     .help = "How long SIGTERM lets the accepted requests go on before they get an error.",
     .takes = "off or a time such as 30s or 2min",
     .default_value = "30s",
     .live = true,
     .store = store_duration<&Settings::drain>},
};

std::string canonical(std::string_view name) {
  std::string plain = lower_case(name);
  std::ranges::replace(plain, '_', '-');
  return plain;
}

size_t edit_distance(std::string_view from, std::string_view to) {
  std::vector<size_t> costs(to.size() + 1);
  std::iota(costs.begin(), costs.end(), 0);
  for (const char letter : from) {
    size_t diagonal = costs[0]++;
    for (size_t i = 1; i < costs.size(); ++i) {
      const size_t replaced = diagonal + (letter == to[i - 1] ? 0 : 1);
      diagonal = std::exchange(costs[i], std::min({replaced, costs[i] + 1, costs[i - 1] + 1}));
    }
  }
  return costs.back();
}

}  // namespace

std::string Setting::variable() const {
  std::string variable = "STRATA_";
  for (const char letter : name) variable += letter == '-' ? '_' : static_cast<char>(letter - 'a' + 'A');
  return variable;
}

std::span<const Setting> setting_table() { return kTable; }

const Setting* find_setting(std::string_view name) {
  const Setting* found = std::ranges::find(kTable, canonical(name), &Setting::name);
  return found == std::end(kTable) ? nullptr : found;
}

const Setting& nearest_setting(std::string_view name) {
  const std::string wanted = canonical(name);
  // A part of a name, such as "vram", is nearer to it than any misspelling.
  return *std::ranges::min_element(kTable, {}, [&](const Setting& setting) {
    const bool contains =
        setting.name.find(wanted) != std::string_view::npos || wanted.find(setting.name) != std::string::npos;
    return std::pair(!contains, edit_distance(wanted, setting.name));
  });
}

const Setting& setting_named(std::string_view name) {
  if (const Setting* setting = find_setting(name)) return *setting;
  const std::string quoted = printable(name);
  throw Error("there is no setting \"{}\"; the nearest is {}", quoted, nearest_setting(quoted).name);
}

void assign(Settings& settings, const Assignment& assignment) {
  try {
    const Setting& setting = setting_named(assignment.name);
    if (!setting.store(settings, assignment.value))
      throw Error("{} must be {}, not \"{}\"", setting.name, setting.takes, printable(assignment.value));
    settings.values.resize(std::size(kTable));
    settings.values[&setting - kTable] = {std::string(setting.name), assignment.value, assignment.origin,
                                          assignment.place};
  } catch (const Error& error) {
    if (assignment.place.empty()) throw;
    throw Error("{}: {}", assignment.place, error.what());
  }
}

}  // namespace strata::settings
