// What Ollama's clients ask about the models and the server.
#include <cmath>
#include <functional>
#include <numeric>

#include "daemon/api/ollama.h"
#include "daemon/api/rfc3339.h"

namespace strata::api {
namespace {

// Apps choose features by this number, so it is that of the Ollama release whose fields are served.
constexpr std::string_view kApiVersion = "0.12.11";

// Apps use it only to tell models apart, and hashing the weights would take minutes.
std::string digest_of(const serve::ModelListing& model) {
  std::string digest;
  while (digest.size() < 64) {
    const std::string facts = fmt::format("{} {} {}", digest, model.name, model.modified);
    digest += fmt::format("{:016x}", std::hash<std::string>()(facts));
  }
  return digest;
}

void write_details(json::Writer& out, const serve::ModelListing& model,
                   std::string_view parameter_size = {}) {
  const size_t colon = model.name.rfind(':');
  out.key("details").begin_object().field("parent_model", "").field("format", "gguf");
  out.field("family", model.architecture).key("families").begin_array().value(model.architecture).end();
  out.field("parameter_size", parameter_size);
  out.field("quantization_level", colon == std::string::npos ? "" : model.name.substr(colon + 1)).end();
}

json::Writer& begin_model(json::Writer& out, const serve::ModelListing& model) {
  out.begin_object().field("name", model.name).field("model", model.name).field("digest", digest_of(model));
  write_details(out, model);
  return out;
}

uint64_t count_parameters(const gguf::Files& files) {
  uint64_t count = 0;
  for (const gguf::Tensor& tensor : files.tensors())
    count += std::accumulate(tensor.shape.begin(), tensor.shape.end(), uint64_t{1}, std::multiplies());
  return count;
}

void write_scalar(json::Writer& out, std::string_view key, const gguf::Scalar& value) {
  constexpr double kLargestExact = 0x1p53;
  const double* number = std::get_if<double>(&value);
  if (number == nullptr) {
    out.field(key, std::get<std::string_view>(value));
  } else if (std::abs(*number) <= kLargestExact && *number == std::trunc(*number)) {
    out.field(key, static_cast<int64_t>(*number));
  } else if (std::isfinite(*number)) {
    out.field(key, *number);
  }
}

uint64_t total(const std::vector<backend::MemoryUse>& plan) {
  uint64_t bytes = 0;
  for (const backend::MemoryUse& use : plan) bytes += use.bytes;
  return bytes;
}

}  // namespace

std::string ollama_tags(std::span<const serve::ModelListing> models) {
  json::Writer out;
  out.begin_object().key("models").begin_array();
  for (const serve::ModelListing& model : models)
    begin_model(out, model).field("modified_at", rfc3339(model.modified)).field("size", model.bytes).end();
  return out.end().end().take();
}

std::string ollama_show(const serve::ServedModel& model) {
  const serve::ModelListing listing = serve::listing_of(model);
  const gguf::Files files(model.path);
  const uint64_t parameters = count_parameters(files);
  const double millions = static_cast<double>(parameters) / 1e6;

  json::Writer out;
  out.begin_object().field("modified_at", rfc3339(listing.modified));
  out.field("modelfile", "")
      .field("template", "")
      .field("parameters", fmt::format("num_ctx {}", listing.context));
  write_details(out, listing,
                millions < 1000 ? fmt::format("{:.1f}M", millions) : fmt::format("{:.1f}B", millions / 1000));

  // Apps size their prompts by this key, so it has the context that is served, and not the file's.
  const std::string context_key = model.architecture + ".context_length";
  constexpr std::string_view kCountKey = "general.parameter_count";
  out.key("model_info").begin_object().field(context_key, listing.context).field(kCountKey, parameters);
  for (const std::string_view key : files.keys()) {
    if (key == context_key || key == kCountKey || key.starts_with("tokenizer.")) continue;
    if (const std::optional<gguf::Scalar> value = files.scalar(key)) write_scalar(out, key, *value);
  }
  const text::ChatTraits& traits = model.chat_format.traits();
  out.end().key("capabilities").begin_array().value("completion");
  if (traits.tools == text::ChatTraits::Tools::usable) out.value("tools");
  if (traits.thinks) out.value("thinking");
  if (model.obstacle_to_images().empty()) out.value("vision");
  return out.end().end().take();
}

std::string ollama_ps(const serve::EngineStatus& status) {
  json::Writer out;
  out.begin_object().key("models").begin_array();
  if (status.phase == serve::LoadStatus::Phase::loaded) {
    const serve::ModelListing model = serve::listing_of(*status.model);
    const uint64_t vram = total(status.activity.backend.vram);
    begin_model(out, model).field("size", total(status.activity.backend.ram) + vram).field("size_vram", vram);
    out.field("context_length", model.context).end();
  }
  return out.end().end().take();
}

std::string ollama_version() {
  return json::Writer()
      .begin_object()
      .field("version", kApiVersion)
      .field("strata_version", settings::version())
      .end()
      .take();
}

}  // namespace strata::api
