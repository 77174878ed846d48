#include "engine/settings/table.h"

#include "engine/base/error.h"
#include "engine/base/strings.h"
#include "engine/settings/lookup.h"
#include "engine/settings/store.h"
#include "engine/settings/values.h"

namespace strata::settings {
namespace {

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

}  // namespace

std::string Setting::variable() const {
  std::string variable = "STRATA_";
  for (const char letter : name) variable += letter == '-' ? '_' : static_cast<char>(letter - 'a' + 'A');
  return variable;
}

std::span<const Setting> setting_table() { return kTable; }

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
