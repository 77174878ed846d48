#include "engine/generate/batch.h"

#include <algorithm>
#include <utility>

namespace strata {
namespace {

// About the shortest prefill chunk on a GPU, and so no longer than the others may have to wait anyway.
constexpr double kLeadSeconds = 0.25;

// A prompt often ends with a window or two after its last chunk. They should not wait for another's chunk.
bool is_nearly_read(const Generation& generation) {
  const Progress& progress = generation.progress();
  return progress.prompt_tokens_read > progress.cached_tokens &&
         generation.prompt_tokens_left() <= 2 * kMaxWindow;
}

}  // namespace

bool Batch::Turns::favour(bool both_wait) {
  both_wait_ = both_wait;
  if (!both_wait) lead_ = 0;
  return lead_ < kLeadSeconds;
}

void Batch::Turns::charge(double seconds) {
  if (both_wait_) lead_ = lead_ < kLeadSeconds ? lead_ + seconds : std::max(0.0, lead_ - seconds);
}

Batch::Batch(Backend& backend, const Lexicon& lexicon, PromptCache& prompts, const Seconds& seconds)
    : backend_(backend), lexicon_(lexicon), prompts_(prompts), seconds_(seconds), window_(backend, seconds) {}

void Batch::add(Job job) {
  requests_.push_back(std::make_unique<Running>(std::move(job), lexicon_, prompts_, prior_));
  window_.expect_change();
}

std::unique_ptr<Running> Batch::remove(size_t index) {
  std::unique_ptr<Running> request = std::move(requests_[index]);
  requests_.erase(requests_.begin() + static_cast<ptrdiff_t>(index));
  prior_ = request->drafter.acceptance().as_prior();
  return request;
}

void Batch::step() {
  readers_.clear();
  decoders_.clear();
  for (const std::unique_ptr<Running>& request : requests_) {
    if (!request->generation.started() && !start(*request)) continue;
    (request->generation.prompt_tokens_left() > 0 ? readers_ : decoders_).push_back(request.get());
  }

  const bool reads = prompts_or_window_.favour(!readers_.empty() && !decoders_.empty()) && !readers_.empty();
  const double began = seconds_();
  if (reads) {
    read_a_prompt();
  } else {
    window_.step(decoders_);
  }
  prompts_or_window_.charge(seconds_() - began);
}

// Not while another request is reading the same text for it.
bool Batch::start(Running& request) {
  const auto reads_for_it = [&](const std::unique_ptr<Running>& other) {
    return other->generation.started() && other->generation.is_reading_for(request.generation);
  };
  return std::ranges::none_of(requests_, reads_for_it) &&
         request.attempt([&] { request.generation.start(backend_.chunk_tokens()); });
}

void Batch::read_a_prompt() {
  Running* shortest = std::ranges::min(
      readers_, {}, [](const Running* reader) { return reader->generation.prompt_tokens_left(); });
  const auto read = [&](Running& reader) { reader.attempt([&] { run_step(reader.generation, backend_); }); };
  if (is_nearly_read(shortest->generation)) return read(*shortest);

  const double began = seconds_();
  read(shortest_or_oldest_.favour(shortest != readers_.front()) ? *shortest : *readers_.front());
  shortest_or_oldest_.charge(seconds_() - began);
}

}  // namespace strata
